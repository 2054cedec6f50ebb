// RUN: ON: gfx950 explicit place_marks find_sites
// ON-NOT: amd_gather.site
// ON: mark: gather
// ON-NEXT: mark: scatter
// ON-NOT: ended

// Under "off" the calls are only listed.
// RUN: OFF: gfx950 off place_marks
// OFF: amd_gather.site
// OFF: mark: gather
tt.func public @copy(%table: tensor<16x!tt.ptr<f32>>, %rows: tensor<16xi32>, %to: tensor<16xi32>) {
  %source = tt.addptr %table, %rows {amd_gather.site = "gather"} : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
  %tile = tt.load %source : tensor<16x!tt.ptr<f32>>
  %destination = tt.addptr %table, %to {amd_gather.site = "scatter"} : tensor<16x!tt.ptr<f32>>, tensor<16xi32>
  tt.store %destination, %tile : tensor<16x!tt.ptr<f32>>
  tt.return
}
