"""Fused kernels or the library's matmul: by a rule of thumb, or under max-autotune by timing both."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from triton.runtime.errors import OutOfResources

from ..compat.torch.inductor_graphs import library_grouped_mm, size_hint, times_of
from ..ops import launch
from ..ops.launch import Tile
from ..ops.problem import Problem

# Round assumptions about a recent Instinct GPU. None is a measurement.
_FLOPS_PER_BYTE = {2: 256, 4: 24}
"""What the matrix units do, by element size, in the time that memory moves one byte."""
_LIBRARY_LEAD = 0.25
"""The share of its own time by which the library's matmul beats Triton's."""
_LAUNCH_BYTES = 16 << 20
"""What memory moves in the time of one more launch."""
_WAIT_LAUNCHES = 4
"""How many launches take as long as a wait on the host."""
_SPLIT_K_DEPTH, _SPLIT_K_TILES = 4096, 32
"""With sums this long in so few tiles, the library splits them across compute units, and the kernel does not."""
_ONE_GROUPED_KERNEL = ("ROCM_ALLOW_GROUP_GEMM_CK", "ROCM_ALLOW_GROUP_GEMM_CK_TILE")


def hinted_tile(problem: Problem) -> Tile:
    return launch.default_tile(problem, size_hint)


def _elements(shape: Sequence[int]) -> int:
    return math.prod(map(size_hint, shape))


def _library_launches(problem: Problem) -> int:
    """By default, ROCm's grouped matmul copies the offsets to the host, and launches a matmul for each group."""
    if problem.offsets is None or any(os.environ.get(name) == "1" for name in _ONE_GROUPED_KERNEL):
        return 1
    return _WAIT_LAUNCHES + size_hint(problem.groups)


def _unsuited(problem: Problem) -> str | None:
    (m, n, k), tile = map(size_hint, problem.sizes), hinted_tile(problem)
    if any(launch.layout(operand) != launch.picks(operand) for operand in problem.gathered):
        return "the table's rows are not contiguous, so no DMA can move them"
    if problem.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return "the library may use TF32, and the kernel does not"
    groups = max(size_hint(problem.groups), 1)
    depth = k // groups if problem.grouping == "depth" else k
    tiles = -(-m // tile.m) * -(-n // tile.n) * (1 if problem.grouping == "rows" else groups)
    if depth >= _SPLIT_K_DEPTH and tiles < _SPLIT_K_TILES and _library_launches(problem) == 1:
        return f"a {m} x {n} result is too few tiles to share out sums of {depth} terms"
    return None


def library_wins(problems: Sequence[Problem], sharers: int) -> str | None:
    """Why one library call is expected to be faster, temporaries and all. So many matmuls share the gathered rows."""
    if reason := next(filter(None, map(_unsuited, problems)), None):
        return reason
    last, size = problems[-1], problems[-1].dtype.itemsize
    gathered = [_elements(operand.shape) for problem in problems for operand in problem.gathered]
    saved = (2 * size * sum(gathered) + _LAUNCH_BYTES * bool(gathered)) / sharers
    saved += (2 * size * _elements(last.shape) + _LAUNCH_BYTES) * bool(last.scatter)
    saved += _LAUNCH_BYTES * (_library_launches(last) - len(problems))
    saved -= sum(2 * 4 * _elements(problem.shape) for problem in problems if problem.partial)
    flops = sum(2 * _elements(p.sizes) * (size_hint(p.groups) if p.grouping == "batch" else 1) for p in problems)
    if saved >= _LIBRARY_LEAD * flops / _FLOPS_PER_BYTE[size]:
        return None
    if saved < 0:
        return f"{len(problems)} kernels, one for each piece of the cat, cost more than the copy that they save"
    return "a {} x {} x {} matmul is bound by arithmetic, where the library leads".format(*map(size_hint, last.sizes))


def _example(problem: Problem) -> Problem:
    """Real tensors of the same layout, with indices spread over the rows. Torch's own generator is left alone."""
    generator = torch.Generator(problem.left.table.device).manual_seed(0)

    def like(fake: Any, indexed: Any = None) -> Any:
        if fake is None:
            return None
        shape, strides = [*map(size_hint, fake.shape)], [*map(size_hint, fake.stride())]
        length = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        storage = torch.empty(length, dtype=fake.dtype, device=generator.device)
        if indexed is None:
            return storage.normal_(generator=generator).as_strided(shape, strides)
        return storage.random_(size_hint(indexed.shape[0]), generator=generator).as_strided(shape, strides)

    def rows(part: Any) -> Any:
        """An operand or a scatter."""
        return part and type(part)(like(part[0]), like(part[1], part[0]), *part[2:])

    offsets = None
    if problem.offsets is not None:
        groups, length = size_hint(problem.groups), size_hint(problem.sizes[0 if problem.grouping == "rows" else 2])
        offsets = (torch.arange(1, groups + 1, device=generator.device) * length // groups).int()
    left, right, bias, scatter = map(rows, (problem.left, problem.right, problem.bias, problem.scatter))
    return Problem(left, right, problem.dtype, offsets, bias, like(problem.scale), scatter, problem.partial)


def _runs(call: Callable[[], Tensor]) -> bool:
    try:
        call()
    except OutOfResources:
        return False
    return True


def _timed(problem: Problem) -> tuple[float, float, Tile]:
    """The time of the gather, the library's matmul and the scatter; and the least time of the kernel, with its tile."""
    first = hinted_tile(problem)
    small = first._replace(m=min(first.m, 64), n=min(first.n, 64))
    wide = first._replace(n=256, num_warps=8) if size_hint(problem.sizes[1]) > 128 else first
    large = wide._replace(m=wide.n, num_warps=8) if first.m == first.n == 128 else wide
    tiles = list(dict.fromkeys([first, first._replace(num_stages=3), small, wide, large]))

    def candidates() -> list[Callable[[], Tensor]]:
        example = _example(problem)
        tiles[:] = [tile for tile in tiles if _runs(functools.partial(launch.run, example, tile))]
        library = functools.partial(example.unfused, library_grouped_mm)
        return [library, *(functools.partial(launch.run, example, tile) for tile in tiles)]

    library, *ours = times_of(candidates, problem.left.table.device)
    return library, *min(zip(ours, tiles, strict=True), key=lambda pair: pair[0], default=(math.inf, first))


def tuned_tiles(problems: Sequence[Problem]) -> list[Tile] | None:
    """The fastest tiles, or None if the library is faster."""
    library, ours, tiles = zip(*map(_timed, problems), strict=True)
    return list(tiles) if sum(ours) < sum(library) else None
