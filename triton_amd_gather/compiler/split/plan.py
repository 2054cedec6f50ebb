"""Decides which of a kernel's loops can be shared among workgroups."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..analysis.access import Refusal
from ..analysis.consumers import Users
from ..analysis.effects import Effects, is_volatile, may_write
from ..analysis.partials import NoReductionError, Reduction, prove_reduction
from ..analysis.sites import LOOPS
from ..analysis.tracing import Tracer
from ..ir import Module, Op, Value, bit_width, shape_of
from ..ir.locations import on_line
from ..ir.types import byte_size
from ..ir.views import For, Load, kernel_of
from ..planning.engine import CompileOptions
from ..planning.guards import least_argument
from ..targets import KIB
from .rows import Rows, find_rows

SECOND_KERNEL = 4
"""A second kernel costs about as much as this many waits for memory."""
_SOME_TRIPS = 16
_MOST_BYTES = 128 * KIB
_LINE = 128
_PLAIN_WRITES = ("tt.store", "tt.atomic_rmw", "tt.descriptor_store")


@dataclass(frozen=True)
class Split:
    reductions: Sequence[Reduction]
    """In program order. Each part runs its share of them all."""
    rows: Rows | None
    waits: float | None
    """The loops last at least so many waits for memory. None if only the running kernel can tell their length."""
    position: int | None
    """Of the argument that decides their length. `waits` is then for each unit of it."""
    traffic: float
    """The share of that time for which a loop keeps its compute unit's path to memory busy."""

    @property
    def bytes(self) -> int:
        """The scratch of one part."""
        return sum(map(state_bytes, self.reductions))


def size_of(value: Value) -> int:
    """The bytes that a partial result takes in the scratch, which keeps each on cache lines of its own."""
    return math.ceil(math.prod(shape_of(value.type)) * bit_width(value.type) / 8 / _LINE) * _LINE


def state_bytes(reduction: Reduction) -> int:
    return sum(size_of(reduction.loop.carried[place]) for place in reduction.updates)


def describe(found: Split | Refusal) -> dict[str, Any]:
    """What `dispatch/split.py` and `explain` need to know."""
    if isinstance(found, Refusal):
        return {"bytes": 0, "reason": found.reason}
    reason = "this launch leaves too little of the chip idle, has a short loop, or must be deterministic"
    rows, disjoint = (found.rows.count, found.rows.disjoint) if found.rows else (1, [])
    loops = {"waits": found.waits, "position": found.position, "traffic": found.traffic}
    return {"bytes": found.bytes, **loops, "rows": rows, "disjoint": disjoint, "reason": reason}


def plan_split(module: Module, loops: Iterable[Op], options: CompileOptions) -> Split | Refusal:
    """`loops` are those that read through an index. The first that cannot be split, and all after it, run whole."""
    kernel = kernel_of(module).op
    effects, users = Effects(kernel), kernel.users()
    if op := next((op for op in kernel.nested() if _cannot_be_dropped(op, users)), None):
        return Refusal(f"each part would repeat the `{op.name}`{on_line(module, op)}")
    outermost = (op for op in loops if all(outer.name not in LOOPS for outer in op.ancestors()))
    reductions: list[Reduction] = []
    refusal = Refusal("no loop reads through an index")
    for op in sorted((op for op in outermost if op in effects.position), key=effects.position.__getitem__):
        found = _check(op, reductions, effects, module)
        if isinstance(found, Refusal):
            refusal = found
            break
        reductions.append(found)
    tracers = [Tracer(reduction.loop.op, effects) for reduction in reductions]
    if not tracers:
        return refusal
    return _with_length(reductions, tracers, find_rows(kernel, reductions), options)


def _with_length(
    reductions: Sequence[Reduction], tracers: Sequence[Tracer], rows: Rows | None, options: CompileOptions
) -> Split | Refusal:
    """Even with the deepest ring, an iteration lasts a share of a wait for memory, which grows with its loads."""
    loads = [_loaded_bytes(tracer.anchor) / options.target.bytes_ahead for tracer in tracers]
    shares = [max(load, 1 / options.target.tiles_ahead) for load in loads]
    timed, traffic = list(zip(tracers, shares, strict=True)), sum(loads) / sum(shares)
    if not options.recipe.parts and sum(tracer.trips.high * share for tracer, share in timed) <= SECOND_KERNEL:
        return Refusal("its loop is too short to pay for a second kernel")
    for position, bound in least_argument(tracers[0].trips, _SOME_TRIPS) if len(tracers) == 1 else ():
        return Split(reductions, rows, _SOME_TRIPS * shares[0] / (bound - 1), position, traffic)
    least = sum(tracer.trips.low * share for tracer, share in timed)
    return Split(reductions, rows, least if least > SECOND_KERNEL else None, None, traffic)


def _loaded_bytes(loop: Op) -> int:
    return sum(byte_size(load.tile.type) for load in Load.inside(loop))


def _cannot_be_dropped(op: Op, users: Users) -> bool:
    """Whether `op` has an effect that a part can neither repeat nor leave to the merge."""
    if may_write(op):
        return op.name not in _PLAIN_WRITES or any(users.get(result) for result in op.results)
    return op.name in ("tt.print", "scf.while") or is_volatile(op)


def _check(op: Op, earlier: Sequence[Reduction], effects: Effects, module: Module) -> Reduction | Refusal:
    if not (loop := For.of(op)) or loop.is_unsigned:
        return Refusal(f"the loop{on_line(module, op)} does not count up to a signed bound")
    if write := next(filter(may_write, op.nested()), None):
        return Refusal(f"its loop writes to memory{on_line(module, write)}")
    if effects.written_before(op):
        return Refusal("the kernel writes to memory before its loop, and each part would repeat that")
    try:
        reduction = prove_reduction(loop)
    except NoReductionError as error:
        return Refusal(f"its iterations depend on each other through the `{error.op.name}`{on_line(module, error.op)}")
    if not reduction.updates:
        return Refusal("its loop carries no sum and no maximum")
    if state_bytes(reduction) + sum(map(state_bytes, earlier)) > _MOST_BYTES:
        return Refusal(f"each part's results would take more than {_MOST_BYTES} bytes; use a smaller tile")
    if _needs_results_of(earlier, reduction, effects.function):
        return Refusal("its loop depends on the results of an earlier one")
    return reduction


def _needs_results_of(earlier: Sequence[Reduction], reduction: Reduction, function: Op) -> bool:
    """A part has only its own share of the earlier loops. Only the merge may use them, as initial values."""
    loop = reduction.loop
    partial = {result for each in earlier for result in each.loop.op.results}
    if not partial:
        return False
    for op in function.nested():
        if op is loop.op:
            break
        if partial & {x for inner in (op, *op.nested()) for x in inner.operands}:
            decides = op.successors or (op in loop.op.ancestors() and partial.intersection(op.operands))
            if decides:
                return True
            partial.update(op.results)
        if any(op is each.loop.op for each in earlier):
            partial.update(result for outer in op.ancestors() for result in outer.results)
    used = {*loop.bounds, *(loop.initial[place] for place in reduction.steps)}
    has_blocks = len(function.regions[0]) > 1 and any(_top_block(e.loop.op) is not _top_block(loop.op) for e in earlier)
    return has_blocks or bool(partial & (used | {x for inner in loop.op.nested() for x in inner.operands}))


def _top_block(op: Op) -> object:
    return [op, *op.ancestors()][-3].block
