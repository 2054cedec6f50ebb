"""Gather and scatter on a row view give the right numbers."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from language.cases import assert_same, combine_at, spread, to_numpy, values

import triton_amd_gather as tag
from triton_amd_gather import gather, row_view, scatter
from triton_amd_gather.workloads import WORKLOADS

ROWS, COLUMNS, PITCH, COUNT, WIDTH = 11, 24, 32, 16, 16
INDEX = [3, 0, 10, 11, -1, 7, 3, 100, 5, -128, 9, 1, 3, 127, 2, 8]
MASK = [position % 5 != 2 for position in range(COUNT)]


@triton.jit
def tile_offsets(M: tl.constexpr, W: tl.constexpr):
    return tl.arange(0, M)[:, None] * W + tl.arange(0, W)[None, :]


@triton.jit(do_not_specialize=["start"])
def gather_kernel(Table, Index, Mask, Out, n_rows, n_cols, stride, start, OTHER: tl.constexpr):
    view = tl.row_view(Table, shape=(n_rows, n_cols), stride=stride, start=start, width=16)
    index, mask = tl.load(Index + tl.arange(0, 16)), tl.load(Mask + tl.arange(0, 16))
    tl.store(Out + tile_offsets(16, 16), tl.gather(view, index, 0, mask=mask, other=OTHER))


@triton.jit(do_not_specialize=["start"])
def scatter_kernel(Table, Index, Mask, Src, n_rows, n_cols, stride, start, COMBINE: tl.constexpr):
    view = tl.row_view(Table, shape=(n_rows, n_cols), stride=stride, start=start, width=16)
    index, mask = tl.load(Index + tl.arange(0, 16)), tl.load(Mask + tl.arange(0, 16))
    tl.scatter(view, index, tl.load(Src + tile_offsets(16, 16)), 0, mask=mask, combine=COMBINE)


def touched(index, mask, start):
    """The (tile position, table position) of every element that takes part."""
    rows = [(i, int(row)) for i, row in enumerate(index) if mask[i] and 0 <= int(row) < ROWS]
    pairs = [(i, j, row, start + j) for i, row in rows for j in range(WIDTH) if 0 <= start + j < COLUMNS]
    i, j, row, column = np.array(pairs, int).reshape(-1, 4).T
    return (i, j), (row, column)


def check_gather(device, dtype, index, other=None, starts=(0,)):
    table = values((ROWS, PITCH), dtype)
    for start in starts:
        out = values((COUNT, WIDTH), dtype, seed=1).to(device)
        inputs = (tensor.to(device) for tensor in (table, index, torch.tensor(MASK)))
        gather_kernel[(1,)](*inputs, out, ROWS, COLUMNS, PITCH, start, other)
        expected = np.full((COUNT, WIDTH), other or 0, to_numpy(table).dtype)
        in_tile, in_table = touched(index.numpy(), MASK, start)
        expected[in_tile] = to_numpy(table)[in_table]
        assert_same(out, expected)


def check_scatter(device, table, index, src, combine, mask=MASK, start=0):
    expected = to_numpy(table)
    in_tile, in_table = touched(index, mask, start)
    combine_at(expected, in_table, to_numpy(src)[in_tile], combine)
    table = table.to(device, copy=True)
    inputs = (tensor.to(device) for tensor in (torch.tensor(index, dtype=torch.int32), torch.tensor(mask), src))
    scatter_kernel[(1,)](table, *inputs, ROWS, COLUMNS, PITCH, start, combine)
    assert_same(table, expected)


def test_columns_outside_the_table_read_as_other(gpu):
    check_gather(gpu[1], torch.float16, torch.tensor(INDEX), -1.5, starts=(0, 16, 3, -5, -16, 24, -(2**31), 2**31 - 1))


@spread("index_type", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_any_integer_is_an_index(gpu, index_type):
    index = np.array(INDEX).astype(index_type)
    limits = np.iinfo(index_type)
    # Each of these would become a valid row if it lost its upper bits.
    index[[0, 1, 5]] = limits.max, limits.min or limits.max // 2 + 1, limits.max // 2 + 4
    check_gather(gpu[1], torch.float32, torch.from_numpy(index))


@spread(
    "dtype, other",
    [
        (torch.bool, True),
        (torch.int8, -3),
        (torch.float8_e5m2, 2),
        (torch.bfloat16, float("-inf")),
        (torch.float32, float("nan")),
        (torch.float64, 0.1),
        (torch.int64, 2**40 + 1),
        (torch.int32, 7.0),
    ],
)
def test_element_types_and_fill_values(gpu, dtype, other):
    check_gather(gpu[1], dtype, torch.tensor(INDEX, dtype=torch.int32), other, starts=(16,))


@spread("dtype", [torch.float16, torch.uint8, torch.bool, torch.float64])
def test_scatter_writes_only_inside_the_table(gpu, dtype):
    distinct = [3, 0, 10, 11, -1, 7, 4, 100, 5, -128, 9, 1, 6, 127, 2, 8]
    for start in (0, 16, -5):
        check_scatter(gpu[1], values((ROWS, PITCH), dtype), distinct, values((16, 16), dtype, 1), None, start=start)


@spread(
    "dtype, combine",
    [
        *((dtype, "add") for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int32)),
        *((dtype, "add") for dtype in (torch.int8, torch.bool)),
        *((dtype, "max") for dtype in (torch.float16, torch.float32, torch.uint32, torch.uint8)),
        *((dtype, "min") for dtype in (torch.bfloat16, torch.float32, torch.float64, torch.int64, torch.int16)),
    ],
)
def test_combine_accumulates_duplicates(gpu, dtype, combine):
    table, src = values((ROWS, PITCH), dtype), values((COUNT, WIDTH), dtype, 1)
    if dtype.is_floating_point and combine != "add":
        special = torch.tensor([float("nan"), -float("nan"), float("inf"), -float("inf")], dtype=dtype)
        table[3, 11:15], src[0, 4:8] = special, special
    check_scatter(gpu[1], table, INDEX, src, combine, start=11)
    check_scatter(gpu[1], table, [3] * COUNT, src, combine, mask=[True] * COUNT)
    check_scatter(gpu[1], table, INDEX, src, combine, mask=[False] * COUNT)


@triton.jit
def tile_operands_kernel(Table, Index, Out, n_rows):
    index, rows, columns = tl.load(Index + tl.arange(0, 16)), tl.arange(0, 16), tl.arange(0, 16)
    view = row_view(Table, (n_rows, 24), 32, 0, 16)
    by_row = gather(view, index, 0, mask=(rows < 8)[:, None], other=rows[:, None])
    by_column = tag.gather(view, index, 0, mask=n_rows < 0, other=columns * 0.5)
    tl.store(Out + tile_offsets(16, 16), by_row + by_column)
    scatter(tag.row_view(Table, (n_rows, 24), 32, 16, 16), index, 9, 0)


@pytest.mark.archs("gfx950")
def test_operands_broadcast_and_the_imported_names_work(gpu):
    table = values((ROWS, PITCH), torch.float32)
    expected = np.arange(16.0)[:, None] + np.zeros((16, 16))
    in_tile, in_table = touched(INDEX, [i < 8 for i in range(16)], 0)
    expected[in_tile] = to_numpy(table)[in_table]
    written = to_numpy(table)
    written[touched(INDEX, [True] * 16, 16)[1]] = 9

    table, out = table.to(gpu[1]), torch.empty(16, 16, device=gpu[1])
    tile_operands_kernel[(1,)](table, torch.tensor(INDEX, device=gpu[1]), out, ROWS)
    assert_same(out, expected + np.arange(16) * 0.5)
    assert_same(table, written)


@triton.jit
def window(Table, n_rows, start):
    return tl.row_view(Table, shape=(n_rows, 24), stride=32, start=start, width=8)


@triton.jit
def read(view, index):
    return tl.gather(view, index, 0)


@triton.jit
def travelling_view_kernel(Table, Index, Out, n_rows, steps):
    index = tl.load(Index + tl.arange(0, 16))
    view = tl.row_view(Table, shape=(n_rows, 24), stride=32, start=0, width=8)  # Its columns need no mask, at first.
    total = tl.zeros((16, view.width), view.dtype)
    for step in range(steps):
        total += tl.gather(view, index, 0)
        if step % 2 == 0:
            view = window(Table, n_rows, step * 5 + 10)
        else:
            view = tl.row_view(Table, shape=(n_rows, 24), stride=32, start=-4, width=8)
    tl.store(Out + tile_offsets(16, 8), total + read(view, index))


def test_views_travel_through_calls_branches_and_loops(gpu):
    table, out = values((ROWS, PITCH), torch.float32), torch.empty(16, 8, device=gpu[1])
    travelling_view_kernel[(1,)](table.to(gpu[1]), torch.tensor(INDEX, device=gpu[1]), out, ROWS, 4)
    expected = np.zeros((16, 16))
    for start in (0, 10, -4, 20, -4):
        in_tile, in_table = touched(INDEX, [True] * 16, start)
        expected[in_tile] += to_numpy(table)[in_table]
    assert_same(out, expected[:, :8])


@triton.jit
def strided_kernel(Table, Index, Out, first, n_rows, stride):
    view = tl.row_view(Table + first, shape=(n_rows, 16), stride=stride, width=16)
    tl.store(Out + tile_offsets(4, 16), tl.gather(view, tl.load(Index + tl.arange(0, 4)), 0))


@spread("first, stride", [(64, -16), (32, 0)])
def test_stride_may_be_negative_or_zero(gpu, first, stride):
    table, index, out = torch.arange(80.0), np.array([4, 0, 1, 3]), torch.empty(4, 16, device=gpu[1])
    strided_kernel[(1,)](table.to(gpu[1]), torch.tensor(index, device=gpu[1]), out, first, 5, stride)
    assert_same(out, first + index[:, None] * stride + np.arange(16.0))


@pytest.mark.archs("gfx942", "gfx1250")
def test_addresses_do_not_wrap_at_32_bits(gpu):
    stride, index = 2**20, [2047, 2048, 4096, 0]
    table = torch.empty(4097, stride, dtype=torch.int8, device=gpu[1])
    rows = values((4, 16), torch.int8)
    table[index, :16] = rows.to(gpu[1])
    out = torch.empty_like(rows, device=gpu[1])
    strided_kernel[(1,)](table, torch.tensor(index, dtype=torch.int32, device=gpu[1]), out, 0, 4097, stride)
    assert_same(out, to_numpy(rows))


@pytest.mark.archs("gfx942")
def test_moe_gemm(gpu):
    WORKLOADS["moe_explicit"].run(gpu[1], gather_mode="off").check()
