"""What shortens a softmax leaves its bits as they are: exponentials, masks of rows, and packed pairs."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import ARCHS

import triton_amd_gather as tag
from triton_amd_gather.compat.versions import triton_version
from triton_amd_gather.compiler.recipe import Recipe

pytestmark = pytest.mark.simulator_only
ROWS, KEYS, STEPS = 64, 64, 3


@triton.jit
def exponentials(Table, Index, Eye, Powers, Out, steps):
    """The dot gives zeros, in its own layout."""
    r, c = tl.arange(0, 64), tl.arange(0, 16)
    tile = r[:, None] * 64 + r[None, :]
    q, powers, last = (
        tl.load(Eye + r[:, None] * 16 + c[None, :]),
        tl.load(Powers + tile),
        tl.zeros((64, 64), tl.float32),
    )
    for step in range(steps):
        k = tl.load(Table + tl.load(Index + step * 64 + r)[:, None] * 16 + c[None, :])
        last = tl.maximum(last, tl.exp(tl.dot(q, k.T, powers)), tl.PropagateNan.ALL)
    tl.store(Out + tile, last)


def executed(launch, prefix):
    return sum(count for opcode, count in launch.by_opcode.items() if opcode.startswith(prefix))


def spread(*ranges):
    return torch.cat([torch.linspace(*each, 4096 // len(ranges)) for each in ranges])


POWERS = {
    "usual": (spread((-86.4, 90), (-1e4, -111.6)).index_fill(0, torch.tensor([7, 99]), -torch.inf), False),
    "NaN": (spread((-5, 5)).index_fill(0, torch.arange(0, 4096, 5), torch.nan), False),
    "one denormal": (spread((-5, 5)).index_fill(0, torch.tensor([1234]), -95), True),
    "denormal beside NaN": (spread((-100, -90)).index_fill(0, torch.arange(0, 4096, 2), torch.nan), True),
    "around the ends": (spread((-112, -111), (-104.5, -103), (-88, -87), (-87, -86)), True),
}


@pytest.mark.parametrize("arch", ARCHS)
def test_an_exponential_takes_stocks_way_only_where_a_result_is_denormal(arch):
    table, index, q = torch.zeros(128, 16).half(), torch.arange(128).int(), torch.zeros(64, 16).half()
    for name, (powers, is_rare) in POWERS.items():
        results = {mode: torch.zeros(4096) for mode in ("off", "auto")}
        with tag.simulate(arch) as sim:
            for mode, out in results.items():
                # Triton 3.8's LLVM fuses the product in some of stock's denormal results, and in none of ours.
                fuses = mode == "auto" or triton_version() != (3, 8)
                exponentials[(1,)](table, index, q, powers, out, 2, gather_mode=mode, enable_fp_fusion=fuses)
        torch.testing.assert_close(*results.values(), rtol=0, atol=0, equal_nan=True, msg=name)
        torch.testing.assert_close(results["auto"], powers.exp(), rtol=1e-4, atol=2e-45, equal_nan=True, msg=name)
        stock, ours = (executed(launch, "v_ldexp") for launch in sim.launches)
        assert stock > 0 and (ours > 0) == is_rare, name


@pytest.mark.parametrize("arch", ["gfx1250", "gfx950"])
def test_a_kernels_binaries_have_the_same_denormal_exponentials(arch):
    table, index, q = torch.zeros(128, 16).half(), torch.arange(128).int(), torch.zeros(64, 16).half()
    results, powers = {lower: torch.zeros(4096) for lower in (False, True)}, spread((-104, -87))
    with tag.simulate(arch):
        for lower, out in results.items():
            recipe = str(Recipe(lower=lower))
            exponentials[(1,)](table, index, q, powers, out, 2, gather_mode="auto", gather_recipe=recipe)
    torch.testing.assert_close(*results.values(), rtol=0, atol=0)


@triton.jit
def attend(Q, KV, Index, Out, Totals, heads, length, ENDING: tl.constexpr):
    r, c, t = tl.arange(0, 64), tl.arange(0, 32), tl.arange(0, 64)
    live, tile = r < heads, r[:, None] * 32 + c[None, :]
    q, acc = tl.load(Q + tile), tl.zeros((64, 32), tl.float32)
    top, total = tl.full((64,), -1e4, tl.float32), tl.zeros((64,), tl.float32)
    for start in range(0, length, 64):
        inside = start + t < length
        k = tl.load(KV + tl.load(Index + start + t, inside, 0)[:, None] * 32 + c[None, :], inside[:, None], 0.0)
        scores = tl.where(live[:, None] & inside[None, :], tl.dot(q, k.T) * 0.3, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        decay, weights = tl.exp2(top - higher), tl.exp2(scores - higher[:, None])
        top, total = higher, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(k.dtype), k, acc * decay[:, None])
    if ENDING == "rows mix":
        acc += tl.max(acc, 0)[None, :]
    tl.store(Out + tile, acc, (r <= heads if ENDING == "one more row" else live)[:, None])
    tl.store(Totals + r, total, None if ENDING == "all totals" else live)


@pytest.mark.parametrize(
    "arch, ending",
    [*((arch, "masked") for arch in ARCHS), *(("gfx950", x) for x in ("rows mix", "one more row", "all totals"))],
)
def test_a_row_mask_goes_only_if_no_output_shows_its_rows(arch, ending):
    torch.manual_seed(0)
    length = STEPS * KEYS
    q, table, index = torch.randn(ROWS, 32).half(), torch.randn(256, 32).half(), torch.randperm(256).int()
    q[41] = torch.nan
    results = {mode: (torch.full((ROWS, 32), 7.0), torch.full((ROWS,), 7.0)) for mode in ("off", "auto")}
    with tag.simulate(arch) as sim:
        for mode, outputs in results.items():
            attend[(1,)](q, table, index, *outputs, 40, length, ending, gather_mode=mode, num_warps=2)
    torch.testing.assert_close(*results.values(), rtol=0, atol=0)
    ours, wave_size = sim.launches[1], 32 if arch == "gfx1250" else 64
    selects = executed(ours, "v_cndmask") + 2 * executed(ours, "v_dual_cndmask")
    assert (selects < STEPS * ROWS * KEYS // wave_size) == (ending == "masked")
