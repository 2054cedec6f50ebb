"""Plans a ring's copies for the tiles that no bound such as `j + arange < n` cuts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce

from ..analysis.full_tiles import iterations_true
from ..analysis.tracing import Tracer
from ..symbolic import algebra as a
from ..symbolic.code import lasting
from ..symbolic.expr import COLUMNS, Expr
from .engine import Copy
from .plan import Unmasked


def plan_unmasked(copies: Sequence[Copy], tracer: Tracer) -> Unmasked | None:
    """DMA gets a second form, without those bounds."""
    bounds, count = _bounds((c for copy in copies if copy.engine.is_dma for c in a.conjuncts(copy.access.mask)), tracer)
    shorter = []
    for copy in copies:
        access = replace(copy.access, mask=a.given(copy.access.mask, a.all_of(*bounds)))
        shorter.append(replace(copy, access=access, engine=copy.engine.with_fewer_masks(access)))
    return Unmasked(count, tuple(shorter)) if bounds else None


def mark_bounds(copies: Sequence[Copy], tracer: Tracer) -> Unmasked | None:
    """What registers carry into the next iteration must be the same in both loops, so their bounds are only marked."""
    masks = [[] if copy.engine.is_dma else a.conjuncts(copy.access.mask) for copy in copies]
    bounds, count = _bounds((c for mask in masks for c in mask if not c.deps & COLUMNS), tracer)
    marked = (
        replace(copy, access=replace(copy.access, mask=a.all_of(*(lasting(c) if c in bounds else c for c in mask))))
        if mask
        else copy
        for copy, mask in zip(copies, masks, strict=True)
    )
    return Unmasked(count, tuple(marked)) if bounds else None


def _bounds(conditions: Iterable[Expr], tracer: Tracer) -> tuple[list[Expr], Expr]:
    """Those of the conditions that hold until the last iterations, and in how many all of them do."""
    counts = {c: count for c in dict.fromkeys(conditions) if (count := iterations_true(c, tracer)) is not None}
    return list(counts), reduce(lambda x, y: a.binary("minsi", x, y), counts.values(), tracer.trips)
