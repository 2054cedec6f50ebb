"""Decides which of a loop's loads join its ring."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from ...report import BY_RECIPE
from ..analysis.access import Refusal
from ..analysis.consumers import feeds_dot, still_needed
from ..analysis.effects import is_volatile
from ..analysis.storages import is_unbounded_write
from ..analysis.tracing import Tracer
from ..ir import Op, shape_of
from ..ir.views import For, Load
from . import default
from .copies import Candidate
from .function import Function
from .plan import Fitted, Ring
from .rings import completed, fit_ring, vector_loads, with_vectors


def loop_of(op: Op) -> Op | None:
    """The `for` loop that runs `op` at most once in each iteration."""
    outer = next(outer for outer in op.ancestors() if outer.name != "scf.if")
    return outer if (loop := For.of(outer)) and not loop.is_unsigned else None


def plan_loop(function: Function, loop: Op, gathers: list[Op]) -> Ring | None:
    if barrier := next((op for op in loop.nested() if is_volatile(op) or is_unbounded_write(op)), None):
        function.refusals |= dict.fromkeys(gathers, function.cannot_overtake(barrier))
        return None
    tracer, options, budget = Tracer(loop, function.effects), function.options, function.budget
    found = {op: function.candidate(op, tracer) for op in gathers}
    refusals = {op: why for op, c in found.items() if (why := c if isinstance(c, Refusal) else c.no_dma)}
    function.refusals |= refusals
    if len(refusals) == len(found):
        return None
    # A load that stayed in the body would wait behind the DMA, so the loop's other matrix operands join the ring.
    others = [op for op in loop.nested() if op not in found and _is_operand(function, op, loop)]
    found |= {op: function.candidate(op, tracer) for op in others}
    legal = [c for c in found.values() if isinstance(c, Candidate)]
    if default.are_small(legal, options):
        legal = [
            c if c.no_dma else cast(Candidate, function.candidate(c.access.op, tracer, by_dma=True)) for c in legal
        ]
    own = [c for c in legal if c.access.op in gathers and c.access.op not in refusals]
    operands = [c for c in legal if c in own or c.feeds_dot]
    attempts = (fit_ring(tracer, tiles, function.module, options, budget) for tiles in (operands, own))
    fitted = next(filter(None, attempts), None)
    if fitted and (crowding := default.check_beside(fitted, function.fitted, options)):
        fitted = Fitted(crowding, is_shallow=True)
    function.fitted += [fitted] if fitted else []
    ring = fitted.ring if fitted else None
    if ring and options.recipe.lower is False:
        ring = Refusal(BY_RECIPE)
    if not isinstance(ring, Ring):
        refusal = ring or function.too_large(sum(tile.bytes for tile in own))
        function.refusals |= {tile.access.op: refusal for tile in own}
        return None
    if not function.verdicts.keys().isdisjoint(ring.early_loads):  # It is part of a relay.
        ring = replace(ring, early_loads=())
    offers = (function.candidate(op, tracer, ranks=(1, 2)) for op in vector_loads(ring))
    vectors = [offer for offer in offers if isinstance(offer, Candidate)]
    no_dma = refusals | {vector.access.op: vector.no_dma for vector in vectors}
    ring = with_vectors(ring, vectors, options, budget)
    for copy in ring.copies:
        lead = ring.form.distance if copy.engine.is_dma else 1
        ahead = f"{lead} tile{'s' * (lead > 1)} ahead" if lead else "its indices ahead"
        how = f"{copy.engine}, {ahead} in a ring of {ring.depth}{', in a ping-pong' * bool(ring.form.slices)}"
        how += f", in turn {ring.turn_of(copy) + 1} of {len(ring.turns)}" * bool(ring.turns)
        how += ", with its first operands read ahead" * ring.form.reads_ahead
        how += "; loads after the loop start early" * bool(ring.early_loads)
        if why := no_dma.get(copy.access.op):
            how += f"; no DMA, as {why.reason}"
        if tracer.disjoint:
            how += "; a launch in which the loop's stores may alias its loads gets no prefetch"
        function.decide(copy.access.op, copy.engine.lowering, how)
    for op in set(gathers) - still_needed(loop, ring.accesses):
        function.refusals[op] = Refusal("it holds indices, which the loop loads ahead of their rows; leave it so")
    return completed(ring, function.module, options)


def _is_operand(function: Function, op: Op, loop: Op) -> bool:
    is_tile = Load.of(op) is not None and len(shape_of(op.result.type)) == 2 and loop_of(op) is loop
    return is_tile and min(shape_of(op.result.type)) > 1 and feeds_dot(op.result, function.users)
