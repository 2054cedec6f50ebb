"""Takes out of a loop's `tl.where` the masks of rows that are never stored, such as those of padded query heads."""

import functools

from ..analysis.effects import Effects
from ..analysis.observability import unseen_unless
from ..analysis.tracing import Tracer
from ..ir import Builder, Op, Value, element_type, shape_of


def drop_row_masks(loop: Op) -> None:
    """One mask is left in each, as LLVM could otherwise fuse a product before it with a sum after it."""
    for op in [op for op in loop.body.ops if op.name == "arith.select" and element_type(op.result.type) == "f32"]:
        if len(masks := _conjuncts(op.operands[0])) > 1 and len(shape_of(op.operands[0].type)) == 2:
            *_, function, _ = loop.ancestors()
            moot = unseen_unless(masks, op.result, Tracer(loop, Effects(function)))
            if moot and (kept := [mask for mask in masks if mask not in moot]):
                builder = Builder(op.loc)
                op.operands[0] = functools.reduce(functools.partial(builder.arith, "andi"), kept)
                op.replace_with([*builder.ops, op])


def _conjuncts(mask: Value) -> list[Value]:
    found, stack = {}, [mask]
    while stack:
        if (value := stack.pop()) not in found:
            found[value] = value.op is None or value.op.name != "arith.andi"
            stack.extend(reversed(value.op.operands) if value.op and not found[value] else ())
    return [value for value, is_whole in found.items() if is_whole]
