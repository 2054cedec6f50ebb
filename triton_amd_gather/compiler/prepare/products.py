"""Writes out which products are rounded before they are added, as LLVM chooses in stock's binary.

Left to itself, LLVM would choose otherwise in ours, and differently in each of a kernel's binaries.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from fractions import Fraction

from ..analysis.access import Refusal
from ..analysis.reductions import behind, depends_on_order, way_from_product
from ..ir import Builder, Module, Op, Value, element_type, shape_of
from ..ir.fences import fenced, unfused
from ..ir.locations import named, names, on_line
from .sum_order import name_of_sum

Opcodes = Mapping[int, Mapping[str, int]]
"""How many of each a named op has in a binary, by the op's number."""

_NAME = "amd_gather.term."
_SUMS = ("arith.addf", "arith.subf")
_REDUCTIONS = ("tt.reduce", "tt.scan")
_NAMED = (*_SUMS, *_REDUCTIONS, "arith.mulf")
_FUSING, _ADDING = ("_fma", "_mad_mix", "_mac_f"), ("_add_f", "_sub_f", "_subrev_f")
"""Parts of the names of instructions."""
_DUAL = "_dual_"
"""Two instructions that are issued as one share a line, and so say nothing of either op."""
_FUSED = ("f16", "f32", "f64")
_STEADY = ("tanh", "erf", "sin", "cos", "exp", "exp2", "log", "log2", "sqrt", "rsqrt")
"""Common functions of the math library whose bits are the same however their elements are paired."""
_EXACT = ("floor", "ceil", "trunc", "rint", "round", "fabs", "isnan", "isinf", "isfinite")


def name_arithmetic(module: Module) -> None:
    """Number each sum and product in its location, which Triton's passes keep. A reduction has one number."""
    ops = (op for op in module.op.nested() if op.name in _NAMED and next(op.ancestors()).name not in _REDUCTIONS)
    for number, op in enumerate(ops):
        for each in (op, *op.nested()):
            each.loc = named(f"{_NAME}{number}", each.loc)


def number_of(op: Op, module: Module) -> int | None:
    return next((int(name.removeprefix(_NAME)) for name in names(module, op.loc) if name.startswith(_NAME)), None)


def left_to_llvm(module: Module, in_stock: Callable[[], Opcodes]) -> dict[int, Refusal]:
    """The sums that may be fused and are not written out, such as reductions. Each has what to say if it differs."""

    def may_be_fused(op: Op, number: int) -> bool:
        passed = [{x.name for x in behind([term])} for term in op.operands]
        is_open = any("arith.mulf" in ops and "arith.select" not in ops for ops in passed)  # See masks.py for those.
        return number in in_stock() and (is_open or _count(in_stock()[number], _FUSING) > 0)

    sums = (op for op in module.op.nested() if depends_on_order(op) or _is_own_sum(op, module))
    return {n: _refusal(module, op) for op in sums if (n := number_of(op, module)) is not None and may_be_fused(op, n)}


def compare_with_stock(sums: Mapping[int, Refusal], ours: Opcodes, stock: Opcodes) -> Refusal | None:
    """Both binaries must fuse the same share of each one's additions. Either may hold several copies of a loop."""

    def share(opcodes: Mapping[str, int]) -> Fraction:
        fused, rounded = (_count(opcodes, words) for words in (_FUSING, _ADDING))
        return Fraction(fused, fused + rounded or 1)

    for number, refusal in sums.items():
        both = ours.get(number, {}), stock[number]
        if share(both[0]) != share(both[1]) and not any(_DUAL in opcode for opcodes in both for opcode in opcodes):
            return refusal
    return None


def _is_own_sum(op: Op, module: Module) -> bool:
    """Not one inside a reduction, nor a deferred one, which has that name and is the same in every binary."""
    return op.name in _SUMS and next(op.ancestors()).name not in _REDUCTIONS and not name_of_sum(op, module)


def _count(opcodes: Mapping[str, int], words: Collection[str]) -> int:
    """Of the elements, of which a packed instruction takes two."""
    own = (opcode for opcode in opcodes if _DUAL not in opcode and any(word in opcode for word in words))
    return sum(opcodes[opcode] * (1 + ("_pk_" in opcode)) for opcode in own)


def _refusal(module: Module, sum: Op, other_remedy: str = "") -> Refusal:
    return Refusal(
        f"LLVM rounds some products of the sum{on_line(module, sum)} in stock's binary and others in ours, so the "
        f"last bits would differ; set TRITON_DEFAULT_FP_FUSION=0{other_remedy}"
    )


def follow_stock(
    function: Op,
    loops: Collection[Op],
    module: Module,
    in_stock: Callable[[], Opcodes],
    shapes: Collection[tuple[int, ...]] | None = None,
) -> tuple[bool, Refusal | None]:
    """Say whether the gather `loops` have a sum of a product, and why one of those cannot have stock's bits.

    Outside them our code is stock's, so LLVM may well repeat an uneven choice. `shapes` limits the sums to those.
    """
    before, has_any, refusal = Builder(function.loc), False, None

    def has(op: Op, words: Collection[str]) -> bool:
        return (number := number_of(op, module)) is not None and _count(in_stock().get(number, {}), words) > 0

    for op in [op for op in function.nested() if _is_own_sum(op, module) and element_type(op.result.type) in _FUSED]:
        terms = {n: found for n, x in enumerate(op.operands) if (found := _products_behind(x))}
        chains = {n: chain for n in terms if (chain := way_from_product(op.operands[n]))}
        is_in_loop = any(outer in loops for outer in op.ancestors())
        if not chains or not (shapes is None or (is_in_loop and shape_of(op.result.type) in shapes)):
            continue
        is_fused, is_rounded = has(op, _FUSING), has(op, _ADDING)
        # Of two products, the one that is fused has no instruction of its own.
        places = [n for n, found in terms.items() if len(terms) == 1 or not any(has(x, ["_mul_f"]) for x in found)]
        is_uneven = is_fused and (is_rounded or chains.keys().isdisjoint(places))
        if not is_in_loop and (is_uneven or not (is_fused or is_rounded)):
            continue
        if is_uneven:
            refusal = _refusal(module, op, ", write the sum with tl.fma, or use the mode `fast`")
        if is_fused:
            choices = [n for n in (*places, *chains) if n in chains]
        elif is_rounded:
            choices = []
        else:  # Stock's binary says nothing, so do as LLVM mostly would.
            choices = [n for n, chain in chains.items() if len(chain) == 1 and chain[0].block is op.block]
        if choices:
            _fuse(op, choices[0], chains[choices[0]])
        else:
            for place, chain in chains.items():
                _round(op, place, chain, before)
        has_any |= is_in_loop
    first = function.body.ops[0]
    first.replace_with([*before.ops, first])
    return has_any, refusal


def _products_behind(term: Value) -> list[Op]:
    return [op for op in behind([term]) if op.name == "arith.mulf"]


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
    product.replace_with([product, *builder.ops])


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
