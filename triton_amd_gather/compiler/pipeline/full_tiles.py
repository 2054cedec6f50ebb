"""Splits a pipelined loop in two, so that only its last iterations pay for their masks."""

from ..analysis.consumers import is_elementwise
from ..analysis.full_tiles import iterations_true
from ..analysis.reductions import depends_on_order
from ..analysis.tracing import before_conversions
from ..ir import Builder, Op, Value, element_type
from ..ir.fences import fenced
from ..ir.views import Dot, For
from ..planning.plan import Ring
from ..symbolic import algebra as a
from .body import Body
from .emit import Scope
from .work import Work

_FUSED = ("f16", "bf16", "f32", "f64")
"""The types that have a fused multiply-add."""
_ROUNDED = (*Dot.NAMES, "math.fma", "math.exp2", "math.exp")
_KEEP_BOUNDS = ("arith.andi", "tt.broadcast", "tt.expand_dims", "ttg.convert_layout")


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
    if tiles := ring.marked_bounds_last:  # A tile past the end is not loaded, whatever its bounds say.
        lead = max(staged.lead for staged in body.pipeline.staged if staged.expr.op == "load" and staged.expr.data)
        ahead = a.binary("maxsi", a.sub(tiles, lead), 0)
        count = a.binary("minsi", count, a.select(a.compare("slt", tiles, tracer.trips), ahead, tiles))
    start, end, step = For(loop).bounds
    has_rest, builder = a.compare("slt", count, tracer.trips), before.builder
    # Triton works out the counter's alignment from these ops, and from that the width of the body's loads and stores.
    skipped = builder.value("arith.muli", [before.value(a.select(has_rest, count, 0)), step], start.type)
    middle = builder.value("arith.addi", [start, skipped], start.type)
    ends = [
        builder.value("arith.select", [before.value(has_rest), *x], start.type) for x in ((middle, end), (end, start))
    ]

    values: dict[Value, Value] = {}
    main = loop.clone(values)
    twin = dict(zip(loop.nested(), main.nested(), strict=True))
    always = {body.is_full: before.builder.constant(1, "i1")}
    for op in full.comparisons:
        always[twin[op].result] = before.builder.constant(1, op.result.type)
    _fence_masked_floats(main, {twin[op].result for op in full.comparisons})
    main.replace_uses(always)
    for op in () if needs_fills else body.fills:
        twin[op].replace_with([])
    loop.operands[0], (main.operands[1], loop.operands[1]) = middle, ends
    loop.operands[3:] = main.results
    return [main, loop]


def _fence_masked_floats(loop: Op, masks: set[Value]) -> None:
    """Keep a tile's bits the same in both loops. LLVM could fuse a product and a sum where no mask parts them."""
    users, from_dots, bounds = loop.users(), set[Value](), set(masks)
    for op in list(loop.nested()):
        if Dot.of(op) or (is_elementwise(op) and not from_dots.isdisjoint(op.operands)):
            from_dots.update(op.results)
        if masks.isdisjoint(op.operands):
            continue
        bounds.update(op.results if op.name in _KEEP_BOUNDS and masks.intersection(op.operands) <= bounds else ())
        masks.update(result for result in op.results if element_type(result.type).startswith("i"))
        if _picks_a_result(op) and op.operands[0] in bounds:
            continue
        if is_elementwise(op) and element_type(op.result.type) in _FUSED and not _picks_a_load(op):
            builder = Builder(op.loc)
            fence = fenced(builder, op.result, op.result in from_dots)
            op.replace_with([op, *builder.ops])
            for user in users.get(op.result, ()):
                if user.name != "tt.reduce" or depends_on_order(user):  # A maximum fuses with nothing.
                    user.operands = [fence if operand is op.result else operand for operand in user.operands]


def _picks_a_result(op: Op) -> bool:
    """Whether `op` masks what is no product for LLVM, as is one that `prepare/masks.py` has rounded."""
    source = op.operands[1].op if op.name == "arith.select" else None
    return source is not None and source.name in _ROUNDED


def _picks_a_load(op: Op) -> bool:
    source = before_conversions(op.operands[1]).op if op.name == "arith.select" else None
    return source is not None and source.name in ("tt.load", "ttg.local_load")
