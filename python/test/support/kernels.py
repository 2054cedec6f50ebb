"""Two plain kernels with many knobs, for tests of the rules and of past failures."""

import torch
import triton
import triton.language as tl
from support.lowered import assert_equal, on, whole_numbers

N = 32


@triton.jit
def tile(T, i, s, columns, K, step, OTHER: tl.constexpr, I64: tl.constexpr):
    """An index of -1 masks its row."""
    mask = (i != -1)[:, None] & (columns < K)[None, :]
    rows = i.to(tl.int64) if I64 else i
    return tl.load(T + rows[:, None] * s + columns[None, :] * step, mask=mask, other=OTHER)


@triton.jit
def gemm_kernel(T, Idx, W, Out, first, s, step, K, M: tl.constexpr, BK: tl.constexpr, OTHER: tl.constexpr,
                I64: tl.constexpr, N: tl.constexpr):  # fmt: skip
    """Out = T[Idx, :K] @ W"""
    rm, rk, rn = tl.arange(0, M), tl.arange(0, BK), tl.arange(0, N)
    i, acc = tl.load(Idx + rm), tl.zeros((M, N), tl.float32)
    for k in range(0, K, BK):
        x = tile(T + first, i, s, k + rk, K, step, OTHER, I64)
        acc = tl.dot(x.to(tl.float16), tl.load(W + (k + rk)[:, None] * N + rn[None, :]), acc)
    tl.store(Out + rm[:, None] * N + rn[None, :], acc)


@triton.jit(do_not_specialize=["n"])
def list_kernel(T, Idx, Out, first, s, step, K, n, M: tl.constexpr, D: tl.constexpr, OTHER: tl.constexpr,
                I64: tl.constexpr):  # fmt: skip
    """Walks a list of `n` rows, M at a time. Out = the sum over the steps of (step + 1) * tile."""
    rm, rd = tl.arange(0, M), tl.arange(0, D)
    acc = tl.zeros((M, D), tl.float32)
    for j in range(0, n, M):
        i = tl.load(Idx + j + rm, mask=j + rm < n, other=-1)
        acc += tile(T + first, i, s, rd, K, step, OTHER, I64).to(tl.float32) * (j // M + 1)
    tl.store(Out + rm[:, None] * D + rd[None, :], acc)


def rows_of(table, index, width, other, first):
    """`table[first + index]`, widened to `width` with `other`, which is also the value of a row of index -1."""
    rows = torch.full((len(index), width), other, dtype=torch.float64)
    kept = index != -1
    rows[kept, : table.shape[1]] = table[(first + index[kept].long()).to(table.device)].cpu().double()
    return rows


def check_gemm(gpu, table, index, *, block=32, other=0.0, first=0, wide=False, n=N, **options):
    """Runs `gemm_kernel` under force, and checks its result. `table` is on the device; index 0 is its row `first`."""
    depth = triton.cdiv(table.shape[1], block) * block
    w, out = whole_numbers(max(depth, block), n), torch.empty(len(index), n, device=gpu.device)
    sizes = (first * table.stride(0), *table.stride(), table.shape[1], len(index), block, other, wide, n)
    compiled = gemm_kernel[(1,)](table, *on(gpu, index, w), out, *sizes, **{"gather_mode": "force"} | options)
    assert_equal(out, (rows_of(table, index, depth, other, first)[:, :, None] * w[:depth].double()).sum(1))
    return compiled


def check_list(gpu, table, index, *, rows=16, other=0.0, first=0, wide=False, **options):
    """The same for `list_kernel`. The storage of `index` ends with its last element."""
    width = triton.next_power_of_2(table.shape[1])
    out = torch.empty(rows, width, device=gpu.device)
    sizes = (first * table.stride(0), *table.stride(), table.shape[1], len(index), rows, width, other, wide)
    own = index.to(gpu.device, copy=True)
    compiled = list_kernel[(1,)](table, own, out, *sizes, **{"gather_mode": "force"} | options)
    padded = torch.cat([index, index.new_full((-len(index) % rows,), -1)])
    tiles = rows_of(table, padded, width, other, first).view(-1, rows, width)
    assert_equal(out, (tiles * torch.arange(1, len(tiles) + 1)[:, None, None]).sum(0))
    return compiled
