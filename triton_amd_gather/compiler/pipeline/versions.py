"""Gives a loop's copies a short form for the common case: a full tile, with every guard satisfied.

LLVM spends up to nine instructions on a two-way branch over a condition from before the loop, and two on a one-way
branch over the loop counter. So each such condition becomes a bound on the iteration.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..symbolic import algebra as a
from ..symbolic.code import NO_REORDERING, If, Statement, opaque
from ..symbolic.expr import ITERATIONS, STEPS, THREADS, Expr, type_range

_VARYING = ITERATIONS | STEPS | THREADS


def choose_version(
    short: Sequence[Statement], general: Sequence[Statement], iteration: Expr, full_count: Expr
) -> list[Statement]:
    """Run `short`, which is right for the first `full_count` tiles, where it can be; else `general`."""
    guard, unguarded = _strip_guards(short)
    zero = opaque(a.const(0, iteration.type))  # keeps LLVM from folding the bounds back into conditions
    bound = a.select(guard, full_count, zero)
    is_short, is_general = a.compare("slt", iteration, bound), a.compare("sge", iteration, a.add(bound, zero))
    # The scheduling barrier keeps LLVM from merging the second branch with those inside it.
    return [If(is_short, by_iteration(unguarded, iteration)), If(is_general, [NO_REORDERING, *general])]


def by_iteration(statements: Sequence[Statement], iteration: Expr) -> list[Statement]:
    """The same statements, with their one-way branches over fixed conditions made cheap."""
    always, never = (a.const(n, iteration.type) for n in (type_range(iteration.type)[1], 0))
    result: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            condition = statement.condition
            if condition.op != "const" and not condition.deps & _VARYING and not statement.otherwise:
                condition = a.compare("ult", iteration, a.select(condition, always, opaque(never)))
            statement = replace(statement, condition=condition, then=by_iteration(statement.then, iteration))
        result.append(statement)
    return result


def has_fixed_guards(statements: Sequence[Statement]) -> bool:
    branches = (statement for statement in statements if isinstance(statement, If))
    return any((s.is_guard and _fixed(s.condition)) or has_fixed_guards(s.then) for s in branches)


def _fixed(condition: Expr) -> list[Expr]:
    return [part for part in a.conjuncts(condition) if not part.deps & (ITERATIONS | STEPS)]


def _strip_guards(statements: Sequence[Statement]) -> tuple[Expr, list[Statement]]:
    """The guards that no iteration changes, and the statements as they are where those hold."""
    guards: list[Expr] = []
    stripped: list[Statement] = []
    for statement in statements:
        if isinstance(statement, If):
            fixed = _fixed(statement.condition) if statement.is_guard else []
            inner, then = _strip_guards(statement.then)
            guards += [inner, *fixed]
            condition = a.all_of(*(part for part in a.conjuncts(statement.condition) if part not in fixed))
            statement = replace(statement, condition=condition, then=then)
        stripped.append(statement)
    return a.all_of(*guards), stripped
