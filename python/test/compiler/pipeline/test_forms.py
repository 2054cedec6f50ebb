"""Each form of a ring, with each kind of engine, gives stock's bits on the fuzzer's inputs, and has no hazard."""

import functools
import itertools
import re

import pytest
import torch
import triton
import triton.language as tl
from support.fuzzing.compare import check
from support.fuzzing.spec import Spec
from support.lowered import dma_of, sampled

from triton_amd_gather.compiler.recipe import Recipe
from triton_amd_gather.workloads import WORKLOADS

pytestmark = pytest.mark.simulator_only

MASKED = dict(rows=64, columns=64, row_mask="negative", column_mask="bound")
SAYS = {
    "single": "ahead in a ring of 1",
    "early": "ahead in a ring of",
    "ping-pong": "in a ping-pong",
    "early ping-pong": "in a ping-pong",
}


PAIRS = [(ring, engine) for ring in SAYS for engine in ("dma", "registers")]


@sampled("ring, engine", [*PAIRS[::3], ("early", "lanes")])
def test_a_form(arch, ring, engine):
    use = dict(use="left") if "ping-pong" in ring else dict(use="softmax", walk="rows", partner="before loop", seed=1)
    is_moved, (site,) = check(Spec(arch=arch, ring=ring, engine=engine, **use, **MASKED).consistent())
    assert is_moved and SAYS[ring] in site.reason
    assert site.lowering == {"dma": dma_of(arch), "lanes": "lds_dma", "registers": "register"}[engine]


@pytest.mark.parametrize(
    "use",
    [
        dict(use="left"),
        dict(use="softmax", walk="rows", partner="before loop", seed=1),
        dict(use="right", dtype="int8", convert="masked scale"),
    ],
)
def test_operands_that_are_read_ahead_keep_their_bits(use):
    spec = Spec(ring="ahead", **use, **MASKED).consistent()
    is_moved, (site,) = check(spec)
    assert is_moved and "operands read ahead" in site.reason


@pytest.mark.archs("gfx1250")
def test_a_lone_wave_multiplies_right_after_a_barrier_with_what_it_read_before(gpu):
    WORKLOADS["moe"].run(gather_mode="auto").check()
    opcodes = " ".join(step.operation.instruction.opcode for step in gpu.sim.launches[0].traces[0].waves[0].steps())
    halves = re.findall(r"s_barrier_wait(.*?)v_wmma", opcodes)[1:]
    assert len(halves) == 8 and all("ds_load" in half for half in halves[:-1])
    assert gpu.sim.launches[0].loop.by_opcode["s_barrier_wait"] == 1
    plain = WORKLOADS["moe"].run(gather_mode="auto", gather_recipe=str(Recipe(form="plain", chip="idle")))
    plain.check()
    ahead, in_step = (launch.model().rest["latency"]["lds"] for launch in gpu.sim.launches)
    assert ahead < 0.7 * in_step


@triton.jit
def scaled_rows(A, As, B, Bs, Rows, Out, K, LEFT: tl.constexpr, RIGHT: tl.constexpr, BK: tl.constexpr):
    ka: tl.constexpr = BK // 2 if LEFT == "e2m1" else BK
    kb: tl.constexpr = BK // 2 if RIGHT == "e2m1" else BK
    rows, n, acc = tl.load(Rows + tl.arange(0, 64))[:, None], tl.arange(0, 128), tl.zeros((64, 128), tl.float32)
    for k in range(K // BK):
        a = tl.load(A + rows * K + k * ka + tl.arange(0, ka)[None, :])
        b = tl.load(B + n[None, :] * K + k * kb + tl.arange(0, kb)[:, None])
        groups = k * (BK // 32) + tl.arange(0, BK // 32)[None, :]
        a_scales = tl.load(As + rows * K + groups) if As is not None else None
        acc = tl.dot_scaled(a, a_scales, LEFT, b, tl.load(Bs + n[:, None] * K + groups), RIGHT, acc)
    tl.store(Out + tl.arange(0, 64)[:, None] * 128 + n[None, :], acc)


SCALED = itertools.product(("e4m3", "e2m1"), ("e2m1", "e4m3"), (True, False), ("early ping-pong", "ping-pong"))


def scaled_as_by_stock(left, right, is_scaled, form, step):
    torch.manual_seed(0)
    a, b = (torch.randint(0, 120, (128, 768), dtype=torch.uint8) for _ in "ab")
    a_scales, b_scales = (torch.randint(120, 128, (128, 768), dtype=torch.uint8) for _ in "ab")
    given = a, a_scales if is_scaled else None, b, b_scales, torch.randperm(128).int()
    stock, ours = torch.zeros(64, 128), torch.zeros(64, 128)
    launch = functools.partial(scaled_rows[(1,)], *given, K=768, LEFT=left, RIGHT=right, BK=step, num_warps=8)
    launch(stock, gather_mode="off", num_stages=1)
    kernel = launch(ours, gather_mode="auto", gather_recipe=str(Recipe(form=form)))
    assert torch.equal(ours, stock) and kernel.metadata.gather_forms == [form]


@pytest.mark.archs("gfx950", "gfx1250")
@pytest.mark.parametrize(
    "left, right, is_scaled, form", [pytest.param(*x, marks=[pytest.mark.slow] * bool(n)) for n, x in enumerate(SCALED)]
)
def test_a_scaled_dot_is_cut_with_its_scales(gpu, left, right, is_scaled, form):
    scaled_as_by_stock(left, right, is_scaled, form, 256)
    assert gpu.sim.launches[-1].loop.by_opcode["s_setprio"] == 4


@pytest.mark.slow
@pytest.mark.archs("gfx1250")
def test_packed_operands_are_not_cut_inside_an_instruction(gpu):
    scaled_as_by_stock("e2m1", "e2m1", True, "ping-pong", 128)
    assert gpu.sim.launches[-1].loop.by_opcode["s_setprio"] == 2
