// RUN: NIBBLES: gfx950 auto packed_nibbles
// Each four of a lane's eight weights take one mask. Fields of another width stay as they are.
// NIBBLES: "tt.map_elementwise"{{.*}}pack = 8
// NIBBLES-COUNT-2: llvm.bitcast {{.*}} vector<4xi8> to i32
// NIBBLES: arith.sitofp
// NIBBLES-NOT: tt.map_elementwise
#mma = #ttg.amd_mfma<{version = 4, warpsPerCTA = [1, 4], instrShape = [16, 16, 32], isTransposed = true}>
!words = tensor<32x64xi32, #ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 8}>>
!floats = tensor<32x64xf32, #ttg.dot_op<{opIdx = 1, parent = #mma, kWidth = 8}>>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @unpack(%words: !words, %counts: !words, %n: i32) {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %four_bits = arith.constant dense<15> : !words
    %three_bits = arith.constant dense<7> : !words
    scf.for %j = %zero to %n step %one : i32 {
      %shifted = arith.shrui %words, %counts : !words
      %nibbles = arith.andi %shifted, %four_bits : !words
      %weights = arith.sitofp %nibbles : !words to !floats
      %fields = arith.andi %shifted, %three_bits : !words
      %others = arith.sitofp %fields : !words to !floats
    }
    tt.return
  }
}
