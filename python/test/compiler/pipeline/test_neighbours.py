"""Where the chip has no transposing read, a lane reads neighbouring columns, and the result gets its order back."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_equal, assert_moved, on, row_numbers, whole_numbers

from triton_amd_gather.compiler.recipe import Recipe

pytestmark = pytest.mark.archs("gfx942")


@triton.jit
def products(A, Index, B, Extra, C, K, M: tl.constexpr, N: tl.constexpr, FORM: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, 32)
    a, b = A + tl.load(Index + m)[:, None] * 256 + k[None, :], B + k[:, None] * N + n[None, :]
    at, x, y = m[:, None] * N + n[None, :], tl.zeros((M, N), tl.float32), tl.zeros((M, N), tl.float32)
    if FORM == "bias first":
        x += tl.load(Extra + n)[None, :]
    for turn in tl.static_range(2 if FORM == "two loops" else 1):
        y *= 0.5
        for j in range(turn * K, turn * K + K, 32):
            tile = tl.load(b + j * N)
            x = tl.dot(tl.load(a + j), tile, x)
            if FORM == "two loops":
                y = tl.dot(tl.load(a + 64 + j), tile, y)
    if FORM == "two loops":
        x += y
    if FORM == "reduced":
        x -= tl.max(x, 1)[:, None]
    if FORM == "product added":
        x += tl.load(Extra + at) * tl.load(Extra + M * N + at)
    tl.store(C + (n[None, :] * M + m[:, None] if FORM == "transposed" else at), x)


@pytest.mark.parametrize(
    "form, rows, columns, ring",
    [
        ("two loops", 64, 128, None),
        ("product added", 16, 256, None),
        ("bias first", 128, 256, "ping-pong"),
        ("reduced", 16, 256, "ping-pong"),
        ("transposed", 16, 256, None),
    ],
)
def test_a_row_major_operand_is_read_in_vectors_and_no_bit_changes(gpu, form, rows, columns, ring):
    generator = torch.Generator().manual_seed(0)
    a, b, extra = (
        torch.randn(*shape, generator=generator) for shape in ((99, 256), (256, columns), (2, rows, columns))
    )
    *given, stock, ours = on(gpu, a.half(), row_numbers(rows, 0, 99), b.half(), extra, *torch.zeros(2, rows, columns))
    options = {"num_warps": 8 if ring else 4, "matrix_instr_nonkdim": 16}
    products[(1,)](*given, stock, 96, rows, columns, form, gather_mode="off", **options)
    options["gather_recipe"] = str(Recipe(lower=True, form=ring))
    compiled = products[(1,)](*given, ours, 96, rows, columns, form, gather_mode="auto", **options)
    assert_equal(ours, stock.cpu())
    assert_moved(gpu, compiled, "A", "register")
    assert "ds_read_u16" not in compiled.asm["amdgcn"]
    assert ring is None or compiled.metadata.gather_forms == [ring]


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, pytest.param(torch.float8_e5m2fnuz, marks=pytest.mark.slow)])
def test_bytes_are_transposed_by_whole_words(gpu, dtype):
    a, b, rows = whole_numbers(99, 256, dtype=dtype), whole_numbers(256, 256, dtype=dtype), row_numbers(16, 0, 99)
    *given, out = on(gpu, a, rows, b, torch.zeros(1), torch.zeros(16, 256))
    options = {"gather_mode": "auto", "gather_recipe": str(Recipe(lower=True)), "matrix_instr_nonkdim": 16}
    products[(1,)](*given, out, 96, 16, 256, "plain", **options)
    assert_equal(out, a.float()[rows.long(), :96] @ b.float()[:96])
    if gpu.sim:  # A lane holds 8 words of each tile.
        in_loop = gpu.sim.launches[-1].loop.by_opcode
        assert in_loop["v_perm_b32"] == 2 * 8 and not any("sdwa" in opcode for opcode in in_loop)
