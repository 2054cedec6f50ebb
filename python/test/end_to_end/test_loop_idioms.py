"""Loops that a step of `prepare/` brings into a form that a ring can take. Each gives stock's bits."""

import re

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_moved, assert_overlapped, dma_of, on, row_numbers

TARGETS = pytest.mark.parametrize(
    "arch", ["gfx950", *(pytest.param(arch, marks=pytest.mark.slow) for arch in ("gfx1250", "gfx942"))]
)


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).half()


def run(gpu, kernel, table, inputs, shape, *numbers):
    results = on(gpu, *torch.zeros(2, *shape))
    for out, mode in zip(results, ("off", "auto"), strict=True):
        compiled = kernel[(1,)](*on(gpu, *inputs), out, *numbers, gather_mode=mode)
    assert results[0].any() and torch.equal(*results)
    assert_moved(gpu, compiled, table, "register" if gpu.arch == "gfx942" else None)
    return compiled


@triton.jit
def page_in_parts(Q, Cache, Pages, Out, count):
    r, d = tl.arange(0, 32), tl.arange(0, 64)
    q, total = tl.load(Q + d[:, None] * 32 + r[None, :]), tl.zeros((32, 32), tl.float32)
    for i in range(1, count, 2):
        page = Cache + tl.load(Pages + i) * 128 * 64
        for start in range(32, 128, 32):
            total = tl.dot(tl.load(page + (start + r)[:, None] * 64 + d[None, :]), q, total)
    tl.store(Out + r[:, None] * 32 + r[None, :], total)


@TARGETS
def test_a_ring_runs_on_from_page_to_page(gpu):
    run(gpu, page_in_parts, "Cache", (random(64, 32), random(9, 128, 64), row_numbers(8, 0, 9)), (32, 32), 8)
    if gpu.sim and gpu.arch != "gfx942":
        assert_overlapped(gpu)
        assert gpu.sim.launches[-1].loop.iterations == 4 * 4 * 3  # waves, pages and parts


@triton.jit
def pages_by_pointer(Q, Cache, Pages, Out, count, stride):
    r, d, seen = tl.arange(0, 32), tl.arange(0, 64), 3
    q, total = tl.load(Q + d[:, None] * 32 + r[None, :]), tl.zeros((32, 32), tl.float32)
    for _ in range(count):
        page = Cache + tl.load(Pages) * 128 * 64
        Pages += stride
        for start in range(0, 96, 32):
            total = tl.dot(tl.load(page + (start + r + seen)[:, None] * 64 + d[None, :]), q, total)
        seen += 5
    tl.store(Out + r[:, None] * 32 + r[None, :], total + seen + tl.load(Pages))


@TARGETS
def test_the_list_of_pages_may_be_walked_by_a_pointer(gpu):
    inputs = random(64, 32), random(9, 128, 64), row_numbers(9, 0, 9)
    run(gpu, pages_by_pointer, "Cache", inputs, (32, 32), 4, 2)
    assert not gpu.sim or gpu.sim.launches[-1].loop.iterations == 4 * 4 * 3


@triton.jit
def int4_product(X, Rows, W, Scale, Out, k_count):
    m, n, words = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 8)
    x, total = X + tl.load(Rows + m)[:, None] * k_count, tl.zeros((16, 64), tl.float32)
    for k in range(0, k_count, 64):
        w = tl.load(W + (k + n)[:, None] * 16 + words[None, :])
        w = tl.interleave(w, w)
        w = tl.interleave(w, w)
        w = (tl.interleave(w, w) >> (n % 8 * 4)[None, :]) & 15
        total = tl.dot(tl.load(x + k + n[None, :]), (w.to(tl.float16) - 8) * tl.load(Scale + k + n)[None, :], total)
    tl.store(Out + m[:, None] * 64 + n[None, :], total)


@TARGETS
def test_packed_weights_are_unpacked_with_no_second_trip_through_lds(gpu):
    packed = row_numbers(384 * 16, -(2**31), 2**31)
    run(gpu, int4_product, "W", (random(9, 384), row_numbers(16, 0, 9), packed, random(384)), (16, 64), 384)
    if gpu.sim and gpu.arch != "gfx942":
        assert not any(name.startswith(("ds_write", "ds_store")) for name in gpu.sim.launches[-1].loop.by_opcode)


@triton.jit
def one_token(X, W, Expert, Out, k_count):
    n, k = tl.arange(0, 16), tl.arange(0, 128)
    rows, total = W + (tl.load(Expert) * 16 + n[:, None]) * k_count, tl.zeros([16], tl.float32)
    for start in range(0, k_count, 128):
        total += tl.sum(tl.load(rows + start + k[None, :]).to(tl.float32) * tl.load(X + start + k)[None, :], 1)
    tl.store(Out + n, total)


@TARGETS
def test_a_product_with_no_dot_gets_a_ring(gpu):
    run(gpu, one_token, "W", (random(768), random(3, 16, 768), torch.tensor([2]).int()), (16,), 768)


