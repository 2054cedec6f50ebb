// Planning changes nothing.
// RUN: PLAN: gfx1250 force plan
// PLAN-NOT: ttg.local_alloc
// PLAN: site: gather tdm: TDM gather, 1 tile ahead in a ring of 2

// RUN: EXPLICIT: gfx1250 explicit plan
// EXPLICIT-NOT: site:
// EXPLICIT: ended at plan

// RUN: RING: gfx1250 force plan pipeline verify
// RING: %[[BUFFERS:.*]] = ttg.local_alloc : () -> !ttg.memdesc<2x32x32xf32
// RING: llvm.amd_gather.lds_address
// RING: llvm.amdgcn.tensor.load.to.lds
// RING: scf.for {{.*}} iter_args
// RING: llvm.amdgcn.s.wait.tensorcnt
// RING: ttg.barrier
// RING: llvm.amdgcn.tensor.load.to.lds
// RING: llvm.load
// RING: %[[TILE:.*]] = ttg.local_load
// RING: arith.addf %{{.*}}, %[[TILE]]
// RING: ttg.local_dealloc %[[BUFFERS]]

// RUN: ADDRESS: gfx1250 force plan pipeline lds_addresses
// ADDRESS: %[[BUFFERS:.*]] = ttg.local_alloc
// ADDRESS-NEXT: builtin.unrealized_conversion_cast %[[BUFFERS]] {{.*}} to !llvm.struct<(ptr<3>, i32, i32, i32)>
// ADDRESS-NOT: llvm.amd_gather.lds_address
#tile = #ttg.blocked<{sizePerThread = [1, 4], threadsPerWarp = [4, 8], warpsPerCTA = [4, 1], order = [1, 0]}>
#rows = #ttg.slice<{dim = 1, parent = #tile}>
#columns = #ttg.slice<{dim = 0, parent = #tile}>
!pointers = tensor<32x32x!tt.ptr<f32>, #tile>
!list = tensor<32x!tt.ptr<i32>, #rows>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 32 : i32} {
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
