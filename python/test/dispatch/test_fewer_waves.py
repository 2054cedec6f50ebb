"""Waves that would only repeat a small dot, or its reads of LDS, are left out, if no bit changes."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_moved

import triton_amd_gather as tag
from triton_amd_gather.compat.triton.jit_launch import compute_units
from triton_amd_gather.compiler.recipe import Recipe
from triton_amd_gather.workloads import WORKLOADS

pytestmark = pytest.mark.simulator_only


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def decode(Q, Table, Slots, Out, length, EXTRA: tl.constexpr):
    if tl.program_id(0) > 0:
        return
    h, n, d = tl.arange(0, 16), tl.arange(0, 16), tl.arange(0, 64)
    q = tl.load(Q + h[:, None] * 64 + d[None, :])
    top, total, acc = tl.full([16], -1e30, tl.float32), tl.zeros([16], tl.float32), tl.zeros([16, 64], tl.float32)
    for start in range(0, length, 16):
        live = start + n < length
        rows = tl.load(Table + tl.load(Slots + start + n, mask=live)[:, None] * 64 + d[None, :], mask=live[:, None])
        scores = tl.where(live[None, :], tl.dot(q, rows.T) * 0.3, -1e30)
        higher = tl.maximum(top, tl.max(scores, 1))
        decay, weights = tl.exp(top - higher), tl.exp(scores - higher[:, None])
        top, total = higher, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), rows, acc * decay[:, None])
    if EXTRA == "a sum across waves":
        total += tl.sum(tl.load(Table + tl.arange(0, 1024)).to(tl.float32), 0)
    if EXTRA == "a scaled bias":
        acc += (tl.load(Table + d).to(tl.float32) * length)[None, :]
    if EXTRA == "atomics":
        tl.atomic_add(Out + (h % 2)[:, None] * 64 + d[None, :], acc)
    if EXTRA == "any order":
        acc = tl.reshape(acc, [64, 16], can_reorder=True).reshape(16, 64)
    tl.store(Out + h[:, None] * 64 + d[None, :], acc / total[:, None])


def tensors():
    generator = torch.Generator().manual_seed(0)
    q, table = (torch.randn(rows, 64, generator=generator).half() for rows in (16, 100))
    return q, table, torch.randperm(100, generator=generator).int(), torch.zeros(16, 64)


def launch(kernel, workgroups, extra="", **options):
    given = tensors()
    return given[-1], kernel[(workgroups,)](*given, 70, extra, **options)


@pytest.mark.parametrize("order", [1, pytest.param(-1, marks=pytest.mark.slow)])
def test_only_a_crowded_chip_leaves_simds_to_other_workgroups_and_all_get_stocks_bits(gpu, order):
    kernel, most = triton.jit(decode), 3 * compute_units()
    stock, _ = launch(kernel, 1, gather_mode="off")
    for workgroups, waves in [(most + 1, 1), (most, 4)][::order]:
        out, compiled = launch(kernel, workgroups, gather_mode="auto")
        assert torch.equal(out, stock) and gpu.sim.launches[-1].num_warps == waves
        assert tag.explain(compiled)[0].reason.endswith("by 1 of the launch's 4 waves") == (waves == 1)


@pytest.mark.archs("gfx942")
def test_no_two_waves_of_a_simd_repeat_a_dot(gpu):
    (stock, _), (out, compiled) = (launch(triton.jit(decode), 1, gather_mode=x, num_warps=8) for x in ("off", "auto"))
    assert torch.equal(out, stock) and [each.num_warps for each in gpu.sim.launches] == [8, 4]
    assert_moved(gpu, compiled, "Table", "register")


@pytest.mark.archs("gfx1250")
def test_a_crowded_gemm_reads_its_operands_with_four_waves(gpu):
    for chip in "full", "crowded":
        WORKLOADS["moe"].run(gather_mode="auto", gather_recipe=str(Recipe(chip=chip)), num_warps=8).check()
    full, crowded = gpu.sim.launches
    assert (full.num_warps, crowded.num_warps) == (8, 4)
    assert 3 * crowded.by_opcode["ds_load_b128"] == 2 * full.by_opcode["ds_load_b128"]


@pytest.mark.archs("gfx950")
@pytest.mark.parametrize("extra", ["a sum across waves", "a scaled bias", *slow("atomics", "any order")])
def test_a_kernel_whose_result_could_change_keeps_its_waves(gpu, extra):
    _, compiled = launch(triton.jit(decode), 1, extra, gather_mode="auto", gather_recipe=str(Recipe(waves=1)))
    assert_moved(gpu, compiled, "Table", but_for=2048)
    assert gpu.sim.launches[-1].num_warps == 4


@pytest.mark.archs("gfx950")
def test_later_stages_that_run_again_know_of_the_fewer_waves(gpu, monkeypatch):
    def hook(*arguments):
        return None if arguments else ("", "inspected")

    stock, _ = launch(triton.jit(decode), 1, gather_mode="off")
    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", hook)
    out, _ = launch(triton.jit(decode), 1, gather_mode="auto", gather_recipe=str(Recipe(waves=2)))
    assert torch.equal(out, stock) and gpu.sim.launches[-1].num_warps == 2
