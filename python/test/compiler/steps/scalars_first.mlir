// RUN: AUTO: gfx950 auto scalars_first
// A scalar's load moves in front of the loop, unless it needs the loop's result or a store lies between.
// AUTO: %[[NEXT:.*]] = tt.addptr %arg2
// AUTO-NEXT: tt.load %[[NEXT]]
// AUTO-NEXT: scf.for
// AUTO: scf.yield
// AUTO: tt.addptr %arg2
// AUTO-NEXT: tt.load
// AUTO: tt.store
// AUTO-NEXT: tt.load %arg2
tt.func public @bounds(%table: tensor<64x!tt.ptr<f32>>, %index: tensor<64x!tt.ptr<i32>>, %ends: !tt.ptr<i32>, %n: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %count = scf.for %i = %zero to %n step %one iter_args(%seen = %zero) -> i32 : i32 {
    %rows = tt.load %index : tensor<64x!tt.ptr<i32>>
    %at = tt.addptr %table, %rows : tensor<64x!tt.ptr<f32>>, tensor<64xi32>
    %wide = tt.expand_dims %at {axis = 1 : i32} : tensor<64x!tt.ptr<f32>> -> tensor<64x1x!tt.ptr<f32>>
    %tile = tt.broadcast %wide : tensor<64x1x!tt.ptr<f32>> -> tensor<64x16x!tt.ptr<f32>>
    %x = tt.load %tile : tensor<64x16x!tt.ptr<f32>>
    %more = arith.addi %seen, %one : i32
    scf.yield %more : i32
  }
  %next = tt.addptr %ends, %one : !tt.ptr<i32>, i32
  %end = tt.load %next : !tt.ptr<i32>
  %last = tt.addptr %ends, %count : !tt.ptr<i32>, i32
  %late = tt.load %last : !tt.ptr<i32>
  tt.store %next, %late : !tt.ptr<i32>
  %again = tt.load %ends : !tt.ptr<i32>
  tt.return
}
