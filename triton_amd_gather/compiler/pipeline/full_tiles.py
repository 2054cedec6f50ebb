"""Splits a pipelined loop in two, so that only its last iterations pay for their masks."""

from ..analysis.full_tiles import iterations_true
from ..ir import Op, Value
from ..ir.views import For
from ..planning.plan import Ring
from ..symbolic import algebra as a
from .body import Body
from .emit import Scope
from .work import Work


def split_off_full_tiles(ring: Ring, work: Work, before: Scope, body: Body) -> list[Op]:
    """The loops that replace the ring's: one over the full tiles, if there are any, and the original for the rest."""
    loop, tracer, full = ring.loop, ring.tracer, ring.full_tiles
    if full is None:
        return [loop]
    count = full.count
    masks = [mask for copy in ring.copies for mask in copy.engine.finished_masks(copy)]
    lasting = [iterations_true(condition, tracer) for mask in masks for condition in a.conjuncts(mask)]
    needs_fills = None in lasting
    for iterations in () if needs_fills else filter(None, lasting):
        count = a.binary("minsi", count, iterations)
    if work.is_split and ring.unmasked:
        count = a.binary("minsi", count, a.binary("maxsi", a.sub(ring.unmasked.count, ring.form.distance), 0))
    start, end, step = map(tracer.element, For(loop).bounds)
    middle = before.value(a.select(a.compare("slt", count, tracer.trips), a.add(start, a.mul(count, step)), end))

    values: dict[Value, Value] = {}
    main = loop.clone(values)
    twin = dict(zip(loop.nested(), main.nested(), strict=True))
    always = {body.is_full: before.builder.constant(1, "i1")}
    for op in full.comparisons:
        always[twin[op].result] = before.builder.constant(1, op.result.type)
    main.replace_uses(always)
    for op in () if needs_fills else body.fills:
        twin[op].replace_with([])
    main.operands[1] = loop.operands[0] = middle
    loop.operands[3:] = main.results
    return [main, loop]
