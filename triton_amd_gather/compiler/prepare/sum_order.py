"""Keeps each floating-point reduction in the layout that stock gives it, as the layout decides the order of its terms.

A kernel then has the same bits in all of its binaries, whichever layouts they have otherwise, and in stock's.
"""

from collections.abc import Iterator, Mapping

from ..analysis.reductions import depends_on_order
from ..analysis.tracing import before_conversions
from ..ir import Builder, Module, Op, Value, shape_of
from ..ir.encodings import MatrixEncoding, encoding_of, sliced
from ..ir.locations import named, names
from ..ir.types import layout_of, with_layout

_NAME = "amd_gather.sum."


def name_sums(module: Module) -> bool:
    """Name each in its location, which Triton's passes keep. Returns whether there is any."""
    sums = list(filter(depends_on_order, module.op.nested()))
    for number, op in enumerate(sums):
        op.loc = named(f"{_NAME}{number}", op.loc)
    return bool(sums)


def follow_dots(module: Module) -> bool:
    """Whether all have the layout of a dot's result, which nothing that we do to loads can change."""
    return all(isinstance(encoding_of(op.operands[0], module), MatrixEncoding) for _, op in named_sums(module))


def layouts_of_sums(module: Module) -> dict[str, str]:
    """The layout of each one's operands, by its name. Of a loop's, that in the loop and not in a peeled iteration."""
    by_depth = sorted(named_sums(module), key=lambda pair: len(list(pair[1].ancestors())))
    return {name: _layout(op, module) for name, op in by_depth}


def restore_layouts(module: Module, layouts: Mapping[str, str]) -> None:
    for name, op in list(named_sums(module)):
        if name in layouts and layouts[name] != _layout(op, module):
            _run_in(op, layouts[name])


def named_sums(module: Module) -> Iterator[tuple[str, Op]]:
    """Stock may split a sum into one in the loop and one after it. Their shapes tell them apart."""
    for op in filter(depends_on_order, module.op.nested()):
        if name := name_of_sum(op, module):
            yield f"{name} of {shape_of(op.operands[0].type)}", op


def name_of_sum(op: Op, module: Module) -> str | None:
    return next((name for name in names(module, op.loc)[:1] if name.startswith(_NAME)), None)


def _layout(op: Op, module: Module) -> str:
    return module.expand(layout_of(op.operands[0].type))


def _run_in(op: Op, layout: str) -> None:
    builder, function = Builder(op.loc), list(op.ancestors())[-1]

    def converted(value: Value, type: str) -> Value:
        if (source := before_conversions(value).op) and source.name == "tt.splat":
            return builder.value(source.name, source.operands, type)
        return value if type == value.type else builder.value("ttg.convert_layout", [value], type)

    def terms(value: Value) -> Value:
        """Stock does not round a product before it adds it, as an exchange between the lanes would."""
        type, source = with_layout(value.type, layout), before_conversions(value).op
        if source and source.name == "arith.mulf" and source.block is op.block:
            return builder.value(source.name, [converted(factor, type) for factor in source.operands], type)
        return converted(value, type)

    twin = op.clone({x: terms(x) for x in op.operands})
    builder.block.append(twin)
    for result in twin.results:
        result.type = with_layout(result.type, sliced(layout, op.integer("axis")) if op.name == "tt.reduce" else layout)
    function.replace_uses({old: converted(new, old.type) for old, new in zip(op.results, twin.results, strict=True)})
    op.replace_with(builder.ops)
