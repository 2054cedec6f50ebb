// Only the argument that is part of an address is declared to be a multiple.
// RUN: GFX9: gfx950 force aligned_strides plan
// GFX9: {amd_gather.multiple = 4 : i32}
// GFX9-SAME: {amd_gather.multiple = 8 : i32, tt.divisibility = 8 : i32}
// GFX9: site: gather lds_dma: 16-byte async loads to LDS

// gfx1250's DMA needs no alignment, so its launches need no guard.
// RUN: TDM: gfx1250 force aligned_strides
// TDM: {amd_gather.multiple = 8 : i32}
#tile = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [8, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#rows = #ttg.slice<{dim = 1, parent = #tile}>
#columns = #ttg.slice<{dim = 0, parent = #tile}>
!pointers = tensor<32x32x!tt.ptr<f32>, #tile>
!list = tensor<32x!tt.ptr<i32>, #rows>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @sum_rows(%table: !tt.ptr<f32> {tt.divisibility = 16 : i32, tt.pointer_range = 32 : i32},
                           %list: !tt.ptr<i32>, %n: i32 {amd_gather.multiple = 4 : i32},
                           %stride: i32 {amd_gather.multiple = 8 : i32}) {
    %zero = arith.constant 0 : i32
    %step = arith.constant 32 : i32
    %empty = arith.constant dense<0.0> : tensor<32x32xf32, #tile>
    %pitch = tt.splat %stride : i32 -> tensor<32xi32, #rows>
    %r = tt.make_range {start = 0 : i32, end = 32 : i32} : tensor<32xi32, #rows>
    %c = tt.make_range {start = 0 : i32, end = 32 : i32} : tensor<32xi32, #columns>
    %c1 = tt.expand_dims %c {axis = 0 : i32} : tensor<32xi32, #columns> -> tensor<1x32xi32, #tile>
    %c2 = tt.broadcast %c1 : tensor<1x32xi32, #tile> -> tensor<32x32xi32, #tile>
    %base = tt.splat %table : !tt.ptr<f32> -> !pointers
    %row_0 = tt.addptr %base, %c2 : !pointers, tensor<32x32xi32, #tile>
    %sum = scf.for %j = %zero to %n step %step iter_args(%total = %empty) -> tensor<32x32xf32, #tile> : i32 {
      %first = tt.addptr %list, %j : !tt.ptr<i32>, i32
      %firsts = tt.splat %first : !tt.ptr<i32> -> !list
      %entries = tt.addptr %firsts, %r : !list, tensor<32xi32, #rows>
      %index = tt.load %entries : !list
      %offset = arith.muli %index, %pitch : tensor<32xi32, #rows>
      %o1 = tt.expand_dims %offset {axis = 1 : i32} : tensor<32xi32, #rows> -> tensor<32x1xi32, #tile>
      %o2 = tt.broadcast %o1 : tensor<32x1xi32, #tile> -> tensor<32x32xi32, #tile>
      %at = tt.addptr %row_0, %o2 : !pointers, tensor<32x32xi32, #tile>
      %tile = tt.load %at : !pointers
      %next = arith.addf %total, %tile : tensor<32x32xf32, #tile>
      scf.yield %next : tensor<32x32xf32, #tile>
    }
    tt.return
  }
}
