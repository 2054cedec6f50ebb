"""Scatter and gather within tiles give the numbers that torch gives."""

import math

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from language.cases import assert_same, combine_at, spread, to_numpy, values

BOTH_FORMS = pytest.mark.parametrize("mode", ["explicit", "off"], ids=["lds", "portable"])


@triton.jit
def load_tile(Tile, SIZE: tl.constexpr, SHAPE: tl.constexpr):
    return tl.load(Tile + tl.arange(0, SIZE)).reshape(SHAPE)


@triton.jit
def scatter_kernel(Dst, Index, Src, SIZES: tl.constexpr, SHAPES: tl.constexpr, AXIS: tl.constexpr, OP: tl.constexpr):
    dst = load_tile(Dst, SIZES[0], SHAPES[0])
    index, src = load_tile(Index, SIZES[1], SHAPES[1]), load_tile(Src, SIZES[2], SHAPES[2])
    tl.store(Dst + tl.arange(0, SIZES[0]), tl.scatter(dst, index, src, AXIS, combine=OP).reshape(SIZES[0]))


def scattered(device, dst, index, src, axis, combine, **options):
    tiles = [tile.to(device, copy=True).contiguous() for tile in (dst, index, src)]
    sizes, shapes = tuple(tile.numel() for tile in tiles), tuple(tuple(tile.shape) for tile in tiles)
    scatter_kernel[(1,)](*tiles, sizes, shapes, axis, combine, **options)
    return tiles[0]


def random_index(shape, axis, bound, distinct):
    generator = torch.Generator().manual_seed(0)
    if not distinct:
        return torch.randint(bound, shape, generator=generator)
    every = list(shape)
    every[axis] = bound
    return torch.rand(every, generator=generator).argsort(axis).narrow(axis, 0, shape[axis])


@BOTH_FORMS
@spread(
    "dst_shape, index_shape, src_shape, axis, combine",
    [
        ((64,), (64,), (64,), 0, None),
        ((16, 8), (4, 8), (4, 8), 0, None),
        ((4, 8), (4, 32), (4, 32), -1, "add"),
        ((16, 16), (8, 1), (8, 16), 0, "max"),
        ((8, 16), (4,), (8, 4), 1, None),
        ((4, 8, 4), (2, 16, 4), (2, 16, 4), 1, "min"),
        ((4, 8), (2, 4), (8, 8), 0, "add"),
        ((2, 2, 4, 2), (2, 1, 4, 2), (2, 2, 4, 2), 3, "add"),
        ((1,), (8,), (8,), 0, "add"),
    ],
)
def test_scatter_means_what_it_does_in_torch(gpu, mode, dst_shape, index_shape, src_shape, axis, combine):
    dst, src = values(dst_shape, torch.float32), values(src_shape, torch.float32, 1)
    index = random_index(index_shape, axis % len(dst_shape) - len(dst_shape), dst_shape[axis], combine is None)
    sizes = (1,) * (src.ndim - index.ndim) + index_shape
    full = index.expand([given if size == 1 else size for size, given in zip(sizes, src_shape, strict=True)])
    reduction = {"add": "sum", "max": "amax", "min": "amin"}.get(combine)
    expected = dst.scatter_reduce(axis, full, src, reduction) if combine else dst.scatter(axis, full, src)
    assert_same(scattered(gpu[1], dst, index, src, axis, combine, gather_mode=mode), to_numpy(expected))


@BOTH_FORMS
@spread(
    "dtype, combine",
    [
        (torch.float8_e5m2, None),
        (torch.bool, "add"),
        (torch.int8, "add"),
        (torch.uint16, "max"),
        (torch.float16, "add"),
        (torch.bfloat16, "min"),
        (torch.float32, "max"),
        (torch.uint32, "min"),
        (torch.int64, None),
        (torch.float64, "add"),
        (torch.float64, "min"),
    ],
)
def test_element_types_and_indices_out_of_range(gpu, mode, dtype, combine):
    dst, src = values((32,), dtype), values((32,), dtype, 1)
    index = random_index((32,), 0, 32, combine is None)
    index[[1, 2, 3, 4]] = torch.tensor([-1, 32, 2**32 + 5, -(2**63)])
    if dtype.is_floating_point and combine:
        special = torch.tensor([float("nan"), -float("nan"), float("inf"), -float("inf")], dtype=dtype)
        dst[index[8:12]], src[12:16] = special, special
    expected, kept = to_numpy(dst), ((index >= 0) & (index < 32)).numpy()
    combine_at(expected, index.numpy()[kept], to_numpy(src)[kept], combine)
    assert_same(scattered(gpu[1], dst, index, src, 0, combine, gather_mode=mode), expected)


