"""Ways in which gathers and async copies have failed elsewhere. Each docstring names the public report."""

import pytest
import torch
import triton
import triton.language as tl
from support.kernels import check_gemm, check_list
from support.lowered import (
    ARCHS,
    EXCHANGE_CONFLICTS,
    assert_declined,
    assert_equal,
    assert_moved,
    assert_overlapped,
    on,
    over_2_gib,
    row_numbers,
    sampled,
    whole_numbers,
)

import triton_amd_gather as tag
from triton_amd_gather.workloads import WORKLOADS


@triton.jit
def copy_blocks(Source, Target, Idx, s, COLUMNS: tl.constexpr):
    i = tl.load(Idx + tl.arange(0, 8))
    for start in range(0, COLUMNS, 16):
        rows = tl.gather(tl.row_view(Source, (8, COLUMNS), s, start, 16), i, 0)
        tl.scatter(tl.row_view(Target, (8, COLUMNS), s, start, 16), i, rows + 1, 0)


def test_last_column_block_is_partial(gpu):
    """triton-lang/triton#9371"""
    source, target = on(gpu, whole_numbers(10, 32), torch.full((10, 32), 77.0, dtype=torch.float16))
    expected = target.cpu().clone()
    expected[1:9, :24] = source[1:9, :24].cpu() + 1
    index = torch.tensor([5, 2, 7, 0, 1, 6, 3, 4], device=gpu.device)
    compiled = copy_blocks[(1,)](source[1:], target[1:], index, 32, 24, gather_mode="force")
    assert_equal(target, expected)
    assert_moved(gpu, compiled, "Source")
    if gpu.arch == "gfx1250":
        assert_moved(gpu, compiled, "Target", kind="scatter")
    if gpu.sim:
        assert gpu.sim.launches[-1].traffic("Source").read_ranges.tolist() == [[64 * r, 64 * r + 48] for r in range(8)]


@pytest.mark.archs("gfx1250")
@pytest.mark.parametrize("warps", [1, 4, 8])
@pytest.mark.parametrize("index_type", [torch.int16, torch.int32], ids=str)
def test_wait_count_matches_the_tdm_instructions(gpu, index_type, warps):
    """triton-lang/triton#10115"""
    table, index = whole_numbers(100, 192).to(gpu.device), row_numbers(64, 0, 100, index_type)
    assert_moved(gpu, check_gemm(gpu, table, index, num_warps=warps, num_stages=3), "T")
    assert_overlapped(gpu)


@pytest.mark.simulator_only
@sampled("stages", [2, 3, 4])
def test_no_buffer_is_refilled_while_another_wave_reads_it(gpu, stages):
    """triton-lang/triton#9720, ROCm/aiter#4537"""
    for order in "skewed", "reverse":
        with tag.simulate(gpu.arch, wave_order=order) as sim:
            compiled = check_gemm(gpu, whole_numbers(100, 288), row_numbers(64, 0, 100), num_stages=stages)
            assert_moved(gpu._replace(sim=sim), compiled, "T")
        assert f"ring of {stages}" in tag.explain(compiled)[0].reason


@sampled("stages", [2, 3, 4])
def test_every_trip_count(gpu, stages):
    """llvm/llvm-project#186878"""
    table = whole_numbers(100, 256).to(gpu.device)
    for trips in range(stages + 3):
        compiled = check_gemm(gpu, table[:, : 32 * trips], row_numbers(64, 0, 100), num_stages=stages)
        assert f"ring of {stages}" in tag.explain(compiled)[0].reason
        compiled = check_list(gpu, table[:, :64], row_numbers(16 * trips, 0, 100), num_stages=stages)
    assert_moved(gpu, compiled, "T")


@sampled("other", [1.0, -torch.inf, torch.nan])
def test_a_masked_row_reads_as_other(gpu, other):
    """triton-lang/triton#10870"""
    index = row_numbers(48, 0, 100)
    index[21] = -1
    assert_moved(gpu, check_list(gpu, whole_numbers(100, 64).to(gpu.device), index, other=other), "T")


@pytest.mark.parametrize("size", ["under 2 GiB", "over 2 GiB"])
def test_masked_lanes_keep_nothing_stale(gpu, size):
    """facebookexperimental/triton#2902, triton-lang/triton#11256. The simulator's LDS starts as NaN."""
    table, index = whole_numbers(100, 64), row_numbers(96, 0, 100)
    index[1:32:2] = index[32:48] = index[48:56] = index[72:88] = -1
    table = table.to(gpu.device) if size == "under 2 GiB" else over_2_gib(table, gpu.device)
    assert_moved(gpu, check_list(gpu, table, index), "T")


@pytest.mark.simulator_only
def test_a_table_straddles_a_4_gib_line(gpu):
    """ROCm/FlyDSL#484. The line runs through the middle of row 2, so advancing along it carries too."""
    with tag.simulate(gpu.arch, straddle=True) as sim:
        gpu = gpu._replace(sim=sim)
        for index in torch.full((64,), 2, dtype=torch.int32), row_numbers(64, 0, 5):
            assert_moved(gpu, check_gemm(gpu, whole_numbers(5, 256), index), "T")


def test_row_times_stride_does_not_wrap(gpu):
    """ROCm/aiter#4474, vllm-project/vllm#52109"""
    table = torch.empty(4097, 2**19, dtype=torch.float16, device=gpu.device)[:, :64]
    rows = [2047, 2048, 4096, 0]
    table[rows] = whole_numbers(4, 64).to(gpu.device)
    index = torch.tensor(rows, dtype=torch.int32)[row_numbers(32, 0, 4)]
    assert_moved(gpu, check_gemm(gpu, table, index, wide=True), "T")
    assert_moved(gpu, check_list(gpu, table, index, wide=True), "T")


