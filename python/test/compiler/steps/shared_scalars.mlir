// RUN: AUTO: gfx950 auto shared_scalars
// A reduction to one number is read from the first lane. One to a vector is left alone.
// AUTO: %[[VECTOR:.*]] = "tt.reduce"
// AUTO-NOT: readfirstlane
// AUTO: %[[OWN:.*]] = "tt.reduce"(%[[VECTOR]])
// AUTO: %[[WIDE:.*]] = arith.extsi %[[OWN]]
// AUTO: %[[FIRST:.*]] = llvm.call_intrinsic "llvm.amdgcn.readfirstlane"(%[[WIDE]])
// AUTO: %[[SHARED:.*]] = arith.trunci %[[FIRST]]
// AUTO: tt.store %arg1, %[[SHARED]]
tt.func public @count(%tile: tensor<16x16xi16>, %out: !tt.ptr<i16>) {
  %rows = "tt.reduce"(%tile) <{axis = 1 : i32}> ({
  ^bb0(%x: i16, %y: i16):
    %sum = arith.addi %x, %y : i16
    tt.reduce.return %sum : i16
  }) : (tensor<16x16xi16>) -> tensor<16xi16>
  %all = "tt.reduce"(%rows) <{axis = 0 : i32}> ({
  ^bb0(%x: i16, %y: i16):
    %sum = arith.addi %x, %y : i16
    tt.reduce.return %sum : i16
  }) : (tensor<16xi16>) -> i16
  tt.store %out, %all : !tt.ptr<i16>
  tt.return
}
