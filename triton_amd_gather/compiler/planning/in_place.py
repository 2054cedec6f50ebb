"""Plans the copies that are in no ring: stores, plain copies, and under `force` any load."""

from __future__ import annotations

from ...report import BY_RECIPE
from ..analysis.access import Refusal
from ..analysis.consumers import only_user
from ..analysis.sites import is_scatter
from ..analysis.tracing import Tracer, loaded_by
from ..ir import Op
from ..ir.views import Load, Store
from . import default
from .copies import Candidate, lay_out
from .forms import is_read_as_it_is
from .function import Function
from .plan import InPlace

_NO_LOOP = Refusal("it is in no `for` loop that could fetch it ahead, so DMA would only add a trip through LDS")


def plan_single(function: Function, op: Op) -> InPlace | None:
    """A site that is in no ring. Its DMA would be awaited at once, which only a store can gain by."""
    not_ahead, is_forced = function.refusals.get(op), function.options.mode == "force"
    if function.options.chooses and not is_scatter(op):
        function.decide(op, "stock", (not_ahead or _NO_LOOP).reason)
        return None
    found = function.candidate(op, Tracer(op, function.effects), by_dma=True)
    if isinstance(found, Candidate) and found.engine.stores and not is_forced:
        found = _check_store(function, found, is_loaded=False) or found
        is_forced = True
    if isinstance(found, Candidate) and is_forced:
        for compact in (False, True):
            (copy,) = lay_out([found], function.options, compact)
            if copy.layout.bytes <= function.budget:
                why = not_ahead.reason if not_ahead else "no loop runs ahead of it"
                function.decide(op, copy.engine.lowering, f"{copy.engine}, not overlapped: {why}")
                return InPlace(copy, function.effects.written_before(op))
        found = function.too_large(found.bytes)
    function.decide(op, "stock", (found if isinstance(found, Refusal) else not_ahead or _NO_LOOP).reason)
    return None


def plan_relay(function: Function, site: Op) -> InPlace | None:
    """A tile that is stored as it was loaded need not pass through registers."""
    if (pair := _copied(function, site)) is None or function.options.mode == "explicit":
        return None
    tracer = Tracer(pair[1], function.effects)
    load, store = (function.candidate(op, tracer, by_dma=True) for op in pair)
    if not isinstance(load, Candidate) or not isinstance(store, Candidate):
        return None
    is_alike = is_read_as_it_is(load.access) and load.access.column_axis == store.access.column_axis
    if not is_alike or load.bytes > function.budget:
        return None
    if function.options.chooses and (refusal := _check_store(function, store, is_loaded=True)):
        function.refusals[site] = refusal
        return None
    copies = [lay_out([tile], function.options, compact=True)[0] for tile in (load, store)]
    for copy in copies:
        function.decide(copy.access.op, copy.engine.lowering, f"{copy.engine}, with no trip through registers")
    return InPlace(copies[0], function.effects.written_before(pair[1]), copies[1])


def _copied(function: Function, site: Op) -> tuple[Op, Op] | None:
    """The load and the store of a plain copy, if `site` is one of them."""
    load = loaded_by(Store(site).tile) if Store.of(site) else site
    store = only_user(load.result, function.users) if load and Load.of(load) else None
    if load is None or store is None or not Store.of(store) or loaded_by(Store(store).tile) is not load:
        return None
    is_free = load.block is store.block and not function.verdicts.keys() & {load, store}
    return (load, store) if is_free and not function.effects.written_between(load, store) else None


def _check_store(function: Function, tile: Candidate, is_loaded: bool) -> Refusal | None:
    wanted = function.options.recipe.scatter
    if wanted is None:
        return default.check_store(tile, is_loaded)
    return None if wanted else Refusal(BY_RECIPE)
