"""Writes out which of a loop's products are rounded before they are added, as LLVM chooses in stock's binary.

Left to itself, LLVM would choose otherwise in ours, and differently in each of a kernel's binaries.
"""

from collections.abc import Callable, Collection, Iterable, Mapping

from ..analysis.access import Refusal
from ..analysis.reductions import behind, way_from_product
from ..ir import Builder, Module, Op, Value, element_type, shape_of
from ..ir.fences import fenced, unfused
from ..ir.locations import named, names, on_line

Opcodes = Mapping[int, set[str]]
"""Those that each named op has in stock's binary, by its number."""

_NAME = "amd_gather.term."
_SUMS = ("arith.addf", "arith.subf")
_FUSED = ("f16", "f32", "f64")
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
    before, has_any, refusal = Builder(loop.loc), False, None

    def has(op: Op, *words: str) -> bool:
        number = number_of(op, module)
        return number is not None and any(word in opcode for opcode in in_stock().get(number, ()) for word in words)

    # A deferred sum has no number: it is the same code in every binary.
    for op in [op for op in loop.nested() if op.name in _SUMS and number_of(op, module) is not None]:
        terms = {n: found for n, x in enumerate(op.operands) if (found := _products_behind(x, loop))}
        is_wanted = shapes is None or shape_of(op.result.type) in shapes
        if not terms or element_type(op.result.type) not in _FUSED or not is_wanted:
            continue
        chains = {n: chain for n in terms if (chain := way_from_product(op.operands[n]))}
        is_fused, is_rounded = has(op, "_fma", "_mad", "_mac"), has(op, "_add_f", "_sub_f", "_subrev_f")
        # Of two products, the one that is fused has no instruction of its own.
        places = [n for n, found in terms.items() if len(terms) == 1 or not any(has(x, "_mul_f") for x in found)]
        if is_fused and (is_rounded or chains.keys().isdisjoint(places)):
            refusal = Refusal(
                f"stock's binary rounds only some of the products in the sum{on_line(module, op)}, which ours cannot "
                "repeat bit for bit; write that sum with tl.fma, set TRITON_DEFAULT_FP_FUSION=0, or use the mode `fast`"
            )
        if is_fused and chains:
            place = next(n for n in (*places, *chains) if n in chains)
            _fuse(op, place, chains[place])
        elif direct := [n for n, chain in chains.items() if len(chain) == 1 and not is_rounded]:  # Stock does not say.
            _fuse(op, direct[0], chains[direct[0]])
        else:
            for place, chain in chains.items():
                _round(op, place, chain, before)
        has_any |= bool(chains)
    loop.replace_with([*before.ops, loop])
    return has_any, refusal


def _products_behind(term: Value, loop: Op) -> list[Op]:
    return [op for op in behind([term]) if op.name == "arith.mulf" and loop.defines(op.result)]


def _moved(builder: Builder, value: Value, moves: Iterable[Op]) -> Value:
    for move in moves:
        value = builder.block.append(move.clone({move.operands[0]: value})).result
    return value


def _fuse(sum: Op, place: int, chain: list[Op]) -> None:
    builder, type, (product, *moves) = Builder(sum.loc), sum.result.type, chain
    ways = moves, [move for move in moves if move.name != "arith.negf"]
    operands = [_moved(builder, x, way) for x, way in zip(product.operands, ways, strict=True)]
    operands.append(sum.operands[1 - place])
    if sum.name == "arith.subf":
        subtracted = 0 if place else 2
        operands[subtracted] = builder.value("arith.negf", [operands[subtracted]], type)
    builder.replace(sum, builder.value("math.fma", operands, type))


def _round(sum: Op, place: int, chain: list[Op], before: Builder) -> None:
    builder, (product, *moves) = Builder(sum.loc), chain
    sum.operands[place] = _moved(builder, unfused(builder, product.result, before), moves)
    sum.replace_with([*builder.ops, sum])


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
