"""Finds runs of evenly spaced rows: all of a dense tile, or the slots of one page."""

from dataclasses import dataclass

from ..symbolic import algebra as a
from ..symbolic.bounds import share_loads, window
from ..symbolic.expr import COLUMNS, COORDINATES, MEMORY, ROWS, STEPS, Expr, walk
from ..symbolic.linear import slope
from .access import RowAccess


@dataclass(frozen=True)
class StridedRows:
    """Each aligned group of rows is evenly spaced, and the mask keeps the first so many of it."""

    first: Expr
    """A variable: the group's first row."""
    row: Expr
    """A variable: a row's place in its group."""
    address: Expr
    """Of the row's column 0."""
    kept: Expr
    holds: Expr = a.TRUE
    """Where this is false, the other fields mean nothing, and make no load."""

    @property
    def size(self) -> int:
        return self.row.high + 1


def find_runs(access: RowAccess, size: int) -> StridedRows | None:
    first = a.variable("first row", STEPS, access.rows - size, zeros=size.bit_length() - 1)
    row = a.row_variable(size)
    rows = a.all_of(*(c for c in a.conjuncts(access.mask) if not c.deps & COLUMNS))
    address, mask = (a.substitute(x, {access.row: a.add(first, row)}) for x in (access.row_address, rows))
    as_written = _evenly_spaced(first, row, address, mask, a.TRUE)
    return as_written or _evenly_spaced(first, row, *_unsigned(address, mask, row))


def _evenly_spaced(first: Expr, row: Expr, address: Expr, mask: Expr, holds: Expr) -> StridedRows | None:
    bounds = a.all_of(*(c for c in a.conjuncts(mask) if not c.deps & MEMORY))
    conditions = [share_loads(a.given(c, bounds), row) if c.deps & MEMORY else c for c in a.conjuncts(mask)]
    address = share_loads(address, row)
    stride, kept = slope(address, row), window(a.all_of(*(c for c in conditions if c.deps & ROWS)), row)
    if stride is None or stride.deps & COORDINATES or kept is None or kept.start.constant != 0:
        return None
    count = a.select(a.all_of(*(c for c in conditions if not c.deps & ROWS)), kept.end, 0)
    return StridedRows(first, row, address, count, holds)


def _unsigned(address: Expr, mask: Expr, row: Expr) -> tuple[Expr, Expr, Expr]:
    """Both with unsigned divisions of a position, and the condition on which that changes nothing.

    A signed division rounds towards zero, so it cuts a page in two if its position is negative. That cannot be ruled
    out in a loop that starts at, say, `split * tiles`.
    """
    signed = [x for x in walk([address, mask], ROWS) if x.op in ("divsi", "remsi") and _divides_a_run(x, row)]
    holds = a.all_of(
        *(a.compare("sge", a.substitute(x.args[0], {row: 0}), 0) for x in signed),
        *(a.compare("sgt", x.args[1], 0) for x in signed),
    )

    def rule(old: Expr, new: Expr) -> Expr:
        if old in signed and new.op == old.op:
            return a.binary(old.op.replace("si", "ui"), *new.args)
        is_moved = new.op == "load" and new is not old
        return a.load(new.type, new.args[0], a.all_of(new.args[1], holds)) if is_moved else new

    address, mask = a.rewrite([address, mask], rule, ROWS)
    return address, mask, holds


def _divides_a_run(division: Expr, row: Expr) -> bool:
    """Whether the dividend counts up from a multiple of the number of rows, and so keeps one sign."""
    position, divisor = division.args
    if division.deps & MEMORY or divisor.deps & ROWS or (rate := slope(position, row)) is None or rate.constant != 1:
        return False
    return a.substitute(position, {row: 0}).zeros >= row.high.bit_length()
