"""Gives each access an engine and an LDS layout."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..analysis.access import Refusal, RowAccess
from ..analysis.consumers import Reader
from ..ir.views import Store
from ..symbolic.expr import ROWS, Expr, walk
from ..targets import MAX_WAIT_COUNT, TDM_IN_FLIGHT
from .banks import choose_layouts
from .engine import CompileOptions, Copy, Engine


@dataclass(frozen=True, eq=False)
class Candidate:
    """An access that an engine can move."""

    access: RowAccess
    engine: Engine
    readers: tuple[Reader, ...]
    feeds_dot: bool
    observed: Expr
    no_dma: Refusal | None = None
    """Why only registers can."""

    @property
    def bytes(self) -> int:
        return self.access.rows * self.access.row_bytes


def choose_engine(access: RowAccess, options: CompileOptions, is_gather: bool, by_dma: bool) -> Engine | Refusal:
    """The first legal engine that the access suits better than those after it."""
    offers = _offers(access, options)
    legal = [offer for offer in offers if isinstance(offer, Engine) and (offer.is_dma or not by_dma)]
    if wanted := options.recipe.engine:
        dma = [engine for engine in legal if engine.is_dma]
        fitting = {
            "dma": dma[:1] if is_gather else dma,
            "lanes": [engine for engine in dma if not engine.borrows_rows],
            "registers": [engine for engine in legal if not engine.is_dma],
        }
        legal = fitting[wanted] or dma or legal
    for place, engine in enumerate(legal):
        if all(engine.suits(access, options, rival) for rival in legal[place + 1 :]):
            return engine
    no_stores = f"{options.target.arch} has no DMA out of LDS, so rows leave by vector stores; only gfx1250 has"
    return offers[0] if offers else Refusal(no_stores)


def why_no_dma(access: RowAccess, options: CompileOptions) -> Refusal | None:
    """None if some DMA could move it."""
    offers = _offers(access, options)
    has_dma = any(isinstance(offer, Engine) and offer.is_dma for offer in offers)
    return None if has_dma else next(offer for offer in offers if isinstance(offer, Refusal))


def _offers(access: RowAccess, options: CompileOptions) -> list[Engine | Refusal]:
    return [kind.offer(access, options) for kind in options.engines if kind.stores == bool(Store.of(access.op))]


def lay_out(candidates: Sequence[Candidate], options: CompileOptions, compact: bool) -> tuple[Copy, ...]:
    """With `compact`, no LDS is spent on padding."""
    groups: dict[object, list[Candidate]] = {}
    for candidate in candidates:
        access = candidate.access
        indices = frozenset(x for x in walk([access.address], ROWS) if x.op in ("load", "table"))
        key = (indices or access.op, access.rows, access.row_bytes, access.element, type(candidate.engine))
        groups.setdefault((*key, candidate.engine.lane_bytes), []).append(candidate)
    copies = {}
    for group in groups.values():
        first, target = group[0], options.target
        rows, row_bytes, element = first.access.rows, first.access.row_bytes, first.access.element_bytes
        constraints = first.engine.constraints(first.access, target)
        layouts = choose_layouts(
            rows, row_bytes, element, tuple(c.readers for c in group), constraints, target, compact
        )
        for c, layout in zip(group, layouts, strict=True):
            copies[c.access.op] = Copy(c.access, c.engine, layout, c.observed)
    return tuple(copies[candidate.access.op] for candidate in candidates)


def most_in_flight(candidates: Sequence[Candidate | Copy], options: CompileOptions) -> int:
    """The most tiles that the wait counters can tell apart."""
    queued: Counter[str] = Counter()
    for candidate in candidates:
        counter, count = candidate.engine.queued(candidate.access, options)
        queued[counter] += count
    most = (((TDM_IN_FLIGHT if name == "tensor" else MAX_WAIT_COUNT) // n) for name, n in queued.items() if n)
    return max(1, min(most, default=1))
