"""Fused kernel or library matmul: by a rule of thumb, or under max-autotune by timing both."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources

from ..compat.torch.inductor_graphs import fastest, size_hint
from ..ops.problem import Problem, Tile, default_tile

# Round assumptions about a recent Instinct GPU. None is a measurement; docs/inductor.md gives the reasoning.
_FLOPS_PER_BYTE = {2: 256, 4: 24}
"""What the matrix units do, by element size, in the time that memory moves one byte."""
_LIBRARY_LEAD = 0.25
"""The share of its own time by which the library's matmul beats Triton's."""
_LAUNCH_BYTES = 16 << 20
"""What memory moves in the time of one more launch."""
_SPLIT_K_DEPTH, _SPLIT_K_TILES = 4096, 32
"""With sums this long in so few tiles, the library splits them across compute units, and the kernel does not."""


def hinted_tile(problem: Problem) -> Tile:
    m, n, _ = map(size_hint, problem.sizes)
    return default_tile(m, n, problem.table.element_size())


def library_wins(problem: Problem) -> str | None:
    """Why the library is expected to be faster, temporaries and all."""
    (m, n, k), size, tile = map(size_hint, problem.sizes), problem.table.element_size(), hinted_tile(problem)
    if problem.layouts()[0] != "rows":
        return "the table's rows are not contiguous, so no DMA can move them"
    if size == 4 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "the library may use TF32, and the kernel does not"
    if k >= _SPLIT_K_DEPTH and -(-m // tile.m) * -(-n // tile.n) < _SPLIT_K_TILES:
        return f"a {m} x {n} result is too few tiles to share out sums of {k} terms"
    temporaries = [m * k] if problem.dest is None else [m * k, m * n]
    saved = sum(2 * size * elements + _LAUNCH_BYTES for elements in temporaries)
    if saved < _LIBRARY_LEAD * 2 * m * n * k / _FLOPS_PER_BYTE[size]:
        return f"a {m} x {n} x {k} matmul is bound by arithmetic, where the library leads"
    return None


def _example(problem: Problem) -> Problem:
    """Real tensors of the same layout, with indices spread over the rows. Torch's own generator is left alone."""
    generator = torch.Generator(problem.table.device).manual_seed(0)

    def like(fake: Any, indexed: Any = None) -> Any:
        if fake is None:
            return None
        shape, strides = [*map(size_hint, fake.shape)], [*map(size_hint, fake.stride())]
        length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        storage = torch.empty(length, dtype=fake.dtype, device=generator.device)
        if indexed is None:
            return storage.normal_(generator=generator).as_strided(shape, strides)
        return storage.random_(size_hint(indexed.shape[0]), generator=generator).as_strided(shape, strides)

    table, index, weight, bias, dest, dest_index = problem[:6]
    tensors = like(table), like(index, table), like(weight), like(bias), like(dest), like(dest_index, dest)
    return Problem(*tensors, *problem[6:])


def _runs(call: Callable[[], Tensor]) -> bool:
    try:
        call()
    except OutOfResources:
        return False
    return True


def tuned_tile(problem: Problem) -> Tile | None:
    """The fastest tile, or None if a gather and the library's matmul are faster than all of them."""
    first = hinted_tile(problem)
    small = first._replace(m=min(first.m, 64), n=min(first.n, 64))
    large = first._replace(n=256, num_warps=8) if size_hint(problem.sizes[1]) > 128 else first
    tiles = list(dict.fromkeys([first, first._replace(num_stages=3), small, large]))

    def candidates() -> list[Callable[[], Tensor]]:
        example = _example(problem)
        tiles[:] = [tile for tile in tiles if _runs(functools.partial(example.fused, tile))]
        return [example.unfused, *(functools.partial(example.fused, tile) for tile in tiles)]

    winner = fastest(candidates, problem.table.device)
    return tiles[winner - 1] if winner else None
