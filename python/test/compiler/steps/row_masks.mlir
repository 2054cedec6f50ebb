// RUN: AUTO: gfx950 auto row_masks
// Rows that fail %live are not stored, so only the other mask stays.
// AUTO: scf.for
// AUTO: %[[POSITIVE:.*]] = arith.cmpi sgt
// AUTO: arith.select %[[POSITIVE]],
tt.func public @masked(%table: tensor<16x16x!tt.ptr<f32>>, %index: tensor<16x16x!tt.ptr<i32>>, %heads: i32, %n: i32) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %none = arith.constant dense<0> : tensor<16x16xi32>
  %first = arith.constant dense<1.0> : tensor<16x16xf32>
  %r = tt.make_range {start = 0 : i32, end = 16 : i32} : tensor<16xi32>
  %r1 = tt.expand_dims %r {axis = 1 : i32} : tensor<16xi32> -> tensor<16x1xi32>
  %r2 = tt.broadcast %r1 : tensor<16x1xi32> -> tensor<16x16xi32>
  %most = tt.splat %heads : i32 -> tensor<16x16xi32>
  %live = arith.cmpi slt, %r2, %most : tensor<16x16xi32>
  %total = scf.for %i = %zero to %n step %one iter_args(%acc = %first) -> tensor<16x16xf32> : i32 {
    %rows = tt.load %index : tensor<16x16x!tt.ptr<i32>>
    %at = tt.addptr %table, %rows : tensor<16x16x!tt.ptr<f32>>, tensor<16x16xi32>
    %x = tt.load %at : tensor<16x16x!tt.ptr<f32>>
    %positive = arith.cmpi sgt, %rows, %none : tensor<16x16xi32>
    %both = arith.andi %live, %positive : tensor<16x16xi1>
    %kept = arith.select %both, %x, %first : tensor<16x16xi1>, tensor<16x16xf32>
    %next = arith.addf %acc, %kept : tensor<16x16xf32>
    scf.yield %next : tensor<16x16xf32>
  }
  tt.store %table, %total, %live : tensor<16x16x!tt.ptr<f32>>
  tt.return
}
