"""An operand that is rounded to bfloat16 in fewer instructions has stock's value, whatever its scale is."""

import pytest
import torch
import triton
import triton.language as tl

import triton_amd_gather as tag

pytestmark = pytest.mark.simulator_only
SPECIAL = [
    *(0x7FFFFFFF, 0xFFFFFFFF, 0x7FFF8000, 0x7F800001, 0xFFBFFFFF, 0x7FC00000),  # NaN, with long and short payloads
    *(0x7F800000, 0xFF800000, 0x7F7FFFFF, 0x7F7F7FFF, 0x00000000, 0x80000000),
    *(0x3F808000, 0x3F818000, 0x3F808001, 0x3F807FFF, 0x00008000, 0x00018000),  # ties, and their neighbours
]


@triton.jit
def dequantized(Table, Scales, Index, Eye, Out, steps, BY_EXP: tl.constexpr):
    """Each row has one value, so that a NaN in one hides no other."""
    r, c = tl.arange(0, 64), tl.arange(0, 16)
    eye, acc = tl.load(Eye + c[:, None] * 16 + c[None, :]), tl.zeros((64, 16), tl.float32)
    for step in range(steps):
        rows = tl.load(Index + step * 64 + r)
        x = tl.load(Table + rows[:, None] * 16 + c[None, :]).to(tl.float32) * tl.load(Scales + rows)[:, None]
        acc = tl.dot((tl.exp2(x) if BY_EXP else x).to(tl.bfloat16), eye, acc)
    tl.store(Out + r[:, None] * 16 + c[None, :], acc)


@pytest.mark.parametrize(
    "arch, dtype, by_exp",
    [
        ("gfx942", torch.int8, False),
        ("gfx942", torch.float8_e4m3fnuz, True),
        pytest.param("gfx942", torch.float8_e4m3fnuz, False, marks=pytest.mark.slow),
        pytest.param("gfx942", torch.float8_e4m3fn, False, marks=pytest.mark.slow),
        pytest.param("gfx90a", torch.float8_e5m2, False, marks=pytest.mark.slow),
        pytest.param("gfx90a", torch.bfloat16, False, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_every_scale_gives_stocks_operand(arch, dtype, by_exp):
    torch.manual_seed(0)
    scales, values = torch.randn(128), torch.randint(-7, 8, (128,)).float()
    scales[: len(SPECIAL)] = torch.tensor(SPECIAL).to(torch.int32).view(torch.float32)
    values[: len(SPECIAL)], values[64:], scales[64:] = 1, 0, 0
    values[40] = torch.nan if dtype.is_floating_point else 0
    table, index = values[:, None].expand(128, 16).contiguous().to(dtype), torch.arange(128).int()
    results = {mode: torch.zeros(64, 16) for mode in ("off", "auto")}
    with tag.simulate(arch) as sim:
        for mode, out in results.items():
            kernel = dequantized[(1,)](table, scales, index, torch.eye(16).bfloat16(), out, 2, by_exp, gather_mode=mode)
    torch.testing.assert_close(*results.values(), rtol=0, atol=0, equal_nan=True)
    assert results["auto"][:6].isnan().all() and results["auto"][12:40].isfinite().all()
    tests = [sum(n for op, n in launch.by_opcode.items() if op.startswith("v_cmp_o")) for launch in sim.launches]
    assert "arith.truncf" not in kernel.asm["ttgir"] and tests[1] < tests[0] / 2


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fnuz, pytest.param(torch.int8, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("exponent, is_moderate", [(0, True), (-99, True), (62, True), (-125, False), (115, False)])
def test_moderate_scales_round_by_packed_products(dtype, exponent, is_moderate):
    """The scales give ties to either side, their neighbours, and the ends of a binade."""
    torch.manual_seed(0)
    fractions = [0, 1, 0x7FFF, 0x8000, 0x8001, 0x18000, 0x7F7FFF, 0x7F8000, 0x7FFF01, 0x7FFFFF, 0x28000, 0x4000]
    bits = torch.cat([torch.tensor(fractions * 2), torch.randint(1 << 23, (104,))]) + (exponent + 127 << 23)
    scales = bits.int().view(torch.float32) * (-1) ** (torch.arange(128) // 12)
    table = torch.randint(256, (128, 16), dtype=torch.uint8).view(dtype).float().nan_to_num()
    table[:, 0], table[64:] = 1, 0
    table = table.to(dtype)
    results = {mode: torch.zeros(64, 16) for mode in ("off", "auto")}
    with tag.simulate("gfx942") as sim:
        for mode, out in results.items():
            arguments = table, scales, torch.arange(128).int(), torch.eye(16).bfloat16(), out
            dequantized[(1,)](*arguments, 2, False, gather_mode=mode, num_warps=1)
    expected = (table[:64].float() * scales[:64, None]).bfloat16().float()
    assert torch.equal(results["auto"], expected) and torch.equal(results["off"], expected)
    ran = sim.launches[1].by_opcode
    assert (ran.get("v_add3_u32", 0) < 16 <= ran.get("v_pk_fma_f32", 0)) == is_moderate
