// RUN: AUTO: gfx950 auto loop_forms
// AUTO-NOT: scf.while
// AUTO: scf.for {{.*}} = %c0_i32 to %arg2 step %c16_i32
// AUTO: scf.for
// AUTO-NOT: tt.flatten

// A loop with no site in it stays as it is.
// RUN: EXPLICIT: gfx950 explicit loop_forms
// EXPLICIT: scf.while
// EXPLICIT: tt.flatten
tt.func public @walk(%table: tensor<16x!tt.ptr<f32>>, %list: tensor<16x!tt.ptr<i32>>, %n: i32) {
  %zero = arith.constant 0 : i32
  %step = arith.constant 16 : i32
  %end = scf.while (%i = %zero) : (i32) -> i32 {
    %goes_on = arith.cmpi slt, %i, %n : i32
    scf.condition(%goes_on) %i : i32
  } do {
  ^bb0(%j: i32):
    scf.for %k = %zero to %n step %step : i32 {
      %rows = tt.load %list : tensor<16x!tt.ptr<i32>>
      %at = tt.addptr %table, %rows : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
      %tile = tt.load %at : tensor<16x!tt.ptr<f32>>
    } {tt.flatten}
    %next = arith.addi %j, %step : i32
    scf.yield %next : i32
  }
  tt.return
}
