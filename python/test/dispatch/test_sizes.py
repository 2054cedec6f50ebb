"""A launch's size picks its binary, and a server can have them all compiled beforehand."""

import logging

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_moved, on, row_numbers

import triton_amd_gather as tag
from triton_amd_gather.compat.mode_names import LAZY_VARIABLE, SKIP_VARIABLE
from triton_amd_gather.compat.triton.jit_launch import compute_units
from triton_amd_gather.compat.triton.offline import compile_for

pytestmark = pytest.mark.archs("gfx950")


def tiles(Table, Index, W, Out, n, working, stride):
    r, d = tl.arange(0, 64), tl.arange(0, 128)
    if tl.program_id(0) >= working:
        return
    rows, total = tl.load(Index + r), tl.zeros((64, 64), tl.float32)
    for start in range(0, n, 128):
        x = tl.load(Table + rows[:, None] * stride + start + d[None, :])
        total = tl.dot(x, tl.load(W + (start + d)[:, None] * 64 + r[None, :]), total)
    tl.store(Out + r[:, None] * 64 + r[None, :], total)


def arguments(gpu, n=512, stride=520):
    generator = torch.Generator().manual_seed(0)
    table, w = torch.randn(70, 512, generator=generator).half(), torch.randn(512, 64, generator=generator).half()
    table = torch.nn.functional.pad(table, (0, stride - 512))
    return *on(gpu, table, row_numbers(64, 0, 70), w, torch.empty(64, 64)), n, 1, stride


@pytest.fixture
def compiles(monkeypatch):
    """Every compilation, from a cache too, and every call of the JIT's hook."""
    seen = {"compiled": 0, "announced": 0}

    def count(name):
        return lambda **_: seen.update({name: seen[name] + 1})

    monkeypatch.setattr(triton.knobs.compilation, "listener", count("compiled"))
    monkeypatch.setattr(triton.knobs.runtime, "jit_post_compile_hook", count("announced"))
    return seen


@pytest.mark.parametrize("order", [1, -1])
def test_an_idle_chip_gets_a_deeper_ring_than_a_full_one_and_the_same_bits(gpu, compiles, order):
    kernel, results, sizes = triton.jit(tiles), [], {}
    for number, workgroups in enumerate((compute_units(), compute_units() + 1)[::order], 1):
        given = arguments(gpu)
        compiled = kernel[lambda _, count=workgroups: (count,)](*given, gather_mode="auto")
        assert compiles == {"compiled": number, "announced": number}
        results.append(given[3])
        sizes[workgroups] = compiled.dispatch.ran[0].metadata.shared
        if workgroups == compute_units():
            assert_moved(gpu, compiled, "Table")
            assert "2 tiles ahead in a ring of 3" in tag.explain(compiled)[0].reason
    assert torch.equal(*results)
    assert sizes[compute_units()] > 80 * 1024 >= sizes[compute_units() + 1]


@pytest.mark.parametrize("by_launch", [False, True])
@pytest.mark.parametrize("mode", ["auto", pytest.param("fast", marks=pytest.mark.slow)])
def test_nothing_is_compiled_after_a_warm_up_or_the_first_launch(gpu, compiles, monkeypatch, mode, by_launch):
    monkeypatch.delenv(LAZY_VARIABLE)
    kernel = triton.jit(tiles)
    kernel.run(*arguments(gpu), grid=(1,), warmup=not by_launch, gather_mode=mode)
    warm, ran = dict(compiles), set()
    assert warm["compiled"] == warm["announced"]
    for workgroups in 1, 1000:
        for n, stride in (512, 520), (128, 520), (512, 515):
            ran.add(kernel[(workgroups,)](*arguments(gpu, n, stride), gather_mode=mode).dispatch.ran[0])
    assert compiles == warm and len(ran) >= 4


def test_only_the_winner_of_an_autotuner_gets_all_its_binaries(gpu, monkeypatch):
    monkeypatch.delenv(LAZY_VARIABLE)
    kernel, times = triton.jit(tiles), iter((1.0, 2.0))
    configs = [triton.Config({"gather_mode": "auto"}, num_stages=stages) for stages in (2, 3)]
    tuned = triton.autotune(configs, key=[], do_bench=lambda run, quantiles: (run(), [next(times)] * 3)[1])(kernel)
    winner = tuned[(1,)](*arguments(gpu))
    [loser] = (each for cache, *_ in kernel.device_caches.values() for each in cache.values() if each is not winner)
    assert len(loser.dispatch.binaries) == 1 and len(winner.dispatch.binaries) >= 4


def test_each_changed_kernel_is_logged_from_a_cache_too(gpu, caplog):
    with caplog.at_level(logging.INFO, "triton_amd_gather"):
        for mode in "auto", "off", "auto":
            triton.jit(tiles)[(1,)](*arguments(gpu), gather_mode=mode)
    assert [record.getMessage().startswith("tiles on gfx950: 16-byte async") for record in caplog.records] == [True] * 2


@pytest.mark.parametrize("patterns, is_skipped", [("other, ti*s", True), ("tile,other*", False)])
def test_a_kernel_can_be_skipped_by_its_name(gpu, monkeypatch, patterns, is_skipped):
    stock = compile_for(triton.jit(tiles), gpu.arch, *arguments(gpu), gather_mode="off")
    monkeypatch.setenv(SKIP_VARIABLE, patterns)
    compiled = triton.jit(tiles)[(1,)](*arguments(gpu), gather_mode="auto")
    assert (compiled.asm["amdgcn"] == stock.asm["amdgcn"]) == is_skipped