AWKWARD = {  # the table, and the words that say why gfx9, and why gfx1250, has no DMA for it
    "33 columns": (lambda device: whole_numbers(50, 33).to(device), "misaligned", None),
    "offset by one element": (lambda device: whole_numbers(50, 48).to(device)[:, 1:33], "misaligned", None),
    "int8 rows of 2": (lambda device: whole_numbers(50, 2, dtype=torch.int8).to(device), "too narrow", "too narrow"),
    "column stride 2": (lambda device: whole_numbers(50, 64).to(device)[:, ::2], "contiguous", "contiguous"),
}


@sampled("name", AWKWARD)
def test_an_unaligned_or_narrow_copy_compiles(gpu, name):
    """triton-lang/triton#10886, triton-lang/triton#7250"""
    make, *reasons = AWKWARD[name]
    check = check_list if name == "int8 rows of 2" else check_gemm
    compiled = check(gpu, make(gpu.device), row_numbers(32, 0, 50))
    if words := reasons[gpu.arch == "gfx1250"]:
        assert_declined(compiled, words)
    else:
        assert_moved(gpu, compiled, "T")


@pytest.mark.simulator_only
@pytest.mark.parametrize("name", ["moe", "paged_decode_p16", "sparse"])
@pytest.mark.archs("gfx1250", "gfx950")
def test_dma_brings_no_bank_conflicts(gpu, name):
    """iree-org/iree#23765"""
    for mode in "off", "force":
        WORKLOADS[name].run(gather_mode=mode).check()
    stock, ours = gpu.sim.launches
    assert ours.loop.bank_conflicts <= stock.loop.bank_conflicts + EXCHANGE_CONFLICTS


@pytest.mark.parametrize("arch", [pytest.param(a, marks=[pytest.mark.slow] * (a != "gfx942")) for a in ARCHS])
@pytest.mark.parametrize("mode", ["off", "auto", "force"])
def test_a_tile_that_just_fits_in_stock_still_fits(gpu, mode):
    """meta-pytorch/tritonbench#765. Stock holds both operands once, in most of LDS; a ring would hold them twice."""
    rows, block, n = {"gfx1250": (256, 256, 128), "gfx950": (128, 256, 128)}.get(gpu.arch, (128, 128, 128))
    table, index = whole_numbers(50, 2 * block).to(gpu.device), row_numbers(rows, 0, 50)
    stages = 1 if gpu.arch in ("gfx1250", "gfx950") else 2  # There, stock's own pipeline would take two buffers.
    check_gemm(gpu, table, index, block=block, n=n, num_warps=8, num_stages=stages, gather_mode=mode)


@pytest.mark.simulator_only
def test_the_index_load_is_pipelined_too(gpu):
    """triton-lang/triton#4721"""
    run = WORKLOADS["paged_decode_p16"].run(gather_mode="force", num_stages=2)
    run.check()
    assert_moved(gpu, run.kernel, "Kc")
    loop = gpu.sim.launches[-1].loop
    # 64 KiB of LDS hold one buffer, which is refilled between the two dots.
    assert (loop.overlap, loop.dependent_copies) == (1 if gpu.arch in ("gfx1250", "gfx950") else 0.5, 0)


@triton.jit
def long_gather(Source, Idx, Out, ROWS: tl.constexpr):
    places = tl.arange(0, ROWS)[:, None] * 4 + tl.arange(0, 4)[None, :]
    source = tl.load(Source + tl.arange(0, 4)[:, None] * 4 + tl.arange(0, 4)[None, :])
    tl.store(Out + places, tl.gather(source, tl.load(Idx + places), 0))


@pytest.mark.parametrize("arch, mode", [("gfx942", "explicit"), ("gfx1250", "force")])
def test_an_index_far_longer_than_the_source(gpu, mode):
    """triton-lang/triton#5836. Triton 3.9 does not abort, but its own code for 4096 rows takes minutes to compile."""
    rows = 4096 if triton.__version__.startswith("3.8") else 256
    source, index = torch.arange(16.0).view(4, 4), row_numbers(rows * 4, 0, 4).view(rows, 4)
    out = torch.empty(rows, 4, device=gpu.device)
    long_gather[(1,)](*on(gpu, source, index), out, rows, gather_mode=mode)
    assert_equal(out, source.gather(0, index.long()))


@triton.jit
def batched(Q, K, Index, Out, steps):
    b, r = tl.arange(0, 2)[:, None, None], tl.arange(0, 32)
    at = b * 1024 + r[None, :, None] * 32 + r[None, None, :]
    q, acc = tl.load(Q + at), tl.zeros((2, 32, 32), tl.float32)
    for step in range(steps):
        keys = tl.load(K + tl.load(Index + step * 32 + r)[:, None] * 32 + r[None, :])
        acc = tl.dot(q, keys[None, :, :].broadcast_to(2, 32, 32), acc)
    tl.store(Out + at, acc)


@pytest.mark.parametrize("arch, warps", [("gfx1250", 1), ("gfx1250", 4), ("gfx950", 4)])
def test_a_batched_dot_whose_layout_triton_cannot_read_back(gpu, warps):
    q, keys, index = whole_numbers(2, 32, 32), whole_numbers(96, 32), row_numbers(96, 0, 96)
    *given, out = on(gpu, q, keys, index, torch.empty(2, 32, 32))
    assert_moved(gpu, batched[(1,)](*given, out, 3, num_warps=warps, gather_mode="force"), "K")
    assert_equal(out, q.float() @ keys[index.long()].float().view(3, 32, 32).sum(0))
