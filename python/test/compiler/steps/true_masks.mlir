// RUN: TRUE: gfx950 auto name_arithmetic true_masks multiply_adds
// The first mask always holds, so its product is fused. The second may not, so its product is rounded.
// TRUE: %[[ZERO:.*]] = tt.splat {{.*}} : f32
// TRUE: scf.for
// TRUE-NOT: arith.select
// TRUE: %[[SUM:.*]] = math.fma
// TRUE: %[[ROUNDED:.*]] = math.fma %[[SUM]], {{.*}}, %[[ZERO]]
// TRUE: arith.select {{.*}}, %[[ROUNDED]],
tt.func public @masked(%table: tensor<16x!tt.ptr<f32>>, %index: tensor<16x!tt.ptr<i32>>, %n: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %all = arith.constant dense<16> : tensor<16xi32>
  %first = arith.constant dense<3.0> : tensor<16xf32>
  %r = tt.make_range {start = 0 : i32, end = 16 : i32} : tensor<16xi32>
  %always = arith.cmpi slt, %r, %all : tensor<16xi32>
  %some_rows = tt.splat %n : i32 -> tensor<16xi32>
  %total = scf.for %i = %zero to %n step %one iter_args(%acc = %first) -> tensor<16xf32> : i32 {
    %rows = tt.load %index : tensor<16x!tt.ptr<i32>>
    %at = tt.addptr %table, %rows : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
    %x = tt.load %at : tensor<16x!tt.ptr<f32>>
    %product = arith.mulf %x, %acc : tensor<16xf32>
    %kept = arith.select %always, %product, %first : tensor<16xi1>, tensor<16xf32>
    %sum = arith.addf %acc, %kept : tensor<16xf32>
    %low = arith.cmpi slt, %r, %some_rows : tensor<16xi32>
    %again = arith.mulf %sum, %x : tensor<16xf32>
    %some = arith.select %low, %again, %first : tensor<16xi1>, tensor<16xf32>
    %next = arith.addf %sum, %some : tensor<16xf32>
    scf.yield %next : tensor<16xf32>
  }
  tt.store %table, %total : tensor<16x!tt.ptr<f32>>
  tt.return
}
