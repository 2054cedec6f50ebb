"""The matrix layouts and the online softmax of both attention peers."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from triton_amd_gather.workloads.peers.tiles import matmul, read_tile

WMMA_SCORES = gl.constexpr(gl.amd.AMDWMMALayout(3, True, [[1, 0], [2, 0]], [], [16, 16, 32]))
WMMA_OUTPUT = gl.constexpr(gl.amd.AMDWMMALayout(3, True, [[0, 1], [0, 2]], [], [16, 16, 32]))
MFMA_SCORES = gl.constexpr(gl.amd.AMDMFMALayout(4, [16, 16, 32], True, [4, 1]))
MFMA_OUTPUT = gl.constexpr(gl.amd.AMDMFMALayout(4, [16, 16, 32], True, [1, 4]))
# A 64x128 tile on gfx950. One load instruction fills 1 KiB of LDS with rows r, r + 16, r + 32 and r + 48.
KV_COPY = gl.constexpr(
    gl.DistributedLinearLayout(
        [[0, 1], [0, 2], [0, 4], [4, 0], [8, 0]],
        [[0, 8], [0, 16], [0, 32], [0, 64], [16, 0], [32, 0]],
        [[1, 0], [2, 0]],
        [],
        [64, 128],
    )
)
KV_SHARED = gl.constexpr(
    gl.PaddedSharedLayout(
        [[512, 16]],
        [[0, 1], [0, 2], [0, 4], [0, 8], [0, 16], [0, 32], [0, 64], [16, 0], [32, 0], [1, 0], [2, 0], [4, 0], [8, 0]],
        [],
        [64, 128],
    )
)


@gluon.jit
def _head_offsets(BM: gl.constexpr, D: gl.constexpr, LAYOUT: gl.constexpr):
    """Offsets of this program's block of Q or Out."""
    heads = gl.program_id(0) * BM + gl.arange(0, BM, gl.SliceLayout(1, LAYOUT))
    return heads[:, None] * D + gl.arange(0, D, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.jit
def begin_attention(Q, BM: gl.constexpr, D: gl.constexpr, SCORES: gl.constexpr, OUTPUT: gl.constexpr):
    """The query block and the empty softmax state (row maximum, row sum, accumulator)."""
    q = gl.amd.cdna3.buffer_load(Q, _head_offsets(BM, D, gl.DotOperandLayout(0, SCORES, 8)))
    ROW: gl.constexpr = gl.SliceLayout(1, SCORES)
    return q, (
        gl.full([BM], -1e30, gl.float32, ROW),
        gl.zeros([BM], gl.float32, ROW),
        gl.zeros([BM, D], gl.float32, OUTPUT),
    )


@gluon.jit
def attend(state, q, k_tile, v_tile, scale, valid):
    """One online-softmax step. `valid` masks key positions, or is None for a full tile."""
    row_max, row_sum, acc = state
    SCORES: gl.constexpr = q.type.layout.parent
    OUTPUT: gl.constexpr = acc.type.layout
    WIDTH: gl.constexpr = 8 if isinstance(OUTPUT, gl.amd.AMDWMMALayout) else 4  # P then needs no lane exchange
    k = read_tile(k_tile.permute([1, 0]), gl.DotOperandLayout(1, SCORES, 8))
    v = read_tile(v_tile, gl.DotOperandLayout(1, OUTPUT, WIDTH))
    scores = matmul(q, k, gl.zeros([q.shape[0], k.shape[1]], gl.float32, SCORES)) * scale
    if valid is not None:
        scores = gl.where(valid[None, :], scores, float("-inf"))
    new_max = gl.maximum(row_max, gl.max(scores, 1))
    p = gl.exp2(scores - new_max[:, None])
    decay = gl.exp2(row_max - new_max)
    acc *= gl.convert_layout(decay, gl.SliceLayout(1, OUTPUT))[:, None]
    acc = matmul(gl.convert_layout(p.to(gl.float16), gl.DotOperandLayout(0, OUTPUT, WIDTH)), v, acc)
    return new_max, row_sum * decay + gl.sum(p, 1), acc


@gluon.jit
def end_attention(Out, state):
    """Normalize and store."""
    _, row_sum, acc = state
    out = acc / gl.convert_layout(row_sum, gl.SliceLayout(1, acc.type.layout))[:, None]
    gl.amd.cdna3.buffer_store(out.to(gl.float16), Out, _head_offsets(acc.shape[0], acc.shape[1], acc.type.layout))
