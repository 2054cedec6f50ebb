"""Kernels on which a plausible shortcut of the analysis gives a wrong result: wrapping, loose hints and odd orders."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_equal, assert_moved, on, row_numbers, sampled, whole_numbers


@triton.jit
def store_tile(Out, tile):
    rows, columns = tl.arange(0, tile.shape[0]), tl.arange(0, tile.shape[1])
    tl.store(Out + rows[:, None] * tile.shape[1] + columns[None, :], tile)


# Indices that are themselves gathered, out of range, or overwritten ---------------------------------------------------


@triton.jit
def rows_of_pages(T, Lists, Pages, Out):
    pages = tl.load(Pages + tl.arange(0, 4))
    i = tl.reshape(tl.load(Lists + pages[:, None] * 16 + tl.arange(0, 16)[None, :]), (64,))
    store_tile(Out, tl.load(T + i[:, None] * 64 + tl.arange(0, 64)[None, :]))


def test_a_gather_that_only_another_gather_reads(gpu):
    table, lists, pages = whole_numbers(50, 64), row_numbers(160, 0, 50), row_numbers(4, 0, 10)
    out = torch.empty(64, 64, dtype=torch.float16, device=gpu.device)
    compiled = rows_of_pages[(1,)](*on(gpu, table, lists, pages), out, gather_mode="force")
    assert_equal(out, table[lists.view(10, 16)[pages].flatten()])
    assert_moved(gpu, compiled, "T")


@triton.jit
def pick_rows_or_none(T, Idx, Out):
    rm, rd = tl.arange(0, 32), tl.arange(0, 64)
    index = tl.broadcast_to(tl.load(Idx + rm)[:, None], (32, 64))
    rows = tl.gather(tl.load(T + rm[:, None] * 64 + rd[None, :]), index, 0)
    store_tile(Out, tl.where(index >= 0, rows, 0))


def test_a_discarded_index_outside_the_tile_stays_inside_the_table(gpu):
    table, index = whole_numbers(32, 64), row_numbers(32, 0, 32)
    index[::3] = -1
    out = torch.empty_like(table, device=gpu.device)
    compiled = pick_rows_or_none[(1,)](*on(gpu, table, index), out, gather_mode="force")
    assert_equal(out, table[index] * (index >= 0)[:, None])
    assert_moved(gpu, compiled, "T")


@triton.jit
def scatter_over_the_indices(T, Idx, Src):
    rm, rd = tl.arange(0, 32), tl.arange(0, 32)
    i, tile = tl.load(Idx + rm), tl.load(Src + rm[:, None] * 32 + rd[None, :])
    tl.debug_barrier()
    tl.store(T + i[:, None] * 32 + rd[None, :], tile)


@pytest.mark.archs("gfx1250")
@pytest.mark.parametrize("first", [0, 31])
def test_a_scatter_may_overwrite_its_own_indices(gpu, first):
    """Row 0 holds the list. The first or the last wave writes it."""
    table, source = torch.zeros(32, 32, dtype=torch.int32), row_numbers(1024, 0, 32).view(32, 32)
    table[0] = torch.arange(32).roll(first)
    expected, table = source.roll(-first, 0), table.to(gpu.device)
    compiled = scatter_over_the_indices[(1,)](table, table, source.to(gpu.device), gather_mode="force")
    assert_equal(table, expected)
    assert_moved(gpu, compiled, "T", kind="scatter")


# Hints and known zeros ------------------------------------------------------------------------------------------------


@triton.jit
def sum_of_a_window(T, Pages, Out, start, n):
    acc = tl.zeros((64, 64), tl.float32)
    for j in range(0, n, 64):
        t = tl.multiple_of(start + j, 64) + tl.arange(0, 64)
        rows = tl.load(Pages + (t >> 6)) * 64 + (t & 63)
        acc += tl.load(T + rows[:, None] * 64 + tl.arange(0, 64)[None, :])
    store_tile(Out, acc)


@sampled("start", [64, 32, 3])
def test_a_loose_hint_moves_no_row(gpu, start):
    """Stock uses a hint only to choose vector widths, so a false one about rows is harmless there."""
    table, pages, out = whole_numbers(320, 64), row_numbers(4, 0, 5), torch.empty(64, 64, device=gpu.device)
    compiled = sum_of_a_window[(1,)](*on(gpu, table, pages), out, start, 128, gather_mode="force")
    assert_equal(out, table.view(5, 64, 64)[pages].flatten(0, 1)[start : start + 128].view(2, 64, 64).sum(0))
    assert_moved(gpu, compiled, "T")


@triton.jit
def sum_after_a_search(T, Pages, Out, n, PITCH: tl.constexpr):
    run = tl.arange(0, 64)
    while tl.max(run) < 64:
        run += 64
    acc = tl.zeros((64, 64), tl.float32)
    for j in range(0, n, 64):
        t = tl.multiple_of(run + j, 64)
        rows = tl.load(Pages + (t >> 4)) * 16 + (t & 15)
        acc += tl.load(T + rows[:, None] * PITCH + tl.arange(0, 64)[None, :])
    store_tile(Out, acc)


@sampled("pitch", [64, 66])
def test_a_hint_on_a_run_speaks_of_its_first_element_only(gpu, pitch):
    table, pages, out = whole_numbers(160, pitch), row_numbers(12, 0, 10), torch.empty(64, 64, device=gpu.device)
    compiled = sum_after_a_search[(1,)](*on(gpu, table, pages), out, 128, pitch, gather_mode="force")
    assert_equal(out, table.view(10, 16, pitch)[pages[4:], :, :64].reshape(2, 64, 64).sum(0))
    assert_moved(gpu, compiled, "T")


@triton.jit
def rows_after_a_recurrence(T, Pages, Out, n):
    x, z = 0, 0
    while x * x < n:
        y = x + 16
        x, z = y, y * 16 + x
    t = z + tl.arange(0, 64)
    rows = tl.load(Pages + (t >> 6)) * 64 + (t & 63)
    store_tile(Out, tl.load(T + rows[:, None] * 64 + tl.arange(0, 64)[None, :]))


def test_known_zeros_of_values_that_feed_each_other(gpu):
    table, pages = whole_numbers(320, 64), row_numbers(10, 0, 5)
    out = torch.empty(64, 64, dtype=torch.float16, device=gpu.device)
    compiled = rows_after_a_recurrence[(1,)](*on(gpu, table, pages), out, 257, gather_mode="force")
    assert_equal(out, table.view(5, 64, 64)[pages].flatten(0, 1)[528:592])
    assert_moved(gpu, compiled, "T")


# Narrow integers that wrap --------------------------------------------------------------------------------------------


@triton.jit
def rows_at_short_offsets(T, Idx, Out, first, K):
    offsets = tl.load(Idx + tl.arange(0, 64)) * tl.full((), 128, tl.int16)
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, K, 64):
        acc += tl.load(T + first + offsets[:, None] + (k + tl.arange(0, 64))[None, :])
    store_tile(Out, acc)


def test_a_16_bit_product_wraps_before_it_is_an_offset(gpu):
    table, index, out = whole_numbers(512, 128), row_numbers(64, 0, 512), torch.empty(64, 64, device=gpu.device)
    compiled = rows_at_short_offsets[(1,)](*on(gpu, table, index.short()), out, 256 * 128, 128, gather_mode="force")
    assert_equal(out, table[(index + 256) % 512].view(64, 2, 64).sum(1))
    assert_moved(gpu, compiled, "T")


@triton.jit
def rows_at_a_wrapping_pitch(T, Starts, Out, n):
    offsets = tl.arange(0, 64).to(tl.int16) * tl.full((), 3072, tl.int16) + tl.full((), 8, tl.int16)
    acc = tl.zeros((64, 64), tl.float32)
    for k in range(0, n, 64):
        start = tl.load(Starts + (k + tl.arange(0, 64)) // 64)
        acc += tl.load(T + start[:, None] + offsets[:, None] + tl.arange(0, 64)[None, :])
    store_tile(Out, acc)


@pytest.mark.archs("gfx1250")
def test_rows_are_not_evenly_spaced_if_their_product_wraps(gpu):
    table, out = whole_numbers(2**16 + 256), torch.empty(64, 64, device=gpu.device)
    firsts = torch.tensor([2**15, 2**15 + 64], dtype=torch.int32)
    compiled = rows_at_a_wrapping_pitch[(1,)](*on(gpu, table, firsts), out, 128, gather_mode="force")
    starts = (torch.arange(64) * 3072 + 8).short().long() + 2**15
    assert_equal(out, table[starts[:, None] + torch.arange(128)].view(64, 2, 64).sum(1))
    assert_moved(gpu, compiled, "T")


# Masks ----------------------------------------------------------------------------------------------------------------


@triton.jit
def store_after_an_early_return(T, Idx, Out, Limit, K):
    rm = tl.arange(0, 32)
    i, acc = tl.load(Idx + rm), tl.zeros((32, 64), tl.float32)
    for k in range(0, K, 64):
        acc += tl.load(T + i[:, None] * K + (k + tl.arange(0, 64))[None, :], mask=(i >= 0)[:, None], other=0.0)
    limit = tl.load(Limit)
    if limit < 100:
        if limit < 0:
            return
        limit = tl.load(Limit + 1)
    tl.store(Out + rm[:, None] * 64 + tl.arange(0, 64)[None, :], acc, mask=(rm < limit)[:, None])


@pytest.mark.archs("gfx1250")
def test_a_store_mask_that_is_known_only_after_the_loop(gpu):
    table, index, out = whole_numbers(50, 128), row_numbers(32, -9, 50), torch.zeros(32, 64, device=gpu.device)
    limits = torch.tensor([1, 20], dtype=torch.int32)
    arguments = (*on(gpu, table, index), out, limits.to(gpu.device), 128)
    compiled = store_after_an_early_return[(1,)](*arguments, gather_mode="force")
    kept = (index >= 0) & (torch.arange(32) < 20)
    assert_equal(out, table[index].view(32, 2, 64).sum(1) * kept[:, None])
    assert_moved(gpu, compiled, "T")


@triton.jit
def mask_by_a_product(T, Idx, Out, n, limit):
    rm, rd = tl.arange(0, 16), tl.arange(0, 64)
    acc = tl.zeros((16, 64), tl.float32)
    for j in range(0, n, 16):
        rows = tl.load(T + tl.load(Idx + j + rm)[:, None] * 64 + rd[None, :])
        acc += tl.where((rm[:, None] + 1) * (rd[None, :] + 1) + j < limit, rows, 0.0)
    store_tile(Out, acc)


def test_a_mask_on_row_times_column(gpu):
    table, index, out = whole_numbers(50, 64), row_numbers(64, 0, 50), torch.empty(16, 64, device=gpu.device)
    compiled = mask_by_a_product[(1,)](*on(gpu, table, index), out, 64, 1040, gather_mode="force")
    kept = torch.outer(torch.arange(1, 17), torch.arange(1, 65)) + torch.arange(0, 64, 16)[:, None, None] < 1040
    assert_equal(out, (table[index].view(4, 16, 64) * kept).sum(0))
    assert_moved(gpu, compiled, "T")


@triton.jit
def rows_with_a_halo(T, Idx, Out, K, pad):
    r, acc = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    rows = tl.load(Idx + r)
    for k in range(0, K, 32):
        columns = k + r - pad
        acc += tl.load(T + (rows[:, None] * K + columns[None, :]), mask=(columns >= 0)[None, :], other=0.0)
    store_tile(Out, acc)


@sampled("pad", [16, 48])
def test_an_unsigned_offset_may_wrap_in_a_masked_column(gpu, pad):
    table, index, out = whole_numbers(64, 128), torch.arange(32) * 2, torch.empty(32, 32, device=gpu.device)
    compiled = rows_with_a_halo[(1,)](*on(gpu, table, index.to(torch.uint32)), out, 128, pad, gather_mode="force")
    assert_equal(out, torch.nn.functional.pad(table[index], (pad, -pad)).view(32, 4, 32).sum(1))
    assert_moved(gpu, compiled, "T")


# Pointers -------------------------------------------------------------------------------------------------------------


@triton.jit
def rows_of_a_peer(Mine, Peer, Idx, Out, n):
    """Symmetric memory: one buffer's pointer is moved to another by integer arithmetic."""
    distance = tl.load(Idx + n).to(tl.int64) + Peer.to(tl.int64) - Mine.to(tl.int64)
    remote = tl.multiple_of((Mine.to(tl.int64) + distance // 16 * 16).to(Mine.dtype), 16)
    r, acc = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    for j in range(0, n, 32):
        acc += tl.load(remote + tl.load(Idx + j + r)[:, None] * 32 + r[None, :])
    store_tile(Out, acc)


def test_a_pointer_that_was_an_integer_reaches_any_storage(gpu):
    mine, theirs, index = whole_numbers(50, 32), whole_numbers(50, 32, seed=1), row_numbers(65, 0, 50)
    index[64], out = 0, torch.empty(32, 32, device=gpu.device)
    compiled = rows_of_a_peer[(1,)](*on(gpu, mine, theirs, index), out, 64, gather_mode="force")
    assert_equal(out, theirs[index[:64]].view(2, 32, 32).sum(0))
    assert_moved(gpu, compiled, "Peer")


@triton.jit
def recurrence(T, Idx, State, Out, n):
    r, u = tl.arange(0, 64), tl.arange(0, 256)
    own = tl.load(T + r[:, None] * 64 + r[None, :])
    acc, total = tl.zeros((64, 64), tl.float32), tl.zeros((256,), tl.float32)
    for j in range(n):
        acc = tl.dot(tl.load(T + tl.load(Idx + j * 64 + r)[:, None] * 64 + r[None, :]), own, acc)
        tl.debug_barrier()
        state = tl.load(State + j * 256 + 255 - u)  # which other waves stored
        total += state
        tl.store(State + (j + 1) * 256 + u, state + 1)
    tl.store(Out + u, total + tl.sum(acc))


@pytest.mark.archs("gfx942")
def test_a_load_stays_behind_the_users_barrier(gpu):
    table, index = whole_numbers(99, 64), row_numbers(256, 0, 99)
    state, out = on(gpu, torch.arange(5 * 256.0), torch.empty(256))
    compiled = recurrence[(1,)](*on(gpu, table, index), state, out, 4, gather_mode="auto")
    assert_equal(out, (table[index].double() @ table[:64].double()).sum() + torch.full((256,), 2 * 255 + 6))
    assert_moved(gpu, compiled, "T", "register")


@triton.jit
def either(one, other):
    return one | other


@triton.jit
def any_score(T, Idx, Out, n):
    m, r = tl.arange(0, 16), tl.arange(0, 64)
    queries = tl.load(T + m[:, None] * 64 + r[None, :])
    acc, seen = tl.zeros((16, 64), tl.float32), tl.zeros((16,), tl.int32)
    for j in range(0, n, 64):
        keys = tl.load(T + tl.load(Idx + j + r)[:, None] * 64 + r[None, :])
        scores = tl.dot(queries, keys.T)
        seen += tl.reduce(scores > 70, 1, either)
        acc = tl.dot(scores.to(tl.float16), keys, acc)
    tl.store(Out + m, seen + tl.sum(acc, 1))


@pytest.mark.archs("gfx950")
def test_waves_that_share_a_dot_reduce_booleans(gpu):
    table, index, out = whole_numbers(99, 64), row_numbers(128, 0, 99), torch.empty(16, device=gpu.device)
    compiled = any_score[(1,)](*on(gpu, table, index), out, 128, gather_mode="force")
    assert_moved(gpu, compiled, "T", but_for=table[:16].nbytes)
    scores = table[:16].double() @ table[index].double().T
    assert_equal(out, (scores > 70).view(16, 2, 64).any(2).sum(1) + (scores @ table[index].double()).sum(1))


# Faults of Triton and LLVM that only our code would meet --------------------------------------------------------------


@triton.jit
def three_loops(A, Index, W, C, M, N, K):
    r = tl.arange(0, 16)
    for m in range(0, M, 16):
        for n in range(0, N, 16):
            rows, total = tl.load(Index + m + r), tl.zeros((16, 16), tl.float32)
            for k in range(0, K, 16):
                a = tl.load(A + rows[:, None] * K + (k + r)[None, :])
                total = tl.dot(a, tl.load(W + (k + r)[:, None] * N + (n + r)[None, :]), total)
            tl.store(C + (m + r)[:, None] * N + (n + r)[None, :], total)


@pytest.mark.archs("gfx950", "gfx1250")
def test_a_ring_wraps_in_a_nest_whose_trip_count_overflows_tritons_range_analysis(gpu):
    a, w, index = whole_numbers(50, 256), whole_numbers(256, 16), row_numbers(32, 0, 50)
    out = torch.empty(32, 16, device=gpu.device)
    compiled = three_loops[(1,)](*on(gpu, a, index, w), out, 32, 16, 256, num_stages=1, gather_mode="auto")
    assert_equal(out, a[index].float() @ w.float())
    assert_moved(gpu, compiled, "A")


@triton.jit
def attend_in_one_wave(Q, K, Index, Out, n, scale):
    d = tl.arange(0, 512)
    q, top, total, acc = tl.load(Q + d), float("-inf"), 0.0, tl.zeros([512], tl.float32)
    for start in range(0, n, 8):
        live = start + tl.arange(0, 8) < n
        rows = tl.load(Index + start + tl.arange(0, 8), live, other=0)
        k = tl.load(K + rows[:, None] * 512 + d[None, :], live[:, None], other=0.0)
        scores = tl.where(live, tl.sum(q[None, :] * k, 1) * scale, float("-inf"))
        new = tl.maximum(tl.max(scores, 0), top)
        fade, p = tl.exp(top - new), tl.exp(scores - new)
        acc, total, top = acc * fade + tl.sum(p[:, None] * k, 0), total * fade + tl.sum(p, 0), new
    tl.store(Out + d, acc / total)


@pytest.mark.archs("gfx950")
def test_masked_scores_that_all_lanes_share(gpu):
    generator, out = torch.Generator().manual_seed(0), torch.empty(2, 512, device=gpu.device)
    q, keys = (torch.randn(*shape, generator=generator).bfloat16() for shape in ((512,), (36, 512)))
    given = on(gpu, q, keys, torch.arange(36))
    for row, mode in zip(out, ("off", "auto"), strict=True):
        compiled = attend_in_one_wave[(1,)](*given, row, 36, 0.04, num_warps=1, gather_mode=mode)
    assert_equal(out[1], out[0].cpu())
    assert_moved(gpu, compiled, "K")
