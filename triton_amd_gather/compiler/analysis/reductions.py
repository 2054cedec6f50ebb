"""What can be proved about a reduction: whether its order matters, and whether a running sum's factor is finite."""

import functools
import math
from collections.abc import Iterable

from ..ir import Module, Op, Value, shape_of
from ..ir.views import Constant, Dot, kernel_of
from .tracing import before_conversions

MAXIMA = ("arith.maxnumf", "arith.maximumf")
EXCHANGING = ("ttg.convert_layout", "ttg.local_load", "ttg.local_alloc")
_SHAPING = ("tt.broadcast", "tt.expand_dims", "tt.splat", "tt.reshape", "tt.trans", "arith.negf")
_PASSING = (*_SHAPING, *EXCHANGING, "arith.select", "arith.extf", "tt.split", "tt.join", "tt.cat", "tt.gather")
_INTEGER = ("addi", "muli", "andi", "ori", "xori", "maxsi", "maxui", "minsi", "minui")
_EXACT = (*MAXIMA, "arith.minnumf", "arith.minimumf", *(f"arith.{name}" for name in _INTEGER))
_PREDICATES = (
    "false",
    "oeq",
    "ogt",
    "oge",
    "olt",
    "ole",
    "one",
    "ord",
    "ueq",
    "ugt",
    "uge",
    "ult",
    "ule",
    "une",
    "uno",
    "true",
)
"""In the order of `arith.cmpf`'s predicate attribute."""
_DEEPEST = 8
"""The most ops through which a proof looks."""


def predicate(comparison: Op) -> str:
    """The name of an `arith.cmpf`'s test, such as "ogt"."""
    return _PREDICATES[comparison.integer("predicate")]


def combiner(op: Op) -> str | None:
    """The name of the op with which a reduction or a scan combines two elements, if that is all that it does."""
    *work, end = op.body.ops
    is_plain = len(work) == 1 and set(work[0].operands) == set(op.body.args) and end.operands == work[0].results
    return work[0].name if is_plain else None


def depends_on_order(op: Op) -> bool:
    """Whether `op` is a reduction or a scan whose bits may change with its operand's layout, as a float sum's do."""
    return op.name in ("tt.reduce", "tt.scan") and combiner(op) not in _EXACT


def is_sum(op: Op) -> bool:
    """Whether LLVM could fuse a product into `op`. A library's function may begin with a sum."""
    is_library = op.name == "tt.extern_elementwise" and "llvm." not in (op.get("symbol") or "")
    return is_library or op.name in ("arith.addf", "arith.subf") or depends_on_order(op)


def behind(values: Iterable[Value]) -> set[Op]:
    """The ops whose results may arrive in `values` with no rounding, and all that only pass them on."""
    found, stack = set[Op](), list(values)
    while stack:
        if (op := stack.pop().op) and op not in found:
            found.add(op)
            arms = [block.ops[-1] for region in op.regions for block in region] if op.name == "scf.if" else []
            stack += op.operands if op.name in _PASSING or _sums_one(op) else [x for end in arms for x in end.operands]
    return found


def product_in(value: Value) -> Op | None:
    """The multiplication whose result LLVM sees in each element, and may fuse into a sum."""
    return next(iter(way_from_product(value)), None)


def way_from_product(value: Value) -> list[Op]:
    """That multiplication, and the ops that move its result to `value`. Empty if there is none."""
    way: list[Op] = []
    while value.op and (value.op.name in (*_SHAPING, *EXCHANGING) or _sums_one(value.op)) and value.op.operands:
        way, value = [value.op, *way], value.op.operands[0]
    return [value.op, *way] if value.op and value.op.name == "arith.mulf" else []


def _sums_one(op: Op) -> bool:
    """Whether `op` reduces along an axis of one element, and so only changes a shape."""
    return op.name == "tt.reduce" and len(op.operands) == 1 == shape_of(op.operands[0].type)[op.integer("axis")]


def loops_with_dots(module: Module) -> int:
    """How many the kernel has, once its calls are inlined."""
    functions = {function.get("sym_name"): function for function in module.functions()}

    def callees(op: Op) -> list[Op]:
        called = ((call.get("callee") or "")[1:].strip('"') for call in op.nested() if call.name == "tt.call")
        return [functions[f'"{name}"'] for name in called]

    @functools.cache
    def has_dot(op: Op) -> bool:
        return any(map(Dot.of, op.nested())) or any(map(has_dot, callees(op)))

    @functools.cache
    def count(function: Op) -> int:
        loops = (op for op in function.nested() if op.name in ("scf.for", "scf.while"))
        return sum(map(has_dot, loops)) + sum(map(count, callees(function)))

    return count(kernel_of(module).op)


def is_decay(value: Value) -> bool:
    """Whether each element lies between 0 and 1 or is NaN, as an online softmax's `exp(old - max(old, new))` does."""
    return _is_decay(value, _DEEPEST)


def _is_decay(value: Value, depth: int) -> bool:
    match _definition(value) if depth else None:
        case "math.exp" | "math.exp2", [power]:
            return _is_never_positive(power, depth - 1)
        case "arith.select", [_, *choices]:
            return all(_is_decay(choice, depth - 1) for choice in choices)
    return 0 <= number(value) <= 1


def _is_never_positive(value: Value, depth: int) -> bool:
    match _definition(value) if depth else None:
        case "arith.subf", [old, new]:
            # A product would be fused into the subtraction unrounded, and could then exceed its own maximum.
            return old.op is None and _is_never_below(new, old, depth - 1)
        case "arith.mulf", [x, y]:
            return any(number(scale) > 0 and _is_never_positive(rest, depth - 1) for rest, scale in ((x, y), (y, x)))
        case "arith.select", [_, *choices]:
            return all(_is_never_positive(choice, depth - 1) for choice in choices)
    return number(value) <= 0


def _is_never_below(new: Value, old: Value, depth: int, may_be_nan: bool = True) -> bool:
    """Whether `new >= old` wherever `old` is a number. With `may_be_nan`, `new` may also be NaN there."""
    match _definition(new) if depth else None:
        case "arith.maxnumf", operands:  # It passes over a NaN, and takes the other operand, however small.
            return any(_is_never_below(x, old, depth - 1, may_be_nan=False) for x in operands)
        case "arith.maximumf", operands:
            return may_be_nan and any(_is_never_below(x, old, depth - 1) for x in operands)
        case "arith.select", [condition, chosen, other] if condition.op and condition.op.name == "arith.cmpf":
            test = predicate(condition.op)
            left, right = map(before_conversions, condition.op.operands)
            if test[1:] in ("lt", "le"):
                test, left, right = test.replace("l", "g"), right, left
            if test in ("ogt", "oge") and (left, right) == (chosen, other) and old in (chosen, other):
                return may_be_nan
            # A maximum that is still minus infinity is often replaced by a constant, which is no lower.
            kept, stand_in = (other, chosen) if test[1:] == "eq" else (chosen, other)
            if test[1:] in ("eq", "ne", "gt") and left is kept and number(right) == -math.inf:
                keeps_nan = may_be_nan and test in ("oeq", "une", "ugt")
                return not math.isnan(number(stand_in)) and _is_never_below(kept, old, depth - 1, keeps_nan)
    return new is old


def number(value: Value) -> float:
    """The value of every element of a float32 constant. NaN, which satisfies no comparison, for anything else."""
    constant = Constant.of(before_conversions(value).op)
    return constant.float32 if constant else math.nan


def _definition(value: Value) -> tuple[str, list[Value]] | None:
    op = before_conversions(value).op
    return (op.name, [before_conversions(operand) for operand in op.operands]) if op else None
