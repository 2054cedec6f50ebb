"""Proves that a tile's masked rows reach no output, so that they may hold anything."""

from ..ir import Op, Value, element_type, shape_of
from . import algebra as a
from .access import RowAccess
from .consumers import DOTS, Users, is_elementwise
from .expr import ITERATIONS, ROWS, Expr, walk
from .tracing import Tracer, UntraceableError

_MAY_TRAP = ("arith.div", "arith.rem", "arith.fpto", "arith.sh")


def masked_rows_are_dropped(access: RowAccess, tracer: Tracer, users: Users) -> bool:
    """Whether row i of the tile only flows into row i of stores whose masks drop at least the same rows."""
    wanted = a.conjuncts(access.mask_on(ROWS))
    if any(condition.deps & ITERATIONS for condition in wanted):
        return False
    start = (access.op.result, 1 - access.column_axis)
    seen, stack = {start}, [start]
    while stack:
        value, axis = stack.pop()
        for op in users.get(value, ()):
            if op.name in ("tt.store", "tt.atomic_rmw"):
                if not _drops(op, value, axis, access.row, wanted, tracer) or any(users.get(r) for r in op.results):
                    return False
            elif (following := _flow(op, value, axis)) is None:
                return False
            else:
                stack.extend(set(following) - seen)
                seen.update(following)
    return True


def _flow(op: Op, value: Value, axis: int) -> list[tuple[Value, int]] | None:
    """Where the rows along `axis` go through `op`, or None if they mix or escape."""
    places = [i for i, operand in enumerate(op.operands) if operand is value]
    if is_elementwise(op):
        is_undefined = op.name.startswith(_MAY_TRAP) and element_type(op.results[0].type).startswith("i")
        return None if is_undefined and places != [0] else [(result, axis) for result in op.results]
    if op.name == "tt.trans":
        return [(op.result, op.integers("order").index(axis))]
    if op.name == "ttg.local_alloc" or op.name == "ttg.local_load":
        return [(op.result, axis)]
    if op.name in DOTS and len(shape_of(op.result.type)) == 2:
        if places == [2] or places == [axis]:  # the accumulator, rows of A, or columns of B
            return [(op.result, axis)]
        if places[0] > 2 and len(places) == 1 and axis == 0:  # scales are [M, groups] and [N, groups]
            return [(op.result, 0 if op.operand_groups()[3] == [value] else 1)]
    if op.name == "scf.for" and places[0] >= 3:
        return [(carried, axis) for i in places for carried in (op.body.args[i - 2], op.results[i - 3])]
    if op.name == "scf.yield" and (parent := op.block.parent) is not None and parent.name in ("scf.for", "scf.if"):
        arguments = [parent.body.args[i + 1] for i in places] if parent.name == "scf.for" else []
        return [(carried, axis) for carried in (*arguments, *(parent.results[i] for i in places))]
    return None


def _drops(store: Op, value: Value, axis: int, row: Expr, wanted: list[Expr], tracer: Tracer) -> bool:
    shape = shape_of(value.type)
    if len(store.operands) < 3 or value in store.operands[::2] or len(shape) != 2 or shape[axis] != row.high + 1:
        return False
    # Inside a loop that also holds the store, a value could reach it from an iteration with other indices.
    shared = [op for op in tracer.anchor.ancestors() if op.name in ("scf.for", "scf.while")]
    if shared and (shared[0] not in store.ancestors() or any(map(_carries_tiles, shared))):
        return False
    column = a.column_variable(shape[1 - axis])
    try:
        mask = tracer.element(store.operands[2], (column, row) if axis else (row, column))
    except UntraceableError:
        return False
    has_same_loads = not any(x.op == "load" for x in walk(wanted)) or not tracer.effects.written_between(
        tracer.anchor, store
    )
    return has_same_loads and set(wanted) <= set(a.conjuncts(a.without_hints(mask)))


def _carries_tiles(loop: Op) -> bool:
    return any(len(shape_of(arg.type)) == 2 and "!tt.ptr" not in arg.type for arg in loop.body.args)
