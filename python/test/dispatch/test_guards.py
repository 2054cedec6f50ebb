"""A kernel that is compiled for the usual launch hands any other to a kernel that assumes less."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_equal, assert_moved, assert_overlapped, on, row_numbers, whole_numbers

import triton_amd_gather as tag

pytestmark = pytest.mark.archs("gfx1250")


@triton.jit
def scores(Q, Keys, Index, Out, n):
    r = tl.arange(0, 64)
    q = tl.load(Q + r[:, None] * 64 + r[None, :])
    for start in range(0, n, 64):
        keys = tl.load(Keys + tl.load(Index + start + r)[:, None] * 64 + r[None, :])
        tl.debug_barrier()
        tl.store(Out + (start + r)[:, None] * 64 + r[None, :], tl.dot(keys, q).to(tl.float16))
        tl.debug_barrier()


def test_rows_are_prefetched_past_a_store_only_if_it_is_to_another_storage(gpu):
    q, keys, index = torch.eye(64).roll(1, 0).half(), whole_numbers(256, 64), row_numbers(256, 0, 256)
    for is_in_place in (False, True, False):
        expected = keys.clone()
        for rows in torch.arange(256).split(64):
            expected[rows] = (expected if is_in_place else keys)[index[rows]] @ q
        inputs = on(gpu, q, keys.clone(), index)
        out = inputs[1].view(-1) if is_in_place else torch.empty_like(inputs[1])
        compiled = scores[(1,)](*inputs, out, 256, gather_mode="force")
        assert_equal(out.view(256, 64), expected)
        assert_moved(gpu, compiled, "Keys")
        assert ("not overlapped" in tag.explain(compiled)[0].reason) == is_in_place
        if not is_in_place:
            assert_overlapped(gpu)


@triton.jit
def low_rank_up(X, Rows, W, Y, rank):
    m, n = tl.arange(0, 64), tl.arange(0, 128)
    rows, total = tl.load(Rows + m), tl.zeros((64, 128), tl.float32)
    for start in range(0, rank, 32):
        k = start + tl.arange(0, 32)
        x = tl.load(X + rows[:, None] * rank + k[None, :], mask=k[None, :] < rank, other=0.0).to(tl.float16)
        total = tl.dot(x, tl.load(W + n[None, :] * rank + k[:, None], mask=k[:, None] < rank, other=0.0), total)
    tl.store(Y + m[:, None] * 128 + n[None, :], total)


@pytest.mark.simulator_only
def test_a_loop_of_one_step_runs_stocks_kernel(gpu):
    for mode, rank in (("off", 16), ("auto", 16), ("auto", 128)):
        x, rows, w = whole_numbers(99, rank, dtype=torch.float32), row_numbers(64, 0, 99), whole_numbers(128, rank)
        compiled = low_rank_up[(1,)](x, rows, w, y := torch.empty(64, 128), rank, gather_mode=mode)
        assert_equal(y, x[rows].double() @ w.double().T)
    assert_moved(gpu, compiled, "X")
    stock, short, _ = gpu.sim.launches
    assert (short.lds_bytes, short.instructions) == (stock.lds_bytes, stock.instructions)


@triton.jit
def scaled_gemm(X, Rows, W, Y, n, scale: tl.int64, SIZE: tl.constexpr):
    m, k = tl.arange(0, SIZE), tl.arange(0, 64)
    rows, total = tl.load(Rows + m), tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, n, 64):
        x = tl.load(X + rows[:, None] * 128 + start + k[None, :])
        total = tl.dot(x, tl.load(W + (start + k)[:, None] * SIZE + m[None, :]), total)
    tl.store(Y + m[:, None] * SIZE + m[None, :], total * scale)


def gemm_inputs(gpu, size):
    return on(gpu, whole_numbers(99, 128), row_numbers(size, 0, 99), whole_numbers(128, size), torch.empty(size, size))


def test_a_compiled_kernel_takes_another_value_for_an_argument_that_was_1(gpu):
    x, rows, w, y = inputs = gemm_inputs(gpu, 32)
    compiled = scaled_gemm.warmup(*inputs, 128, 1, 32, grid=(1,), gather_mode="force")
    for scale in 3, 1:
        compiled[1, 1, 1](*inputs, 128, scale, 32)
        assert_equal(y, (scale * x[rows].double() @ w.double()).cpu())
        assert_moved(gpu, compiled, "X")


@triton.jit
def strided_gemm(X, Rows, W, Y, n, stride):
    m = tl.arange(0, 32)
    rows, total = tl.load(Rows + m), tl.zeros((32, 32), tl.float32)
    for start in range(0, n, 32):
        x = tl.load(X + rows[:, None] * stride + start + m[None, :])
        total = tl.dot(x, tl.load(W + (start + m)[:, None] * 32 + m[None, :]), total)
    tl.store(Y + m[:, None] * 32 + m[None, :], total)


@pytest.mark.archs("gfx950")
def test_a_stride_that_is_no_multiple_of_16_aligns_rows_for_dma_while_it_is_even(gpu):
    _, rows, w, y = gemm_inputs(gpu, 32)
    for stride, way in (136, "lds_dma"), (131, "register"), (152, "lds_dma"):
        [x] = on(gpu, whole_numbers(99, stride))
        compiled = strided_gemm[(1,)](x, rows, w, y, 128, stride, gather_mode="force")
        assert_equal(y, (x[rows, :128].double() @ w.double()).cpu())
        assert tag.explain(compiled)[0].lowering == way.replace("register", "stock")
        if gpu.sim:
            assert {name for name, size in gpu.sim.launches[-1].traffic("X").read.items() if size} == {way}


@triton.jit
def sum_of_pages(Cache, Pages, W, Y, n, first: tl.int64, stride: tl.int64, MASK: tl.constexpr):
    m, k = tl.arange(0, 64), tl.arange(0, 64)
    w, total = tl.load(W + m[:, None] * 64 + k[None, :]), tl.zeros((64, 64), tl.float32)
    for page in range(tl.cdiv(n, 64)):
        rows = Cache + first + tl.load(Pages + page) * 64 + m[:, None] * stride
        if MASK == "none":
            tile = tl.load(rows + k[None, :])
        else:
            kept = page * 64 + m < n if MASK == "last" else page * 64 + m >= n % 64
            tile = tl.load(rows + k[None, :], mask=kept[:, None], other=0.0)
        total = tl.dot(tile, w, total)
    tl.store(Y + m[:, None] * 64 + k[None, :], total)


@pytest.mark.archs("gfx950")
@pytest.mark.parametrize("mask", ["last", *(pytest.param(m, marks=pytest.mark.slow) for m in ("none", "first"))])
def test_a_buffer_holds_one_tile_of_a_huge_table_while_its_stride_is_short(gpu, mask):
    cache = torch.empty(2**31 + 2**20, dtype=torch.float16, device=gpu.device)  # past 4 GiB, and nearly all untouched
    pages, w, y = on(gpu, torch.tensor([2, 0, 3]), whole_numbers(64, 64), torch.empty(64, 64))
    positions = torch.arange(192).view(3, 64, 1)
    kept = {"none": positions >= 0, "last": positions < 150, "first": positions >= 150 % 64}[mask]
    # The second case straddles 4 GiB. The last two break the guard, and the very last is beyond a buffer's reach.
    for first, stride in (2**31, 256), (2**31 - 4096, 256), (0, 2**20), (2**31, -256), (0, 2**25):
        at = first + pages.cpu().view(3, 1, 1) * 64 + torch.arange(64)[:, None] * stride + torch.arange(64)
        cache[at] = (tiles := whole_numbers(192, 64).view(3, 64, 64).roll(stride.bit_length(), 1)).to(gpu.device)
        compiled = sum_of_pages[(1,)](cache, pages, w, y, 150, first, stride, mask, gather_mode="force", num_stages=3)
        assert_equal(y, (tiles * kept).sum(0).double() @ w.double().cpu())
        assert_moved(gpu, compiled, "Cache")
        ran = compiled.dispatch.ran[0] if hasattr(compiled, "dispatch") else compiled
        assert ("global_load_lds" not in ran.asm["amdgcn"]) == (0 <= stride <= 2**20 and mask != "first")


@pytest.mark.archs("gfx942")
def test_a_loop_is_ours_whatever_the_recipe_if_stocks_kernel_does_not_fit(gpu):
    x, rows, w, y = inputs = gemm_inputs(gpu, 128)
    compiled = scaled_gemm[(1,)](
        *inputs, 64, 2, 128, num_stages=4, gather_mode="auto", gather_recipe='{"lower": false}'
    )
    assert_equal(y, (2 * x[rows, :64].double() @ w[:64].double()).cpu())
    assert_moved(gpu, compiled, "X", "register")


@triton.jit
def columns_in_pages(X, Pages, W, Y, n, page, DECAYS: tl.constexpr = False):
    """X is [pages, 32, page], so that its columns are contiguous only if `page` is known."""
    m, total = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    for start in range(0, n, 32):
        k = start + m
        pages = tl.load(Pages + k // page, mask=k < n, other=0)
        x = tl.load(X + (pages * 32 * page + k % page)[None, :] + m[:, None] * page, mask=k[None, :] < n, other=0.0)
        total = tl.dot(x, tl.load(W + k[:, None] * 32 + m[None, :]), total)
    tl.store(Y + m[:, None] * 32 + m[None, :], total * tl.exp(-page.to(tl.float32)) if DECAYS else total)


@pytest.mark.slow
@pytest.mark.archs("gfx950")
def test_a_function_of_a_pages_size_keeps_stocks_bits(gpu):
    _, _, w, _ = gemm_inputs(gpu, 32)
    x, pages, results = on(gpu, whole_numbers(9, 32, 8), row_numbers(25, 0, 9), torch.zeros(2, 32, 32))
    for mode, y in zip(("off", "auto"), results, strict=True):
        columns_in_pages[(1,)](x, pages, w, y, 123, 8, True, gather_mode=mode)
    assert results.any() and torch.equal(*results)


@pytest.mark.archs("gfx950")
def test_the_size_of_a_page_is_a_constant_until_a_launch_has_another(gpu):
    _, _, w, y = gemm_inputs(gpu, 32)
    for page in 8, 5, 8:
        x, pages = on(gpu, whole_numbers(9, 32, page), row_numbers(25, 0, 9))
        compiled = columns_in_pages[(1,)](x, pages, w, y, 123, page, gather_mode="auto")
        assert_equal(y, (torch.cat([*x[pages]], 1)[:, :123].double() @ w[:123].double()).cpu())
        if page == 8:
            assert_moved(gpu, compiled, "X", but_for=32 * 3 * 2)  # The last vector is cut.
