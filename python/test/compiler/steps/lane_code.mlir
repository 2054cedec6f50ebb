// RUN: EXP: gfx950 auto short_exponentials
// RUN: PAIRS: gfx950 auto packed_pairs
// RUN: NATIVE: gfx1250 auto packed_pairs
// Each lane has four elements, which share one branch.
// EXP: "tt.map_elementwise"{{.*}}pack = 4
// EXP-COUNT-4: llvm.amdgcn.exp2
// EXP: llvm.amdgcn.ballot
// EXP: scf.if
// EXP-COUNT-4: math.exp
// A product that LLVM may fuse into its sum stays as it is. Triton pairs the elements itself on gfx1250.
// PAIRS: llvm.fsub {{.*}} vector<2xf32>
// PAIRS: arith.mulf
// PAIRS: arith.addf
// NATIVE: scf.for
// NATIVE-NOT: tt.map_elementwise
#mma = #ttg.amd_mfma<{version = 4, warpsPerCTA = [1, 4], instrShape = [16, 16, 32], isTransposed = true}>
!tile = tensor<16x64xf32, #mma>
module attributes {"ttg.num-ctas" = 1 : i32, "ttg.num-warps" = 4 : i32, "ttg.threads-per-warp" = 64 : i32} {
  tt.func public @fade(%scores: !tile, %n: i32, %out: tensor<16x64x!tt.ptr<f32>, #mma>) {
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %sum = scf.for %j = %zero to %n step %one iter_args(%total = %scores) -> !tile : i32 {
      %power = arith.subf %scores, %total : !tile
      %weights = math.exp %power : !tile
      %faded = arith.mulf %total, %weights : !tile
      %next = arith.addf %faded, %scores : !tile
      scf.yield %next : !tile
    }
    tt.store %out, %sum : tensor<16x64x!tt.ptr<f32>, #mma>
    tt.return
  }
}