@triton.jit
def index_ahead(Table, Slots, W, Out, length):
    r = tl.arange(0, 64)
    w, total = tl.load(W + r[:, None] * 64 + r[None, :]), tl.zeros((64, 64), tl.float32)
    upcoming = tl.load(Slots + r)
    for start in range(64, length + 64, 64):
        slots, upcoming = upcoming, tl.load(Slots + start + r, mask=start + r < length, other=0)
        total = tl.dot(tl.load(Table + slots[:, None] * 64 + r[None, :]), w, total)
    tl.store(Out + r[:, None] * 64 + r[None, :], total)


@TARGETS
def test_indices_that_the_author_fetches_early_take_no_buffer(gpu):
    compiled = run(gpu, index_ahead, "Table", (random(99, 64), row_numbers(320, 0, 99), random(64, 64)), (64, 64), 320)
    assert not any("local_alloc" in line and "xi32" in line for line in compiled.asm["ttgir"].splitlines())


@triton.jit
def skipping(Table, Slots, Keep, W, Out, first, end, IN_ELSE: tl.constexpr):
    r = tl.arange(0, 64)
    w, total = tl.load(W + r[:, None] * 64 + r[None, :]), tl.full((64, 64), 1.0, tl.float32)
    for start in range(first, end, 64):
        keep = tl.load(Keep + start + r, mask=start + r < end, other=0) != 0
        is_empty = tl.max(keep.to(tl.int32), 0) == 0
        if is_empty if IN_ELSE else not is_empty:
            if not IN_ELSE:
                total = add_rows(Table, Slots + start + r, keep, w, total)
        elif IN_ELSE:
            total = add_rows(Table, Slots + start + r, keep, w, total)
    tl.store(Out + r[:, None] * 64 + r[None, :], total)


@triton.jit
def add_rows(Table, slots, keep, w, total):
    rows = tl.load(Table + tl.load(slots)[:, None] * 64 + tl.arange(0, 64)[None, :])
    return tl.dot(tl.where(keep[:, None], rows, 0), w, total * 0.5)


