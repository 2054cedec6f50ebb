"""Writes out which of a loop's products are rounded before they are added, as LLVM chooses in stock's binary.

Left to itself, LLVM would choose otherwise in ours, and differently in each of a kernel's binaries.
"""

from collections.abc import Callable, Collection, Mapping

from ..analysis.access import Refusal
from ..analysis.reductions import behind, product_in
from ..ir import Builder, Module, Op, Value, element_type, shape_of
from ..ir.fences import fenced, rounded
from ..ir.locations import named, names, on_line

Opcodes = Mapping[int, set[str]]
"""Those that each named op has in stock's binary, by its number."""

_NAME = "amd_gather.term."
_SUMS = ("arith.addf", "arith.subf")
_FUSED = ("f16", "f32", "f64")
_SPREADING = ("tt.broadcast", "tt.expand_dims", "tt.splat")
_STEADY = ("tanh", "erf", "sin", "cos", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")
"""Common functions of the math library whose bits are the same however their elements are paired."""
_EXACT = ("floor", "ceil", "trunc", "rint", "round", "fabs", "isnan", "isinf", "isfinite")


def name_arithmetic(module: Module) -> None:
    """Number each sum and product in its location, which Triton's passes keep."""
    ops = (op for op in module.op.nested() if op.name in (*_SUMS, "arith.mulf"))
    for number, op in enumerate(op for op in ops if next(op.ancestors()).name not in ("tt.reduce", "tt.scan")):
        op.loc = named(f"{_NAME}{number}", op.loc)


def number_of(op: Op, module: Module) -> int | None:
    found = names(module, op.loc)[:1] if op.name in (*_SUMS, "arith.mulf") else []
    return next((int(name.removeprefix(_NAME)) for name in found if name.startswith(_NAME)), None)


def follow_stock(
    loop: Op, module: Module, in_stock: Callable[[], Opcodes], shapes: Collection[tuple[int, ...]] | None = None
) -> tuple[bool, Refusal | None]:
    """Say whether the loop has a sum of a product, and why one keeps other bits. `shapes` limits the sums to those."""
    to_round, has_any, refusal = dict[Op, None](), False, None

    def has(op: Op, *words: str) -> bool:
        number = number_of(op, module)
        return number is not None and any(word in opcode for opcode in in_stock().get(number, ()) for word in words)

    # A deferred sum has no number: it is the same code in every binary.
    for op in [op for op in loop.nested() if op.name in _SUMS and number_of(op, module) is not None]:
        terms = {n: found for n, x in enumerate(op.operands) if (found := _products_behind(x, loop))}
        is_wanted = shapes is None or shape_of(op.result.type) in shapes
        if not terms or element_type(op.result.type) not in _FUSED or not is_wanted:
            continue
        chains = {n: chain for n in terms if (chain := _product(op.operands[n], op))}
        is_fused, is_rounded = has(op, "_fma", "_mad", "_mac"), has(op, "_add_f", "_sub_f", "_subrev_f")
        # Of two products, the one that is fused has no instruction of its own.
        places = [n for n, found in terms.items() if len(terms) == 1 or not any(has(x, "_mul_f") for x in found)]
        if is_fused and (is_rounded or not any(product_in(op.operands[n]) for n in places)):
            refusal = Refusal(
                f"stock's binary rounds only some of the products in the sum{on_line(module, op)}, which ours cannot "
                "repeat bit for bit; write that sum with tl.fma, set TRITON_DEFAULT_FP_FUSION=0, or use the mode `fast`"
            )
        if is_rounded and not is_fused:
            to_round |= dict.fromkeys(chain[0] for chain in chains.values())
        elif chains:
            place = next(n for n in (*places, *chains) if n in chains)
            _fuse(op, place, chains[place])
        has_any |= bool(chains)
    before = Builder(loop.loc)
    for product in to_round:
        _round(product, before)
    loop.replace_with([*before.ops, loop])
    return has_any, refusal


def _products_behind(term: Value, loop: Op) -> list[Op]:
    return [op for op in behind([term]) if op.name == "arith.mulf" and loop.defines(op.result)]


def _product(term: Value, sum: Op) -> list[Op]:
    """The multiplication in the sum's own block that gives `term`, and the ops that spread it out. Or nothing."""
    if term.op is None or term.block is not sum.block:
        return []
    inner = _product(term.op.operands[0], sum) if term.op.name in _SPREADING else []
    return [*inner, term.op] if inner or term.op.name == "arith.mulf" else []


def _fuse(sum: Op, place: int, chain: list[Op]) -> None:
    builder, type, operands = Builder(sum.loc), sum.result.type, list(chain[0].operands)
    for spreading in chain[1:]:
        operands = [builder.block.append(spreading.clone({spreading.operands[0]: x})).result for x in operands]
    operands.append(sum.operands[1 - place])
    if sum.name == "arith.subf":
        subtracted = 0 if place else 2
        operands[subtracted] = builder.value("arith.negf", [operands[subtracted]], type)
    builder.replace(sum, builder.value("math.fma", operands, type))


def _round(product: Op, before: Builder) -> None:
    builder = Builder(product.loc)
    if element_type(product.result.type) == "f32":
        builder.replace(product, rounded(builder, product, before))
    else:
        builder.replace(product, fenced(builder, builder.block.append(product.clone({})).result, differs_by_lane=False))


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
