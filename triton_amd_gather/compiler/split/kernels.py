"""Turns a kernel into one of the two that a split launch runs.

The *part* kernel has a workgroup for each part of each of the launch's own. It runs its share of every split loop,
stores what the loop carries, and writes nothing else. The *merge* kernel folds the parts' results into each loop's
initial values, in a fixed order, and then goes on as the source does. It may have a workgroup for each row.

Both take three more arguments: the scratch, the number of parts, and the time that merging one part takes, in
iterations of the loop.
"""

from dataclasses import dataclass

from ..analysis.effects import may_write
from ..analysis.partials import Reduction
from ..analysis.reductions import product_in
from ..ir import Module, Value, element_type, pointee
from ..ir.views import Access, Function, Load, kernel_of
from .code import SCRATCH, Code
from .fold import Fold, no_maximum
from .plan import Split, size_of, state_bytes

_LOWEST = 0xFF7FFFFF
"""The bits of the lowest finite float32."""
_POSITION, _EXTENT = "tt.get_program_id", "tt.get_num_programs"
_CLAIMS = ("tt.assert", "llvm.intr.assume")


@dataclass(frozen=True)
class _Frame:
    """What both kernels work out first."""

    split: Split
    parts: Value
    merge_time: Value
    number: Value
    """Which part the workgroup runs, or which row it merges."""
    first: Value
    """The address of the results of the first part that belongs to the same workgroup of the launch's own grid."""

    def shares(self, code: Code, reduction: Reduction) -> tuple[Value, Value]:
        """The loop's iterations, and how many of them each part takes.

        More parts shorten the loop and lengthen the merge. The two balance at a share that grows as the square root.
        """
        trips = code.trips(*reduction.loop.bounds)
        square = code.arith("mulf", code.value("arith.uitofp", [trips], "f32"), self.merge_time)
        root = code.value("arith.fptosi", [code.value("math.sqrt", [square], "f32")], trips.type)
        least = code.arith("maxsi", root, code.constant(2, trips.type))
        return trips, code.arith("maxsi", code.ceiling(trips, code.resize(self.parts, trips.type)), least)


def _enter(kernel: Function, split: Split, mergers: int | None) -> _Frame:
    """Add the arguments. Along z the grid is longer by the parts or the `mergers`, which the source does not see."""
    scratch = kernel.add_argument(SCRATCH, {"tt.divisibility": "16 : i32", "tt.pointer_range": "32 : i32"})
    parts, merge_time, code = kernel.add_argument("i32", {}), kernel.add_argument("f32", {}), Code(kernel.op.loc)
    whole = code.arith("divui", code.grid(_EXTENT, 2), code.constant(mergers, "i32") if mergers else parts)
    slot, number = (code.arith(name, code.grid(_POSITION, 2), whole) for name in ("remui", "divui"))
    in_z = (op for op in kernel.op.nested() if op.name in (_POSITION, _EXTENT) and op.integer("axis") == 2)
    kernel.op.replace_uses({op.result: slot if op.name == _POSITION else whole for op in in_z})
    for axis in 1, 0:
        slot = code.arith("addi", code.arith("muli", slot, code.grid(_EXTENT, axis)), code.grid(_POSITION, axis))
    first = code.advance(scratch, split.bytes, code.arith("muli", slot, parts))
    kernel.op.body.ops[0].replace_with([*code.ops, kernel.op.body.ops[0]])
    return _Frame(split, parts, merge_time, number, first)


def make_part(module: Module, split: Split) -> None:
    kernel, loops = kernel_of(module), {reduction.loop.op for reduction in split.reductions}
    is_past = False
    for op in list(kernel.op.nested()):
        # What the kernel claims after its first loop may hold only for the merged results.
        if may_write(op) or (is_past and op.name in _CLAIMS and not loops.intersection(op.ancestors())):
            op.replace_with([])
        is_past |= op in loops
    frame, offset = _enter(kernel, split, mergers=None), 0
    for reduction in split.reductions:
        _run_share(reduction, frame, offset)
        offset += state_bytes(reduction)


def make_merge(module: Module, split: Split, threads: int, by_rows: bool) -> None:
    kernel, rows = kernel_of(module), split.rows if by_rows else None
    assert rows or not by_rows, "the launch has a workgroup for each row"
    frame, offset = _enter(kernel, split, rows.count if rows else 1), 0
    for write, axis in rows.axes.items() if rows else ():
        access, code = Access(write), Code(write.loc)
        own = code.is_at(frame.number, access.tile.type, axis)
        write.operands[2:] = [code.arith("andi", access.mask, own) if access.mask else own]
        write.replace_with([*code.ops, write])
    for reduction in split.reductions:
        loop, code = reduction.loop, Code(reduction.loop.op.loc)
        trips, share = frame.shares(code, reduction)
        count, first = code.resize(code.ceiling(trips, share), "i32"), code.advance(frame.first, offset)
        results = Fold(reduction, frame.number if rows else None, threads).of_parts(code, first, split.bytes, count)
        results |= {place: _counter(code, reduction, place, trips) for place in reduction.steps}
        kernel.op.replace_uses({loop.op.results[place]: value for place, value in results.items()})
        loop.op.replace_with(code.ops)
        offset += state_bytes(reduction)


