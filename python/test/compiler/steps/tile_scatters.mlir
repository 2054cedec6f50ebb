// RUN: CHECK: gfx950 explicit tile_scatters
// CHECK: %[[BINS:.*]] = ttg.local_alloc %arg0
// CHECK: ttg.local_atomic_scatter_rmw add, %[[BINS]]
// CHECK: ttg.local_load %[[BINS]]
// CHECK-NOT: tt.extern_elementwise
// CHECK: site: scatter stock: {{.*}} one pass over 1024 bytes

// RUN: OFF: gfx950 off tile_scatters
// OFF-NOT: ttg.local_alloc
#lanes = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [4], order = [0]}>
!tile = tensor<256xi32, #lanes>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @histogram(%bins: !tile, %range: !tile, %values: !tile, %places: !tile) -> !tile {
    %sums = tt.extern_elementwise %bins, %range, %values, %places
      {libname = "", libpath = "", pure = true, symbol = "amd_gather.tile_scatter.add.256"}
      : (!tile, !tile, !tile, !tile) -> !tile
    tt.return %sums : !tile
  }
}
