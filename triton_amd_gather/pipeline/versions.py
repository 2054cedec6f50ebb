"""Gives a loop's copies a short form for the common case: a full tile, with every guard satisfied.

LLVM spends up to nine instructions on a two-way branch over a condition from before the loop, and two on a one-way
branch over the loop counter. So each such condition becomes a bound on the iteration.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..analysis import algebra as a
from ..analysis.expr import ITERATIONS, STEPS, Expr, type_range
from ..lowering.code import If, Statement, opaque


def choose_version(
    short: Sequence[Statement], general: Sequence[Statement], iteration: Expr, full_count: Expr
) -> list[Statement]:
    """Run `short`, which is right for the first `full_count` tiles, where it can be; else `general`."""
    guard, unguarded = _strip_guards(short, iteration)
    zero = opaque(a.const(0, iteration.type))  # keeps LLVM from folding the bounds back into conditions
    bound = a.select(guard, full_count, zero)
    is_short, is_general = a.compare("slt", iteration, bound), a.compare("sge", iteration, a.add(bound, zero))
    return [If(is_short, unguarded), If(is_general, general)]


def has_fixed_guards(statements: Sequence[Statement]) -> bool:
    branches = (statement for statement in statements if isinstance(statement, If))
    return any((s.is_guard and _fixed(s.condition)) or has_fixed_guards(s.then) for s in branches)


def _fixed(condition: Expr) -> list[Expr]:
    return [part for part in a.conjuncts(condition) if not part.deps & (ITERATIONS | STEPS)]


def _strip_guards(statements: Sequence[Statement], iteration: Expr) -> tuple[Expr, list[Statement]]:
    """The guards that no iteration changes, and the statements as they are where those hold."""
    guards: list[Expr] = []
    stripped: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            condition, fixed = statement.condition, _fixed(statement.condition)
            inner, then = _strip_guards(statement.then, iteration)
            guards += [inner, *(fixed if statement.is_guard else ())]
            if statement.is_guard:
                condition = a.all_of(*(part for part in a.conjuncts(condition) if part not in fixed))
            elif condition.op != "const" and fixed == a.conjuncts(condition) and not statement.otherwise:
                always, never = (a.const(n, iteration.type) for n in (type_range(iteration.type)[1], 0))
                condition = a.compare("ult", iteration, a.select(condition, always, opaque(never)))
            statement = replace(statement, condition=condition, then=then)
        stripped.append(statement)
    return a.all_of(*guards), stripped
