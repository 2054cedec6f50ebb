"""Finds which of a tile's masked rows reach an output. The others may hold anything."""

from collections.abc import Sequence

from ..ir import Op, Value, element_type, shape_of
from ..ir.views import Access, Atomic, Dot, For, Store
from ..symbolic import algebra as a
from ..symbolic.expr import ITERATIONS, MEMORY, ROWS, Expr, Leaf, walk
from .access import RowAccess
from .consumers import Users, is_elementwise
from .reductions import combiner
from .tracing import Tracer, UntraceableError

_MAY_TRAP = ("arith.div", "arith.rem", "arith.fpto", "arith.sh")


def observed_rows(access: RowAccess, tracer: Tracer, users: Users) -> Expr:
    """A condition on the row, fixed before the loop, that holds for every masked row whose values matter.

    It is less than true only if row i of the tile flows into nothing but row i of masked stores.
    """
    if access.mask_on(ROWS).deps & ITERATIONS:
        return a.TRUE
    reached = follow_rows([(access.op.result, 1 - access.column_axis)], users)
    observed = a.TRUE if reached is None else a.FALSE
    for store, value, axis in reached or ():
        observed = a.binary("ori", observed, _stored_rows(store, value, axis, access, tracer))
    return observed


def unseen_unless(masks: Sequence[Value], tile: Value, tracer: Tracer) -> list[Value]:
    """Those of the `masks` that hold in each row of a loop's `tile` that reaches an output."""
    users, row = tracer.effects.function.users(), a.row_variable(shape_of(tile.type)[0])
    outer = [op for op in tracer.anchor.ancestors() if op.name in ("scf.for", "scf.while")]
    if any(map(_carries_rows, outer)) or (reached := follow_rows([(tile, 0)], users)) is None:
        return []

    def conditions(mask: Value | None, axis: int) -> set[Expr]:
        shape = shape_of(mask.type) if mask else ()
        at = tuple(row if n == axis else a.column_variable(size) for n, size in enumerate(shape))
        try:
            return set(a.conjuncts(tracer.element(mask, at))) if mask else set()
        except (UntraceableError, RecursionError):
            return set()

    stored = [
        set() if value in (Access(op).pointer, Access(op).mask) else conditions(Access(op).mask, axis)
        for op, value, axis in reached
    ]
    own = {mask: conditions(mask, 0) for mask in masks}
    fixed = (mask for mask in masks if own[mask] and all(c.deps == ROWS for c in own[mask]))
    return [mask for mask in fixed if all(own[mask] <= each for each in stored)]


def follow_rows(starts: Sequence[tuple[Value, int]], users: Users) -> list[tuple[Op, Value, int]] | None:
    """Each store that the rows along these axes reach, with its operand and their axis there. None if they mix."""
    seen, stack, reached = set(starts), list(starts), []
    while stack:
        value, axis = stack.pop()
        for op in users.get(value, ()):
            if (Store.of(op) or Atomic.of(op)) and not any(users.get(result) for result in op.results):
                reached.append((op, value, axis))
            elif (following := _flow(op, value, axis)) is None:
                return None
            else:
                stack.extend(each for each in following if each not in seen)
                seen.update(following)
    return reached


def _flow(op: Op, value: Value, axis: int) -> list[tuple[Value, int]] | None:
    """Where the rows along `axis` go through `op`, or None if they mix or escape."""
    places = [i for i, operand in enumerate(op.operands) if operand is value]
    if is_elementwise(op):
        is_undefined = op.name.startswith(_MAY_TRAP) and element_type(op.results[0].type).startswith("i")
        return None if is_undefined and places != [0] else [(result, axis) for result in op.results]
    if op.name == "tt.trans":
        return [(op.result, op.integers("order").index(axis))]
    if op.name == "tt.expand_dims":
        return [(op.result, axis + 1 if axis >= op.integer("axis") else axis)]
    if op.name == "tt.broadcast":
        return [(op.result, axis)] if shape_of(op.result.type)[axis] == shape_of(value.type)[axis] else None
    if op.name == "tt.reduce" and axis != op.integer("axis") and combiner(op):
        return [(op.result, axis - 1 if axis > op.integer("axis") else axis)]
    if op.name in ("tt.reshape", "tt.split", "tt.join") and axis == 0 and op.get("allow_reorder") is None:
        keeps_rows = shape_of(op.results[0].type)[:1] == shape_of(value.type)[:1]
        return [(result, 0) for result in op.results] if keeps_rows else None
    if op.name == "ttg.local_alloc" or op.name == "ttg.local_load":
        return [(op.result, axis)]
    if (dot := Dot.of(op)) and len(shape_of(op.result.type)) == 2:
        if places == [2] or places == [axis]:  # the accumulator, rows of A, or columns of B
            return [(op.result, axis)]
        if places[0] > 2 and len(places) == 1 and axis == 0:  # scales are [M, groups] and [N, groups]
            return [(op.result, 0 if dot.scales[0] is value else 1)]
    if (loop := For.of(op)) and value not in loop.bounds:
        triples = zip(loop.initial, loop.carried, op.results, strict=True)
        return [(carried, axis) for initial, *both in triples if initial is value for carried in both]
    if op.name == "scf.yield" and (parent := op.block.parent) is not None and parent.name in ("scf.for", "scf.if"):
        arguments = [parent.body.args[i + 1] for i in places] if parent.name == "scf.for" else []
        return [(carried, axis) for carried in (*arguments, *(parent.results[i] for i in places))]
    return None


def _stored_rows(store: Op, value: Value, axis: int, access: RowAccess, tracer: Tracer) -> Expr:
    """A condition that holds for those of the tile's masked rows that `store` may write."""
    shape, pointer, stored = shape_of(value.type), Access(store).pointer, Access(store).mask
    if stored is None or value in (pointer, stored) or len(shape) != 2 or shape[axis] != access.rows:
        return a.TRUE
    # Inside a loop that also holds the store, a value could reach it from an iteration with other indices.
    shared = [op for op in tracer.anchor.ancestors() if op.name in ("scf.for", "scf.while")]
    if shared and (shared[0] not in store.ancestors() or any(map(_carries_rows, shared))):
        return a.TRUE
    column = a.column_variable(shape[1 - axis])
    try:
        mask = tracer.element(stored, (column, access.row) if axis else (access.row, column))
    except UntraceableError:
        return a.TRUE
    # The store's conditions are computed early, so they may use only the loads that the tile's own mask makes.
    own = a.conjuncts(access.mask_on(ROWS))
    loads = set() if tracer.effects.written_between(tracer.anchor, store) else set(walk(own))
    position, needed = tracer.effects.position, set(walk([access.address, access.mask]))
    blocks = {tracer.effects.function.body, *(op.block for op in (tracer.anchor, *tracer.around))}

    def is_at_hand(x: Expr) -> bool:
        if isinstance(x.data, Leaf) and x not in needed:
            value, op = x.data.value, x.data.value.op
            is_earlier = op is None or (op not in tracer.around and position[op] < position[tracer.anchor])
            return value.block in blocks and is_earlier
        return x.op != "load" or x in loads

    usable = (c for c in a.conjuncts(mask) if c.deps & ~MEMORY == ROWS)
    conditions = [condition for condition in usable if all(map(is_at_hand, walk([condition])))]
    return a.FALSE if set(own) <= set(conditions) else a.all_of(*conditions)


def _carries_rows(loop: Op) -> bool:
    return any(shape_of(arg.type) and "!tt.ptr" not in arg.type for arg in loop.body.args)
