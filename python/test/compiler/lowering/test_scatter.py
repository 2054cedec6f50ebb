"""Plain pointer row stores, descriptor scatters and view scatters: by TDM on gfx1250, and by stores elsewhere."""

import contextvars

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_declined, assert_equal, assert_moved, on, row_numbers, sampled, whole_numbers
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS, PITCH, COLUMNS, COUNT = 120, 112, 80, 83


@triton.jit
def pointer_store(T, i, x, k, s, columns):
    c = k + tl.arange(0, 32)
    tl.store(T + i[:, None] * s + c[None, :], x, mask=(i >= 0)[:, None] & (c < columns)[None, :])


@triton.jit
def transposed_store(T, i, x, k, s, columns):
    c = k + tl.arange(0, 32)
    tl.store(T + i[None, :].to(tl.int64) * s + c[:, None], x.T, mask=(i[None, :] >= 0) & (c[:, None] < columns))


@triton.jit
def paged_store(T, i, x, k, s, columns):
    c, offsets = k + tl.arange(0, 32), i // 8 * (8 * s) + i % 8 * s
    tl.store(T + offsets[:, None] + c[None, :], x, mask=(i >= 0)[:, None] & (c < columns)[None, :])


@triton.jit
def descriptor_scatter(T, i, x, k, s, columns):
    tl.make_tensor_descriptor(T, [120, columns], [s, 1], [1, 32]).scatter(x, i, k)


@triton.jit
def view_scatter(T, i, x, k, s, columns):
    tl.scatter(tl.row_view(T, (120, columns), s, k, 32), i, x, 0)


STORES = {
    "`tl.store` to indexed rows": pointer_store,
    "`tl.store` of a transposed tile": transposed_store,
    "`tl.store` into pages": paged_store,
    "`desc.scatter`, with unsorted rows out of range": descriptor_scatter,
    "`tl.scatter` on a `tl.row_view`": view_scatter,
}


@triton.jit
def scatter_kernel(T, Idx, X, n, s, columns, STORE: tl.constexpr):
    r = tl.program_id(0) * 32 + tl.arange(0, 32)
    i = tl.load(Idx + r, mask=r < n, other=-1)
    for k in range(0, columns, 32):
        STORE(T, i, tl.load(X + r[:, None] * 96 + k + tl.arange(0, 32)[None, :]), k, s, columns)


def scatter(gpu, store, table, index, rows):
    context = contextvars.copy_context()
    context.run(triton.set_allocator, lambda size, *_: torch.empty(size, dtype=torch.uint8, device=gpu.device))
    arguments = (table, *on(gpu, index, rows), len(index), PITCH, COLUMNS, store)
    return context.run(scatter_kernel[(3,)], *arguments, gather_mode="force")


@sampled("title", STORES)
def test_only_the_listed_rows_and_columns_are_written(gpu, title):
    expected, rows = whole_numbers(ROWS, PITCH) + 10, whole_numbers(96, 96)
    index = torch.randperm(ROWS, generator=torch.Generator().manual_seed(0))[:COUNT].int()
    index[1::4] = index[40:56] = -1
    table = expected.to(gpu.device, copy=True)
    expected[index[index >= 0], :COLUMNS] = rows[:COUNT][index >= 0, :COLUMNS]
    compiled = scatter(gpu, STORES[title], table, index, rows)
    assert_equal(table, expected)
    if gpu.arch == "gfx1250":
        assert_moved(gpu, compiled, "T", kind="scatter")
    else:
        assert_declined(compiled, "no DMA out of LDS")


@pytest.mark.archs("gfx1250")
def test_each_element_of_a_duplicate_row_comes_from_one_of_the_duplicates(gpu):
    table, index = torch.zeros(ROWS, PITCH, dtype=torch.float16, device=gpu.device), row_numbers(COUNT, 0, 5)
    rows = torch.arange(1, 97).half()[:, None].repeat(1, 96)
    assert_moved(gpu, scatter(gpu, pointer_store, table, index, rows), "T", kind="scatter")
    winners = table[:5, :COLUMNS].cpu().long() - 1
    assert torch.equal(index[winners], torch.arange(5).int()[:, None].expand(5, COLUMNS))
    assert table.count_nonzero() == 5 * COLUMNS


@triton.jit
def view_add(T, i, x, k, s, columns):
    tl.scatter(tl.row_view(T, (120, columns), s, k, 32), i, x, 0, combine="add")


def test_duplicates_accumulate_under_force_too(gpu):
    table, rows = torch.zeros(ROWS, PITCH, device=gpu.device), whole_numbers(96, 96, dtype=torch.float32)
    assert_declined(scatter(gpu, view_add, table, torch.full((COUNT,), 7), rows), "cannot accumulate")
    assert_equal(table[7, :COLUMNS], rows[:COUNT, :COLUMNS].sum(0))


@triton.jit
def scatter_then_read(T, Idx, X, Out):
    r, c = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    tl.store(T + tl.load(Idx + r) * 32 + c, tl.load(X + r * 32 + c))
    tl.debug_barrier()
    tl.store(Out + r * 32 + c, tl.load(T + r * 32 + c))


@pytest.mark.archs("gfx1250")
def test_a_later_load_sees_the_scattered_rows(gpu):
    rows, index = whole_numbers(32, 32), torch.randperm(32, generator=torch.Generator().manual_seed(0))
    table, out = on(gpu, torch.zeros_like(rows), torch.zeros_like(rows))
    compiled = scatter_then_read[(1,)](table, *on(gpu, index, rows), out, gather_mode="force")
    assert_equal(out[index], rows)
    assert_moved(gpu, compiled, "T", kind="scatter")


@triton.jit
def move_by_descriptors(source, target, From, To, columns):
    origins, places = tl.load(From + tl.arange(0, 32)), tl.load(To + tl.arange(0, 32))
    for k in range(0, columns, 32):
        target.scatter(source.gather(origins, k), places, k)


@pytest.mark.archs("gfx1250", "gfx942")
@pytest.mark.parametrize("mode", ["auto", "force"])
def test_host_descriptors_with_unsorted_rows_out_of_range(gpu, mode):
    source, expected = whole_numbers(40, PITCH), whole_numbers(40, PITCH, seed=1) + 10
    origins, places = row_numbers(32, -5, 45), torch.randperm(50, generator=torch.Generator().manual_seed(0))[:32] - 5
    tables = on(gpu, source, expected.clone())
    read, kept = (origins >= 0) & (origins < 40), (places >= 0) & (places < 40)
    expected[places[kept], :COLUMNS] = (source[origins * read] * read[:, None])[kept, :COLUMNS]
    descriptors = [TensorDescriptor(table, [40, COLUMNS], [PITCH, 1], [1, 32]) for table in tables]
    compiled = move_by_descriptors[(1,)](*descriptors, *on(gpu, origins, places.int()), COLUMNS, gather_mode=mode)
    assert_equal(tables[1], expected)
    if mode == "force":
        assert_moved(gpu, compiled, tables[0])
