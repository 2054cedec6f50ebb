"""Moves arithmetic to another layout, so that no tile has to pass through LDS to meet it."""

from ..analysis.consumers import is_elementwise
from ..analysis.reductions import product_in
from ..ir import Builder, Module, Op, Value, shape_of
from ..ir.encodings import sliced
from ..ir.types import with_layout
from ..ir.views import Constant

_SOURCES = ("tt.splat", "tt.make_range", "arith.constant")
_SHAPING = ("tt.broadcast", "tt.expand_dims", "tt.addptr")
_ENDS = ("ttg.convert_layout", "tt.store", "amdg.buffer_store")

Known = dict[tuple[Value, str], Value]


def is_computed(op: Op) -> bool:
    """Whether the op can give its result in any layout."""
    return len(op.results) == 1 and (is_elementwise(op) or op.name in (*_SOURCES, *_SHAPING))


def recomputed(builder: Builder, value: Value, layout: str, known: Known) -> Value:
    """`value` in `layout`. Only what is not computed, such as a loaded tile, is converted."""
    if not shape_of(value.type):
        return value
    if (value, layout) not in known:
        op, type = value.op, with_layout(value.type, layout)
        if op is None or not is_computed(op):
            result = builder.value("ttg.convert_layout", [value], type)
        elif op.name == "ttg.convert_layout":
            # A product that came through an exchange was rounded, and LLVM must not get to fuse it now.
            (source,) = op.operands
            result = (
                builder.value(op.name, [source], type)
                if product_in(source)
                else recomputed(builder, source, layout, known)
            )
        elif constant := Constant.of(op):
            result = builder.filled(constant, type)
        else:
            inner = sliced(layout, op.integer("axis")) if op.name == "tt.expand_dims" else layout
            result = builder.block.append(
                op.clone({x: recomputed(builder, x, inner, known) for x in op.operands})
            ).result
            result.type = type
        known[value, layout] = result
    return known[value, layout]


def stay_in_layout(value: Value, source: Value, layout: str, module: Module) -> None:
    """Work on `source`, which is `value` in `layout`, if all that follows from `value` is arithmetic and then a store.

    It is all or nothing, as a conversion between a product and its sum would round the product.
    """
    chain, ends = {value}, []
    for op in module.op.nested():
        if not chain.isdisjoint(op.operands):
            if op.name in _ENDS:
                ends.append(op)
            elif is_elementwise(op):
                chain.update(op.results)
            else:
                return
    for op in ends:
        builder, known = Builder(op.loc), {(value, layout): source}
        op.operands = [recomputed(builder, x, layout, known) for x in op.operands]
        op.replace_with([*builder.ops, op])