@TARGETS
@pytest.mark.parametrize("in_else", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_ring_runs_over_the_tiles_that_a_mask_keeps(gpu, in_else):
    """The slots of a skipped tile point far outside the table, and the order of the others shows in the result."""
    for kept, tiles in ([*range(2, 20), 51, 53], 54), ([], 5), ([], 1):
        keep, slots = torch.zeros(tiles, 64, dtype=torch.int8), torch.full((tiles, 64), 1 << 24, dtype=torch.int32)
        keep[kept, 5], slots[kept] = 1, row_numbers(64 * tiles, 0, 99).view(tiles, 64)[kept].int()
        inputs = on(gpu, random(99, 64), slots, keep, random(64, 64))
        results = on(gpu, *torch.zeros(2, 64, 64))
        for out, mode in zip(results, ("off", "auto"), strict=True):
            compiled = skipping[(1,)](*inputs, out, 128, tiles * 64 - 16, in_else, gather_mode=mode)
        assert results[0].any() and torch.equal(*results)
        if kept:
            assert_moved(gpu, compiled, "Table", "register" if gpu.arch == "gfx942" else None)


@triton.jit
def counted_by_a_sum(Table, Slots, W, Out):
    r = tl.arange(0, 64)
    w, total = tl.load(W + r[:, None] * 64 + r[None, :]), tl.zeros((64, 64), tl.float32)
    for tile in range(tl.sum((tl.load(Slots + r) < 9).to(tl.int32))):
        total = tl.dot(tl.load(Table + tl.load(Slots + tile * 64 + r)[:, None] * 64 + r[None, :]), w, total)
    tl.store(Out + r[:, None] * 64 + r[None, :], total)


@TARGETS
def test_a_loop_whose_length_is_a_sum_has_no_loop_over_the_lanes(gpu):
    inputs = random(99, 64), row_numbers(64 * 64, 0, 99), random(64, 64)
    compiled = run(gpu, counted_by_a_sum, "Table", inputs, (64, 64))
    assert "Depth=2" not in compiled.asm["amdgcn"]


@triton.jit
def attend(q, rows, total, live):
    return tl.dot(tl.dot(q, tl.load(rows, mask=live, other=0.0).T).to(tl.float16), tl.load(rows, live, 0.0), total)


@triton.jit
def cached_then_new(Cache, Slots, New, Start, Out, cached, new, page):
    """The cache's slots lie in pages of `page`, which are 32 rows apart."""
    r, d = tl.arange(0, 64), tl.arange(0, 128)
    q, total = tl.load(New + r[:, None] * 128 + d[None, :]), tl.zeros((64, 128), tl.float32)
    for start in range(0, cached, 64):
        slots = tl.load(Slots + start + r, mask=start + r < cached, other=0)
        rows = Cache + (slots // page * 32 + slots % page)[:, None] * 128 + d[None, :]
        total = attend(q, rows, total, (start + r < cached)[:, None])
    first = tl.load(Start)
    for start in range(0, new, 64):
        total = attend(q, New + (first + start + r)[:, None] * 128 + d[None, :], total, (start + r < new)[:, None])
    tl.store(Out + r[:, None] * 128 + d[None, :], total)


@TARGETS
def test_an_attention_goes_on_over_its_new_keys_and_loads_each_index_once_in_a_wave(gpu):
    inputs = random(128, 128) / 8, row_numbers(300, 0, 96), random(320, 128) / 8, torch.tensor([70]).int()
    compiled = run(gpu, cached_then_new, "Cache", inputs, (64, 128), 300, 200, 24)
    assert_moved(gpu, compiled, "New", "register" if gpu.arch == "gfx942" else dma_of(gpu.arch), but_for=64 * 128 * 2)
    assert len(compiled.metadata.gather_forms) == 2 and "ds_bpermute" in compiled.asm["amdgcn"]


@triton.jit
def long_tiles(Cache, Slots, Q, Out, count):
    r, d, h = tl.arange(0, 128), tl.arange(0, 128), tl.arange(0, 16)
    q, total = tl.load(Q + h[:, None] * 128 + d[None, :]), tl.zeros((16, 128), tl.float32)
    for start in range(0, count, 128):
        slots = tl.load(Slots + start + r, mask=start + r < count, other=0).to(tl.int64)
        total = attend(q, Cache + slots[:, None] * 128 + d[None, :], total, (start + r < count)[:, None])
    tl.store(Out + h[:, None] * 128 + d[None, :], total)


@pytest.mark.parametrize("arch", ["gfx1250"])
def test_no_copy_waits_for_an_exchange_that_started_after_the_copy_before(gpu):
    inputs = random(200, 128) / 8, row_numbers(300, 0, 200), random(16, 128) / 8
    inputs[0].ptr_range = lambda: 1 << 33
    code = run(gpu, long_tiles, "Cache", inputs, (16, 128), 300).asm["amdgcn"]
    order = "".join("e" if "bpermute" in x else "c" for x in re.findall(r"ds_bpermute|load_async_to_lds", code))
    assert "e" * 16 + "c" * 16 in order and "cec" not in order


@triton.jit
def gathered_gemm(X, Rows, W, Out, count):
    r = tl.arange(0, 64)
    x, total = X + tl.load(Rows + r)[:, None] * 512 + r[None, :], tl.zeros((64, 64), tl.float32)
    for start in range(0, count * 64, 64):
        total = tl.dot(tl.load(x + start), tl.load(W + r[None, :] * 512 + start + r[:, None]), total)
    tl.store(Out + r[:, None] * 64 + r[None, :], total)


@pytest.mark.parametrize("arch", ["gfx950"])
@pytest.mark.parametrize("count", [2, 7])
def test_a_lone_waves_copies_start_between_its_matrix_instructions(gpu, count):
    inputs = random(40, 512), row_numbers(64, 0, 40), random(64, 512)
    inputs[2].ptr_range = lambda: 1 << 33
    code = run(gpu, gathered_gemm, "X", inputs, (64, 64), count).asm["amdgcn"]
    assert "mcm" in "".join("m" if x == "v_mfma" else "c" for x in re.findall(r"v_mfma|offen lds|load_lds", code))


@triton.jit
def scaled_blocks(X, Rows, Scales, W, Out, count):
    m, k = tl.arange(0, 32), tl.arange(0, 64)
    x, total = X + tl.load(Rows + m)[:, None] * 512 + k[None, :], tl.zeros((32, 32), tl.float32)
    w = tl.load(W + k[:, None] * 32 + m[None, :])
    for block in range(count):
        total += tl.dot(tl.load(x + block * 64), w) * tl.load(Scales + block, mask=block != 2, other=0.0)
    tl.store(Out + m[:, None] * 32 + m[None, :], total)


@TARGETS
def test_a_blocks_scale_is_loaded_an_iteration_ahead(gpu):
    inputs = random(40, 512), row_numbers(32, 0, 40), random(7).float(), random(64, 32)
    compiled = run(gpu, scaled_blocks, "X", inputs, (32, 32), 7)
    assert "tt.load" not in compiled.asm["ttgir"].partition("scf.for")[2]


@triton.jit
def scores_of_all_keys(Q, Keys, Slots, Out, count):
    r, d = tl.arange(0, 64), tl.arange(0, 64)
    q = tl.load(Q + r[:, None] * 64 + d[None, :])
    for start in range(0, count, 64):
        is_key = start + r < count
        slots = tl.load(Slots + start + r, mask=is_key, other=0)
        scores = tl.dot(q, tl.load(Keys + slots[None, :] * 64 + d[:, None], mask=is_key[None, :], other=0.0))
        tl.store(Out + r[:, None] * 256 + (start + r)[None, :], tl.where(is_key[None, :], scores, -1.0))


@TARGETS
def test_the_last_tiles_are_stored_as_widely_as_the_full_ones(gpu):
    inputs = random(64, 64), random(40, 64), row_numbers(200, 0, 40)
    compiled = run(gpu, scores_of_all_keys, "Keys", inputs, (64, 256), 200)
    assert compiled.asm["ttgir"].count("scf.for") == 2
    assert set(re.findall(r"buffer_store_(\w+)", compiled.asm["amdgcn"])) in ({"dwordx4"}, {"b128"})
