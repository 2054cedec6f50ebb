// RUN: AUTO: gfx950 auto name_arithmetic multiply_adds
// The result is unused, so stock's binary says nothing. Of two products the first is then fused, and a spread one rounded.
// AUTO: %[[X:.*]] = tt.load {{.*}}ptr<f32>
// AUTO: %[[FADED:.*]] = arith.mulf %[[ACC:arg.*]], %[[ACC]]
// AUTO: %[[SUM:.*]] = math.fma %[[X]], %[[X]], %[[FADED]]
// AUTO: %[[ROUNDED:.*]] = math.fma %arg2, %arg2
// AUTO: %[[SPREAD:.*]] = tt.splat %[[ROUNDED]]
// AUTO: arith.subf %[[SUM]], %[[SPREAD]]
tt.func public @sums(%table: tensor<64x16x!tt.ptr<f32>>, %index: tensor<64x16x!tt.ptr<i32>>, %scale: f32, %n: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %first = arith.constant dense<1.0> : tensor<64x16xf32>
  %total = scf.for %i = %zero to %n step %one iter_args(%acc = %first) -> tensor<64x16xf32> : i32 {
    %rows = tt.load %index : tensor<64x16x!tt.ptr<i32>>
    %at = tt.addptr %table, %rows : tensor<64x16x!tt.ptr<f32>>, tensor<64x16xi32>
    %x = tt.load %at : tensor<64x16x!tt.ptr<f32>>
    %square = arith.mulf %x, %x : tensor<64x16xf32>
    %faded = arith.mulf %acc, %acc : tensor<64x16xf32>
    %sum = arith.addf %square, %faded : tensor<64x16xf32>
    %factor = arith.mulf %scale, %scale : f32
    %spread = tt.splat %factor : f32 -> tensor<64x16xf32>
    %next = arith.subf %sum, %spread : tensor<64x16xf32>
    scf.yield %next : tensor<64x16xf32>
  }
  tt.return
}
