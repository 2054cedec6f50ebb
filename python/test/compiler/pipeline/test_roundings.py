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
    assert "arith.truncf" not in kernel.asm["ttgir"] and (by_exp or tests[1] < tests[0] / 2)
