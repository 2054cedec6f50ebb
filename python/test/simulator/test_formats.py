"""The 8- and 4-bit float formats: conversions, and dots with block scales."""

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd import gfx1250

from triton_amd_gather.simulator import ARCHS
from triton_amd_gather.virtual_gpu.session import simulate

OCP, FNUZ = (torch.float8_e4m3fn, torch.float8_e5m2), (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


@triton.jit
def convert(sources, targets, N: tl.constexpr, ROUNDING: tl.constexpr = None):
    i = tl.arange(0, N)
    for n in tl.static_range(len(sources)):
        x = tl.load(sources[n] + i)
        tl.store(targets[n] + i, x.to(targets[n].dtype.element_ty, fp_downcast_rounding=ROUNDING))


@pytest.mark.parametrize("arch", ARCHS)
def test_fp8_conversions_match_torch(arch):
    generator, pairs = torch.Generator().manual_seed(0), []
    for narrow in FNUZ if arch == "gfx942" else OCP:
        codes = torch.arange(2048).to(torch.uint8).view(narrow)
        finite = codes.float().nan_to_num(0, 0, 0)
        for wide in (torch.float32, torch.float16, torch.bfloat16):
            between = (finite * (0.5 + torch.rand(2048, generator=generator) / 2)).to(wide)
            between[:8] = torch.finfo(wide).max  # Triton asks the hardware to saturate
            limit = torch.finfo(narrow).max
            pairs += [(finite.to(narrow), finite.to(wide)), (between, between.float().clamp(-limit, limit).to(narrow))]
    outputs = tuple(torch.empty_like(expected) for _, expected in pairs)
    with simulate(arch):
        convert[(1,)](tuple(source for source, _ in pairs), outputs, 2048)
    for (_, expected), got in zip(pairs, outputs, strict=True):
        torch.testing.assert_close(got.float(), expected.float(), rtol=0, atol=0)


@pytest.mark.parametrize("arch", ARCHS)
def test_rounding_toward_zero(arch):
    x = torch.randn(512, generator=torch.Generator().manual_seed(0)) + 8
    half, brain = torch.empty(512, dtype=torch.float16), torch.empty(512, dtype=torch.bfloat16)
    with simulate(arch):
        convert[(1,)]((x, x), (half, brain), 512, "rtz")
    assert torch.equal(half.float(), (x.view(torch.int32) & -(2**13)).view(torch.float32))
    assert torch.equal(brain.float(), (x.view(torch.int32) & -(2**16)).view(torch.float32))


@triton.jit
def load_rows(X, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return tl.load(X + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :])


@triton.jit
def scaled_dot(A, As, B, Bs, C, A_FORMAT: tl.constexpr, B_FORMAT: tl.constexpr, M: tl.constexpr, K: tl.constexpr):
    a = load_rows(A, M, K // 2 if A_FORMAT == "e2m1" else K)
    b = load_rows(B, M, K // 2 if B_FORMAT == "e2m1" else K)
    a_scale = None if As is None else load_rows(As, M, K // 32)
    b_scale = None if Bs is None else load_rows(Bs, M, K // 32)
    c = tl.dot_scaled(a, a_scale, A_FORMAT, b.T, b_scale, B_FORMAT)
    tl.store(C + tl.arange(0, M)[:, None] * M + tl.arange(0, M)[None, :], c)


def operand(kind, rows, depth, generator):
    """(stored tensor, scales, values). The values are such that every sum is exact. A trailing ! means no scales."""
    codes = torch.randint(0, 16, (rows, depth), generator=generator)
    values, dtypes = FP4[codes], {"e4m3": OCP[0], "e5m2": OCP[1], "bf16": torch.bfloat16, "fp16": torch.float16}
    name = kind.rstrip("!")
    stored = (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8) if name == "e2m1" else values.to(dtypes[name])
    if kind.endswith("!"):
        return stored, None, values
    scales = torch.randint(126, 130, (rows, depth // 32), generator=generator, dtype=torch.uint8)
    return stored, scales, values * torch.exp2(scales - 127.0).repeat_interleave(32, 1)


@pytest.mark.parametrize("arch", ["gfx950", "gfx1250"])
@pytest.mark.parametrize(
    ("a_kind", "b_kind", "rows", "depth"),
    [
        ("e2m1", "e2m1", 16, 256),
        ("e4m3", "e2m1", 64, 128),
        ("e5m2", "e4m3", 16, 128),
        ("e2m1", "e5m2", 128, 256),
        ("e4m3!", "e2m1", 32, 128),
        ("e4m3!", "e5m2!", 32, 128),
        ("bf16!", "e2m1", 32, 128),
        ("e4m3", "fp16!", 32, 128),
    ],
)
def test_scaled_dots(arch, a_kind, b_kind, rows, depth):
    generator = torch.Generator().manual_seed(0)
    (a, a_scales, a_values), (b, b_scales, b_values) = (
        operand(kind, rows, depth, generator) for kind in (a_kind, b_kind)
    )
    c = torch.empty(rows, rows)
    with simulate(arch):
        scaled_dot[(1,)](a, a_scales, b, b_scales, c, a_kind.rstrip("!"), b_kind.rstrip("!"), rows, depth)
    assert torch.equal(c, a_values @ b_values.T)


@gluon.jit
def tile_in(X, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    rows, columns = gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT)), gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))
    return X + rows[:, None] * COLUMNS + columns[None, :]


@gluon.jit
def tall_fp4_dot(A, As, B, Bs, C):
    result: gl.constexpr = gl.amd.AMDWMMALayout(3, False, [[0, 1]], instr_shape=[32, 16, 128])
    packed: gl.constexpr = gl.amd.AMDWMMALayout(3, False, [[0, 1]], instr_shape=[32, 16, 64])
    left: gl.constexpr = gl.DotOperandLayout(0, packed, 16)
    right: gl.constexpr = gl.DotOperandLayout(1, packed, 16)
    a_scales = gl.load(tile_in(As, 32, 4, gfx1250.get_wmma_scale_layout(left, [32, 4])))
    b_scales = gl.load(tile_in(Bs, 32, 4, gfx1250.get_wmma_scale_layout(right, [32, 4])))
    a, b, zero = (
        gl.load(tile_in(A, 32, 64, left)),
        gl.load(tile_in(B, 64, 32, right)),
        gl.zeros([32, 32], gl.float32, result),
    )
    gl.store(tile_in(C, 32, 32, result), gfx1250.wmma_scaled(a, a_scales, "e2m1", b, b_scales, "e2m1", zero))


def test_the_32_row_fp4_wmma():
    generator, c = torch.Generator().manual_seed(0), torch.empty(32, 32)
    (a, a_scales, a_values), (b, b_scales, b_values) = (operand("e2m1", 32, 128, generator) for _ in range(2))
    with simulate("gfx1250") as sim:
        tall_fp4_dot[(1,)](a, a_scales, b.T.contiguous(), b_scales, c, num_warps=2)
    assert torch.equal(c, a_values @ b_values.T)
    assert sim.launches[0].by_opcode["v_wmma_scale_f32_32x16x128_f4"] == 2


@triton.jit
def square_product(A, B, Out):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(Out + tile, tl.dot(tl.load(A + tile), tl.load(B + tile)))


@pytest.mark.parametrize("arch", ["gfx942", "gfx1250"])
def test_an_element_of_a_product_has_the_same_bits_in_any_place(arch):
    generator = torch.Generator().manual_seed(0)
    a, b = torch.randn(2, 32, 32, generator=generator).half()
    rows, columns = (torch.randperm(32, generator=generator) for _ in range(2))
    plain, shuffled = torch.empty(2, 32, 32)
    with simulate(arch):
        square_product[(1,)](a, b, plain, gather_mode="off")
        square_product[(1,)](a[rows], b[:, columns].contiguous(), shuffled, gather_mode="off")
    assert torch.equal(shuffled, plain[rows][:, columns])
