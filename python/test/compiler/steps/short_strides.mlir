// Only the stride between a tile's rows is taken to be short, and not that between pages.
// RUN: GFX9: gfx950 force short_strides
// GFX9: {amd_gather.position = 2 : i32}
// GFX9-SAME: {amd_gather.position = 3 : i32}
// GFX9-SAME: amd_gather.at_most = 1048576 : i32

// gfx1250 has no buffer form, so its launches need no guard.
// RUN: TDM: gfx1250 force short_strides
// TDM: {amd_gather.position = 4 : i32}
#tile = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [8, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#rows = #ttg.slice<{dim = 1, parent = #tile}>
#columns = #ttg.slice<{dim = 0, parent = #tile}>
!pointers = tensor<32x32x!tt.ptr<f32>, #tile>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @sum_pages(%table: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %list: !tt.ptr<i64>,
                            %n: i32 {amd_gather.position = 2 : i32}, %page_stride: i64 {amd_gather.position = 3 : i32},
                            %stride: i32 {amd_gather.position = 4 : i32}) {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %empty = arith.constant dense<0.0> : tensor<32x32xf32, #tile>
    %pitch = tt.splat %stride : i32 -> tensor<32xi32, #rows>
    %r = tt.make_range {start = 0 : i32, end = 32 : i32} : tensor<32xi32, #rows>
    %r0 = arith.muli %r, %pitch : tensor<32xi32, #rows>
    %r1 = tt.expand_dims %r0 {axis = 1 : i32} : tensor<32xi32, #rows> -> tensor<32x1xi32, #tile>
    %r2 = tt.broadcast %r1 : tensor<32x1xi32, #tile> -> tensor<32x32xi32, #tile>
    %c = tt.make_range {start = 0 : i32, end = 32 : i32} : tensor<32xi32, #columns>
    %c1 = tt.expand_dims %c {axis = 0 : i32} : tensor<32xi32, #columns> -> tensor<1x32xi32, #tile>
    %c2 = tt.broadcast %c1 : tensor<1x32xi32, #tile> -> tensor<32x32xi32, #tile>
    %within = arith.addi %r2, %c2 : tensor<32x32xi32, #tile>
    %sum = scf.for %j = %zero to %n step %one iter_args(%total = %empty) -> tensor<32x32xf32, #tile> : i32 {
      %entry = tt.addptr %list, %j : !tt.ptr<i64>, i32
      %page = tt.load %entry : !tt.ptr<i64>
      %offset = arith.muli %page, %page_stride : i64
      %first = tt.addptr %table, %offset : !tt.ptr<f32>, i64
      %firsts = tt.splat %first : !tt.ptr<f32> -> !pointers
      %at = tt.addptr %firsts, %within : !pointers, tensor<32x32xi32, #tile>
      %tile = tt.load %at : !pointers
      %next = arith.addf %total, %tile : tensor<32x32xf32, #tile>
      scf.yield %next : tensor<32x32xf32, #tile>
    }
    tt.return
  }
}
