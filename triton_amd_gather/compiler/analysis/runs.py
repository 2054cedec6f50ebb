"""Finds runs of evenly spaced rows: all of a dense tile, or the slots of one page."""

from dataclasses import dataclass

from ..symbolic import algebra as a
from ..symbolic.bounds import share_loads, window
from ..symbolic.expr import COLUMNS, COORDINATES, MEMORY, ROWS, STEPS, Expr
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

    @property
    def size(self) -> int:
        return self.row.high + 1


def find_runs(access: RowAccess, size: int) -> StridedRows | None:
    first = a.variable("first row", STEPS, access.rows - size, zeros=size.bit_length() - 1)
    row = a.row_variable(size)
    at = {access.row: a.add(first, row)}
    conditions = [a.substitute(c, at) for c in a.conjuncts(access.mask) if not c.deps & COLUMNS]
    bounds = a.all_of(*(c for c in conditions if not c.deps & MEMORY))
    conditions = [share_loads(a.given(c, bounds), row) if c.deps & MEMORY else c for c in conditions]
    address = share_loads(a.substitute(access.row_address, at), row)
    stride, kept = slope(address, row), window(a.all_of(*(c for c in conditions if c.deps & ROWS)), row)
    if stride is None or stride.deps & COORDINATES or kept is None or kept.start.constant != 0:
        return None
    return StridedRows(
        first, row, address, a.select(a.all_of(*(c for c in conditions if not c.deps & ROWS)), kept.end, 0)
    )
