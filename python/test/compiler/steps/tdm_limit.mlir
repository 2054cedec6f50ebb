// RUN: CHECK: gfx1250 force tdm_limit

// A loop that never waits may fill the queue. So may the code after it.
// CHECK-LABEL: @unbounded
// CHECK: scf.for
// CHECK-NEXT: arith.constant 10 : i16
// CHECK-NEXT: llvm.amdgcn.s.wait.tensorcnt
// CHECK-NEXT: llvm.amdgcn.tensor.load.to.lds
// CHECK: llvm.amdgcn.s.wait.tensorcnt
// CHECK-NEXT: llvm.amdgcn.tensor.store.from.lds
tt.func public @unbounded(%n: i32) {
  scf.for %i = %n to %n step %n : i32 {
    llvm.call_intrinsic "llvm.amdgcn.tensor.load.to.lds"() : () -> ()
  }
  llvm.call_intrinsic "llvm.amdgcn.tensor.store.from.lds"() : () -> ()
  tt.return
}

// Nine may be left by the wait, and one arm adds one. The next makes eleven, and only the one after that waits.
// CHECK-LABEL: @counted
// CHECK: scf.if
// CHECK-NOT: llvm.amdgcn.s.wait.tensorcnt
// CHECK: llvm.amdgcn.tensor.store.from.lds
// CHECK-NEXT: arith.constant 10 : i16
// CHECK-NEXT: llvm.amdgcn.s.wait.tensorcnt
// CHECK-NEXT: llvm.amdgcn.tensor.load.to.lds
tt.func private @counted(%either: i1) {
  %nine = arith.constant 9 : i16
  llvm.call_intrinsic "llvm.amdgcn.s.wait.tensorcnt"(%nine) : (i16) -> ()
  scf.if %either {
    llvm.call_intrinsic "llvm.amdgcn.tensor.load.to.lds"() : () -> ()
  } else {
    llvm.call_intrinsic "llvm.amdgcn.tensor.load.to.lds"() : () -> ()
  }
  llvm.call_intrinsic "llvm.amdgcn.tensor.store.from.lds"() : () -> ()
  llvm.call_intrinsic "llvm.amdgcn.tensor.load.to.lds"() : () -> ()
  tt.return
}
