"""Keeps each floating-point reduction in the layout that stock gives it, as the layout decides the order of its terms.

A kernel then has the same bits in all of its binaries, whichever layouts they have otherwise, and in stock's.
"""

from collections.abc import Collection, Iterator, Mapping

from ..analysis.consumers import is_elementwise
from ..analysis.reductions import depends_on_order, product_in
from ..analysis.tracing import before_conversions
from ..ir import Builder, Module, Op, Value, element_type, shape_of
from ..ir.encodings import MatrixEncoding, encoding_of, sliced
from ..ir.fences import fenced
from ..ir.locations import named, names
from ..ir.types import layout_of, with_layout

_NAME = "amd_gather.sum."
_FUSED = ("f16", "f32", "f64")
_STEADY = ("tanh", "erf", "sin", "cos", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")
"""Common functions of the math library whose bits are the same however their elements are paired."""
_EXACT = ("floor", "ceil", "trunc", "rint", "round", "fabs", "isnan", "isinf", "isfinite")
_SPREADING = ("tt.broadcast", "tt.expand_dims", "tt.splat")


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


def fuse_products(loop: Op, module: Module, shapes: Collection[tuple[int, ...]] | None = None) -> bool:
    """Write out the loop's multiply-adds, and say whether there was any. With `shapes`, only single products of those.

    LLVM fuses them too, but the way in which it pairs the elements can keep it from that in one binary and not in
    another. Of two products it mostly takes the one with fewer uses, and then the one that is ready first.
    """
    users, depths, has_any = loop.users(), _depths(loop), False
    for op in [op for op in loop.nested() if op.name in ("arith.addf", "arith.subf")]:
        type, chains = op.result.type, {n: chain for n, x in enumerate(op.operands) if (chain := _product(x, op))}
        is_wanted = shapes is None or (shape_of(type) in shapes and not all(map(product_in, op.operands)))
        # A deferred sum is the same code in every binary, and gfx1250 packs it only as a product and a sum.
        if not chains or element_type(type) not in _FUSED or not is_wanted or _name(op, module):
            continue
        uses = {
            n: (any(_repeats(x, module) for x in chain), len(users[chain[0].result])) for n, chain in chains.items()
        }
        order = {n: depths[chain[0].result] if op.name == "arith.addf" else n for n, chain in chains.items()}
        *_, place = min((uses[n], order[n], n) for n in chains)
        builder, has_any = Builder(op.loc), True
        operands = list(chains[place][0].operands)
        for spreading in chains[place][1:]:
            operands = [builder.block.append(spreading.clone({spreading.operands[0]: x})).result for x in operands]
        operands.append(op.operands[1 - place])
        if op.name == "arith.subf":
            subtracted = 0 if place else 2
            operands[subtracted] = builder.value("arith.negf", [operands[subtracted]], type)
        builder.replace(op, builder.value("math.fma", operands, type))
    return has_any


def isolate_functions(loop: Op) -> bool:
    """Fence in the loop's calls of the math library, and say whether there was any.

    LLVM fuses the products inside one too, unless it has paired them with those of a neighbouring element.
    """
    calls = list(filter(_is_unsteady, loop.nested()))
    for op in calls:
        builder = Builder(op.loc)
        fences = {x: fenced(builder, x, differs_by_lane=False) for x in op.operands if element_type(x.type) == "f32"}
        builder.replace(op, fenced(builder, builder.block.append(op.clone(fences)).result, differs_by_lane=False))
    return bool(calls)


def _is_unsteady(op: Op) -> bool:
    symbol = (op.get("symbol") or "").strip('"')
    name = symbol.removeprefix("__ocml_").removesuffix("_f32")
    return symbol == f"__ocml_{name}_f32" and name not in (*_STEADY, *_EXACT)


def _product(term: Value, sum: Op) -> list[Op]:
    """The multiplication in the sum's own block that gives `term`, and the ops that spread it out. Or nothing."""
    if term.op is None or term.block is not sum.block:
        return []
    inner = _product(term.op.operands[0], sum) if term.op.name in _SPREADING else []
    return [*inner, term.op] if inner or term.op.name == "arith.mulf" else []


def _repeats(op: Op, module: Module) -> bool:
    """Whether `op` may put one element into several registers of a lane. A matrix instruction gives a lane one row."""
    if op.name not in ("tt.broadcast", "tt.splat"):
        return False
    layout, shape = encoding_of(op.result, module), shape_of(op.result.type)
    is_over_rows = shape_of(op.operands[0].type) == (1, shape[-1]) and len(shape) == 2
    return not (
        is_over_rows and isinstance(layout, MatrixEncoding) and shape[0] <= layout.instruction[0] * layout.waves[0]
    )


def _depths(loop: Op) -> dict[Value, tuple[int, int]]:
    """For each value, the latest op that it needs other than arithmetic, and the length of the arithmetic since."""
    depths = dict.fromkeys((x for op in (loop, *loop.nested()) for r in op.regions for b in r for x in b.args), (1, 0))
    for number, op in enumerate(loop.nested(), 2):
        source, length = max((depths.get(x, (0, 0)) for x in op.operands), default=(0, 0))
        is_arithmetic = is_elementwise(op) or op.name in (*_SPREADING, "tt.make_range")
        depths |= dict.fromkeys(op.results, (source, length + 1) if is_arithmetic else (number, 0))
    return depths


def named_sums(module: Module) -> Iterator[tuple[str, Op]]:
    """Stock may split a sum into one in the loop and one after it. Their shapes tell them apart."""
    for op in filter(depends_on_order, module.op.nested()):
        if name := _name(op, module):
            yield f"{name} of {shape_of(op.operands[0].type)}", op


def _name(op: Op, module: Module) -> str | None:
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
