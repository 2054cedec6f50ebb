// RUN: AUTO: gfx950 auto late_exchanges
// The exchange of %q and what follows from it pass the index's load. One that a store needs stays before that.
// AUTO: ttg.convert_layout
// AUTO-NEXT: tt.store
// AUTO-NEXT: tt.load
// AUTO-NEXT: tt.load {{.*}} : !tt.ptr<i32>
// AUTO-NEXT: ttg.convert_layout
// AUTO-NEXT: arith.mulf
// AUTO-NEXT: ttg.local_alloc
#a = #ttg.blocked<{sizePerThread = [1], threadsPerWarp = [64], warpsPerCTA = [4], order = [0]}>
#b = #ttg.blocked<{sizePerThread = [4], threadsPerWarp = [64], warpsPerCTA = [4], order = [0]}>
#shared = #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [0]}>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @first(%in: tensor<1024x!tt.ptr<f32>, #a>, %out: tensor<1024x!tt.ptr<f32>, #b>, %index: !tt.ptr<i32>) {
    %x = tt.load %in : tensor<1024x!tt.ptr<f32>, #a>
    %copy = ttg.convert_layout %x : tensor<1024xf32, #a> -> tensor<1024xf32, #b>
    tt.store %out, %copy : tensor<1024x!tt.ptr<f32>, #b>
    %q = tt.load %in : tensor<1024x!tt.ptr<f32>, #a>
    %moved = ttg.convert_layout %q : tensor<1024xf32, #a> -> tensor<1024xf32, #b>
    %scaled = arith.mulf %moved, %moved : tensor<1024xf32, #b>
    %row = tt.load %index : !tt.ptr<i32>
    %ring = ttg.local_alloc : () -> !ttg.memdesc<1024xf32, #shared, #ttg.shared_memory, mutable>
    tt.return
  }
}
