"""Gives each access an engine and an LDS layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..analysis.access import Refusal, RowAccess
from ..analysis.consumers import Reader
from ..analysis.runs import find_runs
from ..symbolic.algebra import TRUE
from ..symbolic.expr import ROWS, Expr, walk
from ..symbolic.linear import base_and_offset, is_small
from ..targets import MAX_WAIT_COUNT, TDM_IN_FLIGHT, TDM_LIST_ROWS
from . import cost
from .banks import choose_layouts, lane_freedom, tdm_freedom
from .legality import check_tdm, lane_bytes
from .plan import Copy, Engine, Launch


@dataclass(frozen=True)
class Candidate:
    """An access that an engine can move."""

    access: RowAccess
    engine: Engine
    readers: tuple[Reader, ...]
    feeds_dot: bool
    observed: Expr


def choose_engine(access: RowAccess, launch: Launch, is_gather: bool) -> Engine | Refusal:
    refusal = check_tdm(access) if launch.target.has_tdm else None
    width = lane_bytes(access, launch.target, launch.threads)
    prefers_tdm = isinstance(width, Refusal) or cost.suits_tdm(access, launch, is_gather, width)
    if launch.target.has_tdm and refusal is None and prefers_tdm:
        size = launch.rows_per_wave(access)
        # A run needs no index list, and the row bound masks it. Runs shorter than a list would take more instructions.
        while (runs := find_runs(access, size)) is None and size > TDM_LIST_ROWS:
            size //= 2
        return Engine("tdm_tile", runs=runs) if runs else Engine("tdm_gather")
    return refusal or width if isinstance(width, Refusal) else Engine("lanes", width)


def lay_out(candidates: Sequence[Candidate], launch: Launch, compact: bool) -> tuple[Copy, ...]:
    """With `compact`, no LDS is spent on padding."""
    groups: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        access = candidate.access
        indices = frozenset(x for x in walk([access.address], ROWS) if x.op in ("load", "table"))
        key = (indices or access.op, access.rows, access.row_bytes, access.element, candidate.engine.name)
        groups.setdefault((*key, candidate.engine.lane_bytes), []).append(candidate)
    copies = {}
    for group in groups.values():
        first, target = group[0], launch.target
        rows, row_bytes, element = first.access.rows, first.access.row_bytes, first.access.element_bytes
        if first.engine.name == "lanes":
            freedom = lane_freedom(row_bytes, first.engine.lane_bytes, target)
        else:
            freedom = tdm_freedom(row_bytes, gathered=first.engine.name == "tdm_gather")
        layouts = choose_layouts(rows, row_bytes, element, tuple(c.readers for c in group), freedom, target, compact)
        for c, layout in zip(group, layouts, strict=True):
            copies[c.access.op] = Copy(c.access, c.engine, layout, c.observed)
    return tuple(copies[candidate.access.op] for candidate in candidates)


def uses_buffer_form(access: RowAccess, launch: Launch) -> bool:
    return launch.target.has_buffer_to_lds and is_small(base_and_offset(access.address)[0])


def deepest_ring(candidates: Sequence[Candidate | Copy], launch: Launch) -> int:
    """The most buffers that the wait counters can keep busy."""
    tdm = lanes = 0
    for candidate in candidates:
        access, engine = candidate.access, candidate.engine
        if engine.name != "lanes":
            tdm += -(-launch.rows_per_wave(access) // (engine.runs.size if engine.runs else TDM_LIST_ROWS))
        elif access.mask is not TRUE and not uses_buffer_form(access, launch):
            return 2  # a wave skips a load whose lanes are all masked, so only a wait for everything is exact
        else:
            lanes += -(-access.rows * access.row_bytes // (engine.lane_bytes * launch.threads))
    return max(2, 1 + min(TDM_IN_FLIGHT // max(tdm, 1), MAX_WAIT_COUNT // max(lanes, 1)))
