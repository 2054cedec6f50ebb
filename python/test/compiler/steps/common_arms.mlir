// RUN: AUTO: gfx950 auto common_arms
// AUTO: %[[MASK:.*]] = arith.select {{.*}}, %arg2
// AUTO: tt.load {{.*}}, %[[MASK]]
// AUTO: scf.if
// AUTO-NOT: tt.load
tt.func public @tail(%table: tensor<16x!tt.ptr<f32>>, %list: tensor<16x!tt.ptr<i32>>, %kept: tensor<16xi1>, %n: i32) {
  %zero = arith.constant 0 : i32
  %step = arith.constant 16 : i32
  %rows = tt.load %list : tensor<16x!tt.ptr<i32>>
  %at = tt.addptr %table, %rows : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
  scf.for %k = %zero to %n step %step : i32 {
    %is_whole = arith.cmpi slt, %k, %step : i32
    %tile = scf.if %is_whole -> tensor<16xf32> {
      %whole = tt.load %at : tensor<16x!tt.ptr<f32>>
      scf.yield %whole : tensor<16xf32>
    } else {
      %part = tt.load %at, %kept : tensor<16x!tt.ptr<f32>>
      scf.yield %part : tensor<16xf32>
    }
  }
  tt.return
}
