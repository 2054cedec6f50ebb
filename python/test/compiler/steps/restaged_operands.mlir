// RUN: ACROSS: gfx950 force plan restaged_operands
// The dot reads the squares across their rows, which in the plain buffer would all start on one bank.
// ACROSS: %[[SQUARES:.*]] = arith.mulf
// ACROSS: ttg.local_alloc %[[SQUARES]]
// ACROSS-NOT: ttg.local_alloc
// RUN: PADDED: gfx950 force plan restaged_operands
// PADDED-NOT: maxPhase = 1,
// PADDED: #ttg.padded_shared
// PADDED-NOT: maxPhase = 1,
#mma = #ttg.amd_mfma<{version = 4, warpsPerCTA = [1, 4], instrShape = [16, 16, 16], isTransposed = true}>
#tile = #ttg.blocked<{sizePerThread = [1, 8], threadsPerWarp = [4, 16], warpsPerCTA = [4, 1], order = [1, 0]}>
#rows = #ttg.slice<{dim = 1, parent = #tile}>
#columns = #ttg.slice<{dim = 0, parent = #tile}>
!a = tensor<16x32xf16, #ttg.dot_op<{opIdx = 0, parent = #mma, kWidth = 4}>>
!b = tensor<32x128xf16, #ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 4}>>
!buffer = !ttg.memdesc<32x128xf16, #ttg.swizzled_shared<{vec = 1, perPhase = 1, maxPhase = 1, order = [1, 0]}>, #ttg.shared_memory>
!c = tensor<16x128xf32, #mma>
!pointers = tensor<32x128x!tt.ptr<f16>, #tile>
!list = tensor<32x!tt.ptr<i32>, #rows>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @weigh_rows(%table: !tt.ptr<f16> {tt.divisibility = 16 : i32, tt.pointer_range = 32 : i32},
                             %list: !tt.ptr<i32>, %n: i32, %out: tensor<16x128x!tt.ptr<f32>, #mma>) {
    %zero = arith.constant 0 : i32
    %step = arith.constant 32 : i32
    %empty = arith.constant dense<0.0> : !c
    %weights = arith.constant dense<1.0> : !a
    %pitch = arith.constant dense<128> : tensor<32xi32, #rows>
    %r = tt.make_range {start = 0 : i32, end = 32 : i32} : tensor<32xi32, #rows>
    %c = tt.make_range {start = 0 : i32, end = 128 : i32} : tensor<128xi32, #columns>
    %c1 = tt.expand_dims %c {axis = 0 : i32} : tensor<128xi32, #columns> -> tensor<1x128xi32, #tile>
    %c2 = tt.broadcast %c1 : tensor<1x128xi32, #tile> -> tensor<32x128xi32, #tile>
    %base = tt.splat %table : !tt.ptr<f16> -> !pointers
    %row_0 = tt.addptr %base, %c2 : !pointers, tensor<32x128xi32, #tile>
    %sum = scf.for %j = %zero to %n step %step iter_args(%total = %empty) -> !c : i32 {
      %first = tt.addptr %list, %j : !tt.ptr<i32>, i32
      %firsts = tt.splat %first : !tt.ptr<i32> -> !list
      %entries = tt.addptr %firsts, %r : !list, tensor<32xi32, #rows>
      %index = tt.load %entries : !list
      %offset = arith.muli %index, %pitch : tensor<32xi32, #rows>
      %o1 = tt.expand_dims %offset {axis = 1 : i32} : tensor<32xi32, #rows> -> tensor<32x1xi32, #tile>
      %o2 = tt.broadcast %o1 : tensor<32x1xi32, #tile> -> tensor<32x128xi32, #tile>
      %at = tt.addptr %row_0, %o2 : !pointers, tensor<32x128xi32, #tile>
      %tile = tt.load %at : !pointers
      %squares = arith.mulf %tile, %tile : tensor<32x128xf16, #tile>
      %buffer = ttg.local_alloc %squares : (tensor<32x128xf16, #tile>) -> !buffer
      %operand = ttg.local_load %buffer : !buffer -> !b
      %next = tt.dot %weights, %operand, %total : !a * !b -> !c
      scf.yield %next : !c
    }
    tt.store %out, %sum : tensor<16x128x!tt.ptr<f32>, #mma>
    tt.return
  }
}