@BOTH_FORMS
@pytest.mark.archs("gfx950")
def test_one_of_the_duplicates_wins(gpu, mode):
    out = scattered(gpu[1], torch.zeros(16), torch.full((16,), 5), torch.arange(1.0, 17), 0, None, gather_mode=mode)
    assert out[5].item() in range(1, 17)
    assert out.count_nonzero() == 1


@triton.jit
def histogram_kernel(Data, Out, n):
    counts = tl.zeros((16,), tl.int32)
    for start in range(0, n, 64):
        positions = start + tl.arange(0, 64)
        bins = tl.load(Data + positions, mask=positions < n, other=0)
        counts = tl.scatter(counts, bins, 1, 0, combine="add", mask=positions < n)
    tl.store(Out + tl.arange(0, 16), counts)


@BOTH_FORMS
@pytest.mark.archs("gfx1250")
def test_masked_scalar_source_in_a_loop(gpu, mode):
    data, out = values((150,), torch.uint8) % 16, torch.empty(16, dtype=torch.int32, device=gpu[1])
    histogram_kernel[(1,)](data.to(gpu[1]), out, 150, gather_mode=mode)
    assert_same(out, np.bincount(data, minlength=16).astype(np.int32))


@triton.jit
def between_dots_kernel(A, B, Index, Out, K):
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    acc = tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 32):
        index = tl.load(Index + k + rows)
        a = tl.scatter(tl.zeros((32, 32), tl.float16), index, tl.load(A + rows * K + k + columns), 0, "add")
        acc = tl.dot(a, tl.load(B + (k + rows) * 32 + columns), acc)
    tl.store(Out + rows * 32 + columns, tl.scatter(acc, 31 - columns, acc, 1))


@spread("stages", [2, 3])
def test_scatter_into_and_out_of_a_pipelined_dot(gpu, stages):
    a, b, index = values((32, 128), torch.float16), values((128, 32), torch.float16, 1), random_index((128,), 0, 32, 0)
    out = torch.empty(32, 32, device=gpu[1])
    between_dots_kernel[(1,)](a.to(gpu[1]), b.to(gpu[1]), index.to(gpu[1]), out, 128, num_stages=stages)
    pieces = zip(index.split(32), a.double().split(32, 1), b.double().split(32), strict=True)
    expected = sum(torch.zeros_like(rows).index_add(0, own, rows) @ weights for own, rows, weights in pieces)
    assert_same(out, to_numpy(expected.flip(1)))


@triton.jit
def gather_kernel(Src, Index, Out, SIZES: tl.constexpr, SHAPES: tl.constexpr, AXIS: tl.constexpr):
    picked = tl.gather(load_tile(Src, SIZES[0], SHAPES[0]), load_tile(Index, SIZES[1], SHAPES[1]), AXIS)
    tl.store(Out + tl.arange(0, SIZES[1]), picked.reshape(SIZES[1]))


@spread("src_shape, index_shape, axis", [((16, 16), (16, 8), -1), ((4, 4), (64, 4), 0), ((2, 8, 2), (2, 256, 2), 1)])
def test_gather_on_a_tile_keeps_its_meaning(gpu, src_shape, index_shape, axis):
    """On the long indices, Triton 3.8's own gather aborts the compiler."""
    src, index = values(src_shape, torch.float32), random_index(index_shape, axis, src_shape[axis], False)
    out, shapes = torch.empty(index_shape, device=gpu[1]), (src_shape, index_shape)
    gather_kernel[(1,)](src.to(gpu[1]), index.to(gpu[1]), out, tuple(map(math.prod, shapes)), shapes, axis)
    assert_same(out, to_numpy(src.gather(axis, index)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_against_torch(gpu, seed):
    rng = np.random.default_rng([seed, *gpu[0].encode()])
    rank = int(rng.integers(1, 4))
    axis, combine = int(rng.integers(rank)), str(rng.choice(["add", "max", "min"]))
    dst_shape, src_shape = (tuple(int(size) for size in 2 ** rng.integers(0, 1 + 9 // rank, rank)) for _ in range(2))
    index_shape = [src_shape[dim] if dim == axis else min(src_shape[dim], dst_shape[dim]) for dim in range(rank)]
    src_shape = [1 if used == 1 else given for used, given in zip(index_shape, src_shape, strict=True)]
    dtype = (torch.float16, torch.int32, torch.float64)[seed % 3]
    dst, src = values(dst_shape, dtype), values(src_shape, dtype, 1)
    index = random_index(index_shape, axis, dst_shape[axis], False)
    expected = dst.scatter_reduce(axis, index, src, {"add": "sum", "max": "amax", "min": "amin"}[combine])
    for mode in "explicit", "off":
        out = scattered(gpu[1], dst, index, src, axis, combine, gather_mode=mode, num_warps=2 ** (seed % 4))
        assert_same(out, to_numpy(expected))
