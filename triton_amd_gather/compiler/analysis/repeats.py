"""Finds the loads that read each element several times over, as `k // 2` does of packed weights."""

from ..ir import Op, shape_of
from ..ir.views import Load
from ..symbolic import algebra as a
from ..symbolic.bounds import window
from ..symbolic.expr import STEPS, Expr, walk
from ..symbolic.vectors import step_in_group
from .tracing import Tracer


def find_repeats(op: Op, tracer: Tracer) -> tuple[tuple[int, int], bool]:
    """How many neighbours along each dimension have one address, and whether the mask may keep only the first few."""
    shape = shape_of(op.result.type) if Load.of(op) else ()
    if len(shape) != 2:
        return (1, 1), False
    at = a.row_variable(shape[0]), a.column_variable(shape[1])
    read = tracer.read(op, at)
    rows, columns = (_repeat(a.given(read.address, read.mask), read.mask, along) for along in at)
    cuts = (n > 1 and step_in_group(read.mask, along, n) != 0 for n, along in zip((rows, columns), at, strict=True))
    return (rows, columns), any(cuts)


def _repeat(address: Expr, mask: Expr, along: Expr) -> int:
    count = 1
    while 2 * count <= along.high + 1 and _is_one_element(address, mask, along, 2 * count):
        count *= 2
    return count


def _is_one_element(address: Expr, mask: Expr, along: Expr, count: int) -> bool:
    """Whether each aligned group of `count` has one address, which its first reads if any of it does."""
    if step_in_group(address, along, count) != 0:  # quick, but it takes Triton's word on negative dividends
        return False
    first = a.variable("group", STEPS, along.high + 1 - count, zeros=count.bit_length() - 1)
    member = a.variable("member", along.deps, count - 1)
    address, mask = (a.substitute(x, {along: a.add(first, member)}) for x in (address, mask))
    kept = window(a.all_of(*(c for c in a.conjuncts(mask) if c.deps & along.deps)), member)
    return member not in set(walk([address])) and kept is not None and kept.start.constant == 0