def _counter(code: Code, reduction: Reduction, place: int, iterations: Value) -> Value:
    """A counter after so many iterations. A pointer does not wrap as the 32 bits of its step would."""
    initial, step = reduction.loop.initial[place], reduction.steps[place]
    width = "i64" if pointee(initial.type) else element_type(step.type)
    step = code.resize(step, width)
    distance = code.arith("muli", step, code.spread(code.resize(iterations, width), step.type))
    return code.value("tt.addptr" if pointee(initial.type) else "arith.addi", [initial, distance], initial.type)


def _run_share(reduction: Reduction, frame: _Frame, offset: int) -> None:
    loop, before, after = reduction.loop, Code(reduction.loop.op.loc), Code(reduction.loop.op.loc)
    (start, end, step), (trips, share) = loop.bounds, frame.shares(before, reduction)
    first = before.arith("minsi", before.arith("muli", before.resize(frame.number, trips.type), share), trips)
    last = before.arith("minsi", before.arith("addi", first, share), trips)
    initial = {place: _counter(before, reduction, place, first) for place in reduction.steps}
    initial |= {place: before.constant(0, loop.carried[place].type) for place in reduction.sums}
    # From minus infinity, a part whose rows are all masked would give NaN, where the whole loop may not. Only the very
    # first starts as the source does, since a guard there may leave its mark on the maximum.
    is_first = before.is_below(frame.number, before.constant(1 if reduction is frame.split.reductions[0] else 0, "i32"))
    for place in reduction.maxima:
        initial[place] = before.select(
            is_first, loop.initial[place], before.constant(_LOWEST, loop.initial[place].type)
        )
    _keep_unfused(reduction, before.value("arith.uitofp", [before.is_below(frame.number, frame.parts)], "f32"))
    own_start, own_end = (before.arith("addi", start, before.arith("muli", n, step)) for n in (first, last))
    # Clamping shows later analyses that the counter stays within the bounds that the source gave it.
    own_start, own_end = before.arith("maxsi", own_start, start), before.arith("minsi", own_end, end)
    has_work = before.is_below(first, trips)
    loop.op.operands = [own_start, own_end, step, *(initial[place] for place in sorted(initial))]

    if any(Load.of(op) and op.block is not loop.op.body for op in loop.op.nested()):
        # In a loop with fewer iterations than stages, stock's pipeliner runs a branch's loads for those that it lacks.
        loop.op.attributes["tt.num_stages"] = "1 : i32"

    results = {place: loop.op.results[place] for place in reduction.sums}
    for place in reduction.maxima:
        true = _true_maximum(before, reduction, place)
        has_run = after.is_a_number(true)
        results[place] = after.select(is_first, after.select(has_run, loop.op.results[place], true), true)
    at = after.advance(frame.first, frame.split.bytes, frame.number)
    for place in reduction.updates:
        pointers = after.pointers(after.advance(at, offset), results[place].type)
        after.store(pointers, results[place], has_work)
        offset += size_of(results[place])
    loop.op.replace_with([*before.ops, loop.op, *after.ops])


def _keep_unfused(reduction: Reduction, one: Value) -> None:
    """Round each product before its maximum is subtracted, by a factor of 1 that LLVM cannot see through.

    Fused, the two differ by a rounding error. That overflows the exponential in a part that has only masks of -1e30.
    """
    for op in (op for op in reduction.shifts if product_in(op.operands[0])):
        code = Code(op.loc)
        op.operands[0] = code.arith("mulf", op.operands[0], code.spread(one, op.result.type))
        op.replace_with([*code.ops, op])


def _true_maximum(before: Code, reduction: Reduction, place: int) -> Value:
    """Carry the maximum once more, from nothing, and return that. It tells a masked row from a very low one."""
    loop, raising = reduction.loop, reduction.maxima[place]
    carried = loop.carry(before.constant(no_maximum(reduction, place), raising.result.type))
    twin = raising.clone({loop.carried[place]: carried})
    raising.replace_with([raising, twin])
    following, branch = twin.result, raising.block.parent
    if branch is not None and branch is not loop.op:
        for (arm,) in branch.regions:
            arm.ops[-1].operands.append(twin.result if arm is raising.block else carried)
        following = branch.add_result(carried.type)
    loop.yielded.append(following)
    return loop.op.results[-1]
