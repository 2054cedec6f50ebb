"""Tiles that LDS cannot hold together take turns in it."""

import pytest
import torch
import triton
import triton.language as tl
from support.fuzzing.compare import check
from support.fuzzing.spec import Spec

import triton_amd_gather as tag
from triton_amd_gather.compiler.recipe import Recipe

pytestmark = pytest.mark.simulator_only
TURNS = str(Recipe(form="turns"))


@triton.jit
def latent(Q, Cache, Slots, Out, Log, length, D: tl.constexpr, LOGS: tl.constexpr):
    """The wide part of a row is a key and a value, as in MLA."""
    h, n, d, r = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, D), D + tl.arange(0, 32)
    q, q_rest = tl.load(Q + h[:, None] * (D + 32) + d[None, :]), tl.load(Q + h[:, None] * (D + 32) + r[None, :])
    acc = tl.zeros([16, D], tl.float32)
    for start in range(0, length, 64):
        live = start + n < length
        rows = tl.load(Slots + start + n, mask=live, other=0) * (D + 32)
        wide = tl.load(Cache + rows[:, None] + d[None, :], mask=live[:, None], other=0.0)
        rest = tl.load(Cache + rows[None, :] + r[:, None], mask=live[None, :], other=0.0)
        scores = tl.dot(q, wide.T)
        if LOGS:
            tl.store(Log + h[:, None] * 256 + start + n[None, :], scores)
        acc = tl.dot(tl.dot(q_rest, rest, scores).to(tl.float16), wide, acc)
    tl.store(Out + h[:, None] * D + d[None, :], acc)


def run(width, lengths, logs=False, **options):
    """The simulator's record of our last launch, and its sites."""
    torch.manual_seed(0)
    q, cache = (torch.randn(rows, width + 32).half() / 4 for rows in (16, 300))
    slots = torch.randperm(300).int()
    with tag.simulate("gfx942", wave_order="skewed") as sim:
        for length in lengths:
            results = {mode: (torch.zeros(16, width), torch.zeros(16, 256)) for mode in ("off", "auto")}
            for mode, outputs in results.items():
                arguments = q, cache, slots[:length].clone(), *outputs, length, width, logs
                kernel = latent[(1,)](*arguments, gather_mode=mode, num_stages=1, **options)
            assert all(map(torch.equal, *results.values())) and results["off"][0].any()
    return sim.launches[-1], tag.explain(kernel)


def test_a_tile_that_fills_lds_is_still_prefetched():
    launch, sites = run(512, [7, 200])
    assert [site.reason.rpartition(", ")[2] for site in sites] == ["in turn 1 of 2", "in turn 2 of 2"]
    assert launch.lds_bytes == 64 * 512 * 2 and launch.loop.by_class["barrier"] >= 4


@triton.jit
def sparse(Q, Keys, Values, Slots, Out, length):
    h, n, d = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 512)
    q, acc = tl.load(Q + h[:, None] * 512 + d[None, :]), tl.zeros([16, 512], tl.float32)
    for start in range(0, length, 64):
        slots = tl.load(Slots + start + n)
        at, live = slots[:, None] * 512 + d[None, :], slots[:, None] >= 0
        scores = tl.where(slots[None, :] >= 0, tl.dot(q, tl.load(Keys + at, live, 0.0).T), -9.0)
        acc = tl.dot((scores - tl.max(scores, 1)[:, None]).to(tl.float16), tl.load(Values + at, live, 0.0), acc)
    tl.store(Out + h[:, None] * 512 + d[None, :], acc)


def test_no_small_buffer_keeps_a_tile_that_fills_lds_from_its_turn():
    torch.manual_seed(0)
    inputs = *(torch.randn(rows, 512).half() / 4 for rows in (16, 99, 99)), torch.randint(-9, 99, (192,))
    stock, ours = torch.zeros(2, 16, 512)
    with tag.simulate("gfx942", wave_order="skewed"):
        sparse[(1,)](*inputs, stock, 192, gather_mode="off", num_stages=1)
        kernel = sparse[(1,)](*inputs, ours, 192, gather_mode="auto", num_stages=1)
    assert kernel.metadata.gather_forms == ["turns"] and torch.equal(ours, stock) and stock.any()


def test_no_turn_moves_past_a_store():
    _, sites = run(64, [200], logs=True, gather_recipe=TURNS)
    assert [site.lowering for site in sites] == ["register"] * 2 and not any("turn" in site.reason for site in sites)


@pytest.mark.parametrize("arch, use", [("gfx942", "softmax"), ("gfx1250", "left")])
def test_masked_tiles_and_vectors_take_turns(arch, use):
    masks = dict(row_mask="negative", column_mask="bound", ragged_columns=True, convert="masked scale")
    is_moved, sites = check(Spec(arch=arch, ring="turns", use=use, rows=32, columns=32, **masks).consistent())
    assert is_moved and "in turn 2 of 2" in sites[-1].reason
