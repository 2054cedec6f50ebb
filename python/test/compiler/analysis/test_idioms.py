"""Each idiom, unmodified, gives the right numbers and gets its rows by DMA."""

import contextvars

import pytest
import torch
import triton
import triton.language as tl
from compiler.analysis.idioms import IDIOMS, R, rows_at
from support.lowered import (
    assert_equal,
    assert_moved,
    assert_overlapped,
    dma_of,
    on,
    row_numbers,
    sampled,
    whole_numbers,
)

PITCH = 256


@triton.jit
def weights(W, k):
    return tl.load(W + (k + R())[:, None] * 32 + R()[None, :])


@triton.jit
def store(Out, part, acc):
    tl.store(Out + part * 1024 + R()[:, None] * 32 + R()[None, :], acc)


@triton.jit
def gemm(T, Idx, W, Out, n, s, TILE: tl.constexpr, ON_THE_RIGHT: tl.constexpr):
    acc = tl.zeros((32, 32), tl.float32)
    for k in range(0, n, 32):
        x = TILE(T, Idx, k, n, s).to(tl.float16)
        acc = tl.dot(weights(W, k), x, acc) if ON_THE_RIGHT else tl.dot(x, weights(W, k), acc)
    store(Out, 0, acc)


def inputs():
    """No index names row 0, so its NaNs show if it stands in for a masked row."""
    table = whole_numbers(64, PITCH)
    table[0] = torch.nan
    return table, row_numbers(96, 1, 64), whole_numbers(96, 32)


def lowering_of(idiom, arch):
    return "lds_dma" if idiom.by_lanes else dma_of(arch)


@sampled("name", IDIOMS)
def test_idiom(gpu, name):
    idiom, (table, index, w), out = IDIOMS[name], inputs(), torch.empty(32, 32, device=gpu.device)
    if idiom.padding:
        index[2::5] = idiom.padding
    index = index.to(idiom.index)
    expected = 0
    for k in range(0, idiom.n, 32):
        x, own = idiom.reference(table.double(), index, torch.arange(32), k, idiom.n), w[k : k + 32].double()
        expected += own @ x.double() if idiom.on_the_right else x.double() @ own
    assert expected.isfinite().all()

    context = contextvars.copy_context()
    context.run(triton.set_allocator, lambda size, *_: torch.empty(size, dtype=torch.uint8, device=gpu.device))
    arguments = (*on(gpu, table, index, w), out, idiom.n, PITCH, idiom.tile, idiom.on_the_right)
    compiled = context.run(gemm[(1,)], *arguments, gather_mode="force")
    assert_equal(out, expected)
    assert_moved(gpu, compiled, "T", lowering_of(idiom, gpu.arch), but_for=idiom.cut_bytes)
    if idiom.overlaps:
        assert_overlapped(gpu)


# Each of these kernels computes, for three parts, 32 rows of T times W.


@triton.jit
def one_part(T, Idx, W, Out, n, s, part):
    i, acc = tl.load(Idx + part * 32 + R()), tl.zeros((32, 32), tl.float32)
    for k in range(0, n, 32):
        acc = tl.dot(tl.load(rows_at(T, i, s, k)), weights(W, k), acc)
    store(Out, part, acc)


@triton.jit
def carried_pointers(T, Idx, W, Out, n, s, parts):
    part = tl.program_id(0)
    pointers, acc = rows_at(T, tl.load(Idx + part * 32 + R()), s, 0), tl.zeros((32, 32), tl.float32)
    for step in range(tl.cdiv(n, 32)):
        acc = tl.dot(tl.load(pointers), weights(W, step * 32), acc)
        pointers += 32
    store(Out, part, acc)


@triton.jit
def counting_down(T, Idx, W, Out, n, s, parts):
    part = tl.program_id(0)
    i, acc = tl.load(Idx + part * 32 + R()), tl.zeros((32, 32), tl.float32)
    for k in range(n - 32, -32, -32):
        acc = tl.dot(tl.load(rows_at(T, i, s, k)), weights(W, k), acc)
    store(Out, part, acc)


@triton.jit
def nested_loops(T, Idx, W, Out, n, s, parts):
    for part in range(parts):
        one_part(T, Idx, W, Out, n, s, part)


