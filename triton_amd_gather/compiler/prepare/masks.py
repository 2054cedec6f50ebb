"""Simplifies the masks of a loop's `tl.where`, and keeps the bits from depending on what LLVM knows of them."""

import functools
from collections.abc import Callable

from ..analysis.effects import Effects
from ..analysis.full_tiles import always_holds, is_loaded
from ..analysis.observability import unseen_unless
from ..analysis.reductions import behind, is_sum
from ..analysis.tracing import Tracer
from ..ir import Builder, Op, Value, element_type, shape_of
from ..ir.fences import unfused
from ..ir.views import Constant, For


def drop_true_masks(loop: Op) -> bool:
    """Stock mostly drops them too, and then fuses a product before one with a sum after it. Say if there was any."""
    selects = _selects_before_sums(loop)
    for op in selects:
        _drop(op, loop, lambda masks, _, tracer: [mask for mask in masks if always_holds(mask, tracer)])
    return not set(selects).issubset(loop.nested())


def round_masked_products(loop: Op) -> bool:
    """Keep each product that passes a mask out of the sum after it, and say whether there was any.

    LLVM would fuse the two wherever it can see through the mask, which differs from one binary to another.
    """
    before, selects = Builder(loop.loc), [op for op in _selects_before_sums(loop) if not _is_opaque(op, loop)]
    for op in selects:
        builder = Builder(op.loc)
        for place, arm in enumerate(op.operands[1:], 1):
            if _may_be_a_product(arm, loop):
                op.operands[place] = unfused(builder, arm, before)
        op.replace_with([*builder.ops, op])
    loop.replace_with([*before.ops, loop])
    return bool(selects)


def drop_row_masks(loop: Op) -> None:
    """Take out those of rows that are never stored, such as padded query heads, where they are one of several."""
    for op in [op for op in loop.body.ops if op.name == "arith.select" and element_type(op.result.type) == "f32"]:
        if len(_conjuncts(op.operands[0])) > 1 and len(shape_of(op.operands[0].type)) == 2:
            _drop(op, loop, unseen_unless)


def _selects_before_sums(loop: Op) -> list[Op]:
    """Those that may stand between a product and a sum, in program order."""
    ops = list(loop.nested())
    passed = behind(x for op in ops if is_sum(op) for x in op.operands)
    return [op for op in ops if op.name == "arith.select" and op in passed and _may_be_a_product(op.result, loop)]


def _may_be_a_product(value: Value, loop: Op) -> bool:
    return any(op.name == "arith.mulf" and loop.defines(op.result) for op in behind([value]))


def _is_opaque(select: Op, loop: Op) -> bool:
    mask, _, other = select.operands
    return bool(For.of(loop) and Constant.of(other.op)) and is_loaded(mask, _tracer(loop))


def _tracer(loop: Op) -> Tracer:
    *_, function, _ = loop.ancestors()
    return Tracer(loop, Effects(function))


def _drop(select: Op, loop: Op, needless: Callable[[list[Value], Value, Tracer], list[Value]]) -> None:
    masks = _conjuncts(select.operands[0])
    dropped = needless(masks, select.result, _tracer(loop))
    if not (kept := [mask for mask in masks if mask not in dropped]):
        loop.replace_uses({select.result: select.operands[1]})
        select.replace_with([])
    elif dropped:
        builder = Builder(select.loc)
        select.operands[0] = functools.reduce(functools.partial(builder.arith, "andi"), kept)
        select.replace_with([*builder.ops, select])


def _conjuncts(mask: Value) -> list[Value]:
    found, stack = {}, [mask]
    while stack:
        if (value := stack.pop()) not in found:
            found[value] = value.op is None or value.op.name != "arith.andi"
            stack.extend(reversed(value.op.operands) if value.op and not found[value] else ())
    return [value for value, is_whole in found.items() if is_whole]
