"""Under `auto`, loops in the forms that serving kernels have: packed operands, pages, and rows that are only copied."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_equal, assert_moved, on, row_numbers, whole_numbers

import triton_amd_gather as tag

pytestmark = pytest.mark.archs("gfx1250")


@triton.jit
def int4_gemm(X, Rows, W, Scale, Y, K):
    r = tl.arange(0, 64)
    rows, total = tl.load(Rows + r), tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        k = start + r
        pair = tl.load(W + r[None, :] * (K // 2) + k[:, None] // 2)
        scale = tl.load(Scale + r[None, :] * (K // 32) + k[:, None] // 32)
        level = (pair >> (k[:, None] % 2 * 4)) & 15
        total = tl.dot(tl.load(X + rows[:, None] * K + k[None, :]), (level - 8.0).to(tl.float16) * scale, total)
    tl.store(Y + r[:, None] * 64 + r[None, :], total)


def test_packed_weights_and_their_scales_do_not_keep_the_rows_from_dma(gpu):
    x, rows, scale = whole_numbers(99, 256), row_numbers(64, 0, 99), whole_numbers(64, 8)
    w, y = row_numbers(64 * 128, 0, 256, torch.uint8).view(64, 128), torch.empty(64, 64, device=gpu.device)
    compiled = int4_gemm[(1,)](*on(gpu, x, rows, w, scale), y, 256, gather_mode="auto")
    weights = (torch.stack([w & 15, w >> 4], -1).flatten(1).double() - 8) * scale.repeat_interleave(32, 1)
    assert_equal(y, x[rows].double() @ weights.T)
    assert_moved(gpu, compiled, "X")


@triton.jit
def split_attention(Q, Cache, Table, Out, tiles, row_stride, column_stride: tl.int64):
    h, t, d = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 64)
    q, total = tl.load(Q + h[:, None] * 64 + d[None, :]), tl.zeros((16, 64), tl.float32)
    share = tl.cdiv(tiles, tl.num_programs(0))
    first = tl.program_id(0) * share
    for i in range(first, tl.minimum(first + share, tiles)):
        position = i * 64 + t
        slots = tl.load(Table + position // 64).to(tl.int64) * 64 + position % 64
        rows = tl.load(Cache + slots[:, None] * row_stride + d[None, :] * column_stride)
        total = tl.dot(tl.dot(q, tl.trans(rows)).to(tl.float16), rows, total)
    tl.store(Out + (tl.program_id(0) * 16 + h[:, None]) * 64 + d[None, :], total)


@pytest.mark.parametrize("step", [1, 2])
def test_a_split_reads_whole_pages_where_an_annotated_stride_is_1(gpu, step):
    q, cache, table = whole_numbers(16, 64), whole_numbers(9 * 64, 128), row_numbers(7, 0, 9)
    out = torch.empty(2, 16, 64, device=gpu.device)
    compiled = split_attention[(2,)](*on(gpu, q, cache, table), out, 7, 128, step, gather_mode="auto")
    rows = cache.view(9, 64, 128)[table].flatten(0, 1)[:, ::step][:, :64].double()
    assert_equal(out.sum(0), q.double() @ rows.T @ rows)
    (site,) = tag.explain(compiled)
    if step == 1:
        assert_moved(gpu, compiled, "Cache")
    assert ("evenly spaced rows" if step == 1 else "contiguous") in site.reason


@triton.jit
def copy_rows(Table, Index, Out, width, STEP: tl.constexpr):
    r, c = tl.arange(0, 16), tl.arange(0, STEP)
    rows = tl.load(Index + r).to(tl.int64)
    for k in range(0, width, STEP):
        tile = tl.load(Table + rows[:, None] * width + k + c[None, :])
        tl.store(Out + r[:, None].to(tl.int64) * width + k + c[None, :], tile)


@pytest.mark.simulator_only
def test_wide_rows_are_copied_without_registers(gpu):
    table, index = whole_numbers(20, 8192), torch.arange(16, dtype=torch.int32) * 7 % 20
    for mode in ("off", "auto"):
        out = torch.zeros(16, 8192, dtype=table.dtype)
        compiled = copy_rows[(1,)](table, index, out, 8192, 2048, gather_mode=mode)
        assert_equal(out, table[index])
    assert_moved(gpu, compiled, "Table")
    stock, ours = gpu.sim.launches
    assert {way for way, size in ours.traffic("Out").written.items() if size} == {"tdm"}
    speedup = ours.model().speedup_over(stock.model())
    assert speedup.low > 0.97 and speedup.high > 1.2


@triton.jit
def scale_rows(Table, Index, Weight, Out, width):
    r, c = tl.arange(0, 64), tl.arange(0, 128)
    rows, weights = tl.load(Index + r), tl.load(Weight + r)
    for k in range(0, width, 128):
        tile = tl.load(Table + rows[:, None] * width + k + c[None, :])
        tl.store(Out + r[:, None] * width + k + c[None, :], tile * weights[:, None])


def test_rows_that_are_scaled_and_stored_are_prefetched_with_no_dot(gpu):
    table, index, weights = whole_numbers(99, 512), row_numbers(64, 0, 99), whole_numbers(64)
    out = torch.empty(64, 512, dtype=table.dtype, device=gpu.device)
    compiled = scale_rows[(1,)](*on(gpu, table, index, weights), out, 512, gather_mode="auto")
    assert_equal(out, table[index] * weights[:, None])
    assert_moved(gpu, compiled, "Table")
    assert "ahead in a ring" in tag.explain(compiled)[0].reason