@triton.jit
def persistent_loop(T, Idx, W, Out, n, s, parts):
    for part in range(tl.program_id(0), parts, tl.num_programs(0)):
        one_part(T, Idx, W, Out, n, s, part)


@triton.jit
def flattened_loop(T, Idx, W, Out, n, s, parts):
    for part in tl.range(tl.program_id(0), parts, tl.num_programs(0), flatten=True):
        one_part(T, Idx, W, Out, n, s, part)


@triton.jit
def loop_under_if(T, Idx, W, Out, n, s, parts):
    if tl.program_id(0) < parts:
        one_part(T, Idx, W, Out, n, s, tl.program_id(0))


@triton.jit
def early_return(T, Idx, W, Out, n, s, parts):
    if tl.program_id(0) >= parts:
        return
    one_part(T, Idx, W, Out, n, s, tl.program_id(0))


@triton.jit
def while_loop(T, Idx, W, Out, n, s, parts):
    part, k = tl.program_id(0), 0
    pointers, acc = rows_at(T, tl.load(Idx + part * 32 + R()), s, 0), tl.zeros((32, 32), tl.float32)
    while k < n:
        acc = tl.dot(tl.load(pointers), weights(W, k), acc)
        pointers += 32
        k += 32
    store(Out, part, acc)


@triton.jit
def unrolled_loop(T, Idx, W, Out, n, s, parts):
    part = tl.program_id(0)
    i, acc = tl.load(Idx + part * 32 + R()), tl.zeros((32, 32), tl.float32)
    for k in tl.range(0, n, 32, loop_unroll_factor=2):
        acc = tl.dot(tl.load(rows_at(T, i, s, k)), weights(W, k), acc)
    store(Out, part, acc)


@triton.jit
def carried_offset(T, Idx, W, Out, n, s, parts):
    part, at = tl.program_id(0), 0
    i, acc = tl.load(Idx + part * 32 + R()), tl.zeros((32, 32), tl.float32)
    for k in range(0, n, 32):
        acc = tl.dot(tl.load(rows_at(T, i, s, at)), weights(W, k), acc)
        at += tl.minimum(tl.load(Idx + k), 1) * 32
    store(Out, part, acc)


LOOPS = {  # title, kernel, programs, whether the DMA overlaps the dots
    "carried_pointers": ("indices loaded once, pointers carried by the loop", carried_pointers, 3, True),
    "counting_down": ("a loop that counts down", counting_down, 3, True),
    "nested_loops": ("nested loops", nested_loops, 1, True),
    "persistent_loop": ("a persistent loop", persistent_loop, 2, True),
    "flattened_loop": ("a persistent loop with `flatten=True`", flattened_loop, 2, True),
    "loop_under_if": ("a loop under an `if`", loop_under_if, 4, True),
    "early_return": ("a loop after an early `return`", early_return, 4, True),
    "while_loop": ("a `while` loop that counts", while_loop, 3, True),
    "unrolled_loop": ("`loop_unroll_factor`", unrolled_loop, 3, True),
    "carried_offset": ("an offset that each step adds a loaded number to", carried_offset, 3, True),
}


@sampled("name", LOOPS)
def test_loop(gpu, name):
    (_, kernel, programs, overlaps), (table, index, w) = LOOPS[name], inputs()
    out = torch.empty(96, 32, device=gpu.device)
    compiled = kernel[(programs,)](*on(gpu, table, index, w), out, 96, PITCH, 3, gather_mode="force")
    assert_equal(out, table[index, :96].double() @ w.double())
    assert_moved(gpu, compiled, "T")
    if overlaps:
        assert_overlapped(gpu)


@pytest.mark.archs("gfx1250", "gfx950")
def test_auto_takes_a_gather_that_feeds_a_dot(gpu):
    (table, index, w), out = inputs(), torch.empty(96, 32, device=gpu.device)
    compiled = carried_pointers[(3,)](*on(gpu, table, index, w), out, 96, PITCH, 3, gather_mode="auto", num_warps=2)
    assert_equal(out, table[index, :96].double() @ w.double())
    assert_moved(gpu, compiled, "T")
