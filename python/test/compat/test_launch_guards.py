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
