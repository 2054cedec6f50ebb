// RUN: AUTO: gfx942 auto short_roundings
// RUN: NATIVE: gfx950 auto short_roundings
// Only the scale is tested for NaN. A tile that is stored keeps stock's NaN, and so stock's rounding.
// AUTO: %[[SCALE:.*]] = tt.splat %arg2
// AUTO: arith.cmpf ord, %[[SCALE]], %[[SCALE]]
// AUTO-NOT: arith.cmpf
// AUTO: arith.trunci
// AUTO: tt.dot
// AUTO: arith.truncf
// NATIVE-NOT: arith.cmpf
// NATIVE: arith.truncf
// NATIVE: tt.dot
tt.func public @scaled(%table: tensor<16x16x!tt.ptr<i8>>, %out: tensor<16x16x!tt.ptr<bf16>>, %scale: f32, %n: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %first = arith.constant dense<1.0> : tensor<16x16xf32>
  %total = scf.for %i = %zero to %n step %one iter_args(%acc = %first) -> tensor<16x16xf32> : i32 {
    %bytes = tt.load %table : tensor<16x16x!tt.ptr<i8>>
    %x = arith.sitofp %bytes : tensor<16x16xi8> to tensor<16x16xf32>
    %spread = tt.splat %scale : f32 -> tensor<16x16xf32>
    %scaled = arith.mulf %x, %spread : tensor<16x16xf32>
    %operand = arith.truncf %scaled : tensor<16x16xf32> to tensor<16x16xbf16>
    %next = tt.dot %operand, %operand, %acc : tensor<16x16xbf16> * tensor<16x16xbf16> -> tensor<16x16xf32>
    %stored = arith.truncf %scaled : tensor<16x16xf32> to tensor<16x16xbf16>
    tt.store %out, %stored : tensor<16x16x!tt.ptr<bf16>>
    scf.yield %next : tensor<16x16xf32>
  }
  tt.return
}
