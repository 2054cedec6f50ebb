"""Finds the comparisons, such as `j + arange < n`, that hold in every element until a loop's last iterations."""

from collections.abc import Collection
from dataclasses import dataclass

from ..ir import Op, Value, shape_of
from ..ir.views import Load
from ..symbolic import algebra as a
from ..symbolic.expr import COORDINATES, ITERATIONS, MEMORY, Expr, type_range
from ..symbolic.linear import slope, split
from .tracing import Tracer, UntraceableError, loaded_by


@dataclass(frozen=True)
class FullTiles:
    count: Expr
    """In this many iterations from the first, every element of every comparison is true."""
    comparisons: tuple[Op, ...]
    is_cheap: bool
    """Whether the body would keep its masks without them, so that a second copy of it saves little."""


def find_full_tiles(tracer: Tracer, needed: Collection[Op]) -> FullTiles | None:
    count, comparisons = tracer.trips, []
    for op in tracer.anchor.nested():
        condition = _traced(op.result, tracer) if op.name == "arith.cmpi" and op in needed else None
        holds = iterations_true(condition, tracer) if condition else None
        if holds is not None:
            count = a.binary("minsi", count, holds)
            comparisons.append(op)
    users = tracer.anchor.users()
    is_cheap = all(_stays_a_mask(user) for op in comparisons for user in users[op.result] if user in needed)
    return FullTiles(count, tuple(comparisons), is_cheap) if comparisons else None


def always_holds(mask: Value, tracer: Tracer) -> bool:
    """Whether a loop's mask is true in every element and iteration, by bounds that are constants."""
    is_bounded = tracer.trips.constant is not None or not tracer.anchor.defines(mask)
    return is_bounded and _traced(mask, tracer) is a.TRUE


def is_loaded(mask: Value, tracer: Tracer) -> bool:
    """Whether each of a mask's conditions tests what the loop loads, so that LLVM cannot see through it."""
    conditions = a.conjuncts(_traced(mask, tracer) or a.TRUE)
    return bool(conditions) and all(each.op == "cmpi" and each.deps & MEMORY for each in conditions)


def _traced(mask: Value, tracer: Tracer) -> Expr | None:
    if len(shape := shape_of(mask.type)) not in (1, 2):
        return None
    try:
        return tracer.element(mask, (a.row_variable(shape[0]), a.column_variable(shape[-1]))[: len(shape)])
    except (UntraceableError, RecursionError):
        return None


def _stays_a_mask(op: Op) -> bool:
    """Whether `op` masks a vector's load, or joins a test of what that gives. Its bound then costs next to nothing."""

    def tests_a_load(value: Value) -> bool:
        return value.op is not None and value.op.name == "arith.cmpi" and any(map(loaded_by, value.op.operands))

    is_vector = len(op.results) == 1 and len(shape_of(op.result.type)) == 1
    return is_vector and (Load.of(op) is not None or (op.name == "arith.andi" and any(map(tests_a_load, op.operands))))


def iterations_true(condition: Expr, tracer: Tracer) -> Expr | None:
    """For how many iterations `left < right` holds everywhere, if the two sides close in at a constant rate."""
    if condition.op == "ori":
        return iterations_true(condition.args[0], tracer)
    if condition.op != "cmpi" or condition.data not in ("slt", "sle") or condition.deps & MEMORY:
        return None
    if not condition.deps & ITERATIONS or condition.args[0].bits < 32:
        return None
    if multiplied := _multiplied_out(condition):
        return iterations_true(multiplied, tracer)
    rates = [slope(side, tracer.iteration) for side in condition.args]
    rise, fall = (rate.constant if rate else None for rate in rates)
    if rise is None or fall is None or rise < 0 or fall > 0 or rise == fall:
        return None
    sides = [split(a.substitute(side, {tracer.iteration: 0}), COORDINATES) for side in condition.args]
    if any(spread.high - spread.low >= 1 << 24 for _, spread in sides):
        return None
    (left, left_spread), (right, right_spread) = ((a.resize(x, "i64"), spread) for x, spread in sides)
    # While left < right and both start inside their type, neither side has wrapped.
    least, most = type_range("i32" if condition.args[0].bits == 32 else "i62")
    inside = a.all_of(
        a.compare("sge", left, least - left_spread.low),
        a.compare("sle", right, most - right_spread.high),
        a.compare("sle", left, most),
        a.compare("sge", right, least),
    )
    room = a.add(a.sub(right, left), right_spread.low - left_spread.high + (condition.data == "sle"))
    rate = rise - fall
    count = a.binary("divui", a.add(a.binary("maxsi", room, 0), rate - 1), rate)
    count = a.binary("minsi", count, type_range(tracer.trips.type)[1])
    return a.select(inside, a.resize(count, tracer.trips.type), 0)


def _multiplied_out(comparison: Expr) -> Expr | None:
    """For `x < y // n`, as in the mask of a block's scales, a comparison with no division that implies it."""
    left, right = comparison.args
    if right.op != "divsi" or (divisor := right.args[1].constant or 0) < 1:
        return None
    least = a.add(left, int(comparison.data == "slt"))
    is_small = left.low >= 0 and (left.high + 1) * divisor < 1 << 31
    return a.compare("sle", a.mul(least, divisor), right.args[0]) if is_small else None
