// RUN: CHECK: gfx950 force place_marks find_sites
// CHECK-NOT: mark:
// CHECK: ended at find_sites
tt.func public @dense(%table: !tt.ptr<f32>) {
  %range = tt.make_range {start = 0 : i32, end = 16 : i32} : tensor<16xi32>
  %base = tt.splat %table : !tt.ptr<f32> -> tensor<16x!tt.ptr<f32>>
  %at = tt.addptr %base, %range : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
  %tile = tt.load %at : tensor<16x!tt.ptr<f32>>
  tt.store %at, %tile : tensor<16x!tt.ptr<f32>>
  tt.return
}
