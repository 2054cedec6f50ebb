// RUN: RING: gfx950 force plan pipeline verify
// RING: llvm.amdgcn.raw.ptr.buffer.load.async.lds
// RING: scf.for {{.*}} iter_args
// RING: llvm.amdgcn.s.waitcnt
// RING: ttg.barrier
// RING: llvm.amdgcn.raw.ptr.buffer.load.async.lds
// RING: ttg.local_load
// RING: site: gather lds_dma: 16-byte async loads to LDS

// RUN: NARROW: gfx90a force plan
// NARROW: site: gather lds_dma: 4-byte async loads to LDS
#tile = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [8, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#rows = #ttg.slice<{dim = 1, parent = #tile}>
#columns = #ttg.slice<{dim = 0, parent = #tile}>
!pointers = tensor<32x32x!tt.ptr<f32>, #tile>
!list = tensor<32x!tt.ptr<i32>, #rows>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @sum_rows(%table: !tt.ptr<f32> {tt.divisibility = 16 : i32, tt.pointer_range = 32 : i32},
                           %list: !tt.ptr<i32>, %n: i32) {
    %zero = arith.constant 0 : i32
    %step = arith.constant 32 : i32
    %empty = arith.constant dense<0.0> : tensor<32x32xf32, #tile>
    %pitch = arith.constant dense<32> : tensor<32xi32, #rows>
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
