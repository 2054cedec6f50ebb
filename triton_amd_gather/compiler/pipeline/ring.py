"""Software-pipelines a loop over a ring of LDS buffers. Nothing is read for an iteration that the loop does not reach.

Before the loop, it loads the first indices beside the kernel's own loads, and issues the first tiles.
"""

from ..ir import Builder, Module, Op, Value
from ..ir.views import For
from ..planning.engine import CompileOptions, Copy
from ..planning.plan import Ring
from ..symbolic import algebra as a
from ..symbolic.code import SLOT, If, Transfer, expressions
from ..targets import SIMDS
from . import lds
from .body import Body, Pipeline
from .emit import Scope, keep_rolled
from .full_tiles import split_off_full_tiles
from .prefetch import finish_late, fixed_loads, stage, start_early
from .schedule import choose_schedule
from .verify import verify_schedule
from .warming import warming_loads
from .work import lower_ring


def build_ring(ring: Ring, options: CompileOptions, module: Module) -> list[tuple[Copy, Transfer]]:
    loop, before = For(ring.loop), Scope(Builder(ring.loop.loc), options.target)
    initial, outside = loop.initial, Builder(ring.loop.loc)
    branch = outside.if_runs(loop, []) if ring.may_be_empty else None
    # A tile that crosses no back edge is allocated in the body, so that Triton can put other data there after it.
    homes = [before.builder if ring.form.distance else Builder(ring.loop.loc) for _ in ring.groups]
    allocated = (lds.allocate(homes[ring.turn_of(copy)], copy, ring.depth) for copy in ring.copies)
    buffers, addresses = zip(*allocated, strict=True)
    inner = {} if ring.form.distance else {lds.address_in_body(n): x.data.value for n, x in enumerate(addresses)}
    addresses = tuple(inner) or addresses
    for op, _ in ring.scalars:  # The body gives it its operand.
        op.name, op.operands, op.attributes, op.properties = "arith.bitcast", [], {}, {}
    work = lower_ring(ring, options, addresses)
    schedule = choose_schedule(ring.form, work)
    verify_schedule(schedule)
    issue = [*work.issue, *work.late_issue]
    finishes = [list(expressions(finish)) for finish in work.finishes]
    staged = stage(expressions(issue), finishes, [x for _, x in ring.scalars], schedule.distance, schedule.shown_ahead)
    pipeline = Pipeline(
        module, options.waves, ring, work, schedule, staged, buffers, [home.ops * bool(inner) for home in homes], before
    )

    # A ping-pong that also holds a tile in registers has none to spare.
    postponed = finish_late(ring.loop) if schedule.is_staggered and work.is_staged else []
    first_values = _prologue(pipeline, options)
    for op in ring.early_loads:
        op.replace_with([])
        before.builder.block.append(op)
    is_late = a.compare("sge", options.wave, SIMDS)
    if schedule.is_staggered:
        before.stagger(is_late)
    counters = before.value(a.const(0, ring.tracer.iteration.type)), before.value(a.const(0))
    body = Body(pipeline, *map(loop.carry, (*counters, *first_values)))
    body.top.values.update(inner)
    body.emit()
    for copy, buffer in zip(ring.copies, buffers, strict=True) if inner else ():
        lds.release(buffer, ring.loop.body, not_before=body.last_barriers[ring.turn_of(copy)])
    keep_rolled(ring.loop)
    loops = split_off_full_tiles(ring, work, before, body)

    after = Builder(ring.loop.loc)
    if schedule.is_staggered:
        before.inside(after).stagger(a.negate(is_late))
    if work.runs_past_the_end:
        before.inside(after).run(work.waits(0))
        before.inside(after).barrier()
    before.release_tables(after)
    for buffer in () if inner else buffers:
        after.op("ttg.local_dealloc", [buffer])
    ops = [*before.builder.ops, *loops, *after.ops]
    if branch:
        ring.loop.replace_with([*outside.ops, *postponed])
        _put_in_branch(branch, ops, ring.loop, initial)
    else:
        ring.loop.replace_with([*ops, *postponed])
    return list(work.transfers)


def _put_in_branch(branch: Op, ops: list[Op], loop: Op, initial: list[Value]) -> None:
    """`ops` include the loop. The branch takes over the results that the loop first had, which other plans may hold."""
    branch.results = loop.results[: len(initial)]
    for result in branch.results:
        result.owner, loop.results[result.index] = branch, Value(result.type, loop, result.index)
    for own, yielded in (ops, loop.results[: len(initial)]), ([], initial):
        arm = Builder(loop.loc).region(branch)
        for op in own:
            arm.block.append(op)
        arm.op("scf.yield", yielded)


def _prologue(pipeline: Pipeline, options: CompileOptions) -> list[Value]:
    """Issue the first tiles, and return the first values of what the loop carries."""
    ring, before, distance = pipeline.ring, pipeline.before, pipeline.schedule.distance
    tracer, work = ring.tracer, pipeline.work
    if ring.after_writes:
        before.barrier(global_too=True)
    tiles, first = [], len(before.builder.ops)
    for number in range(max([distance, *(staged.lead for staged in pipeline.staged)])):
        iteration = a.const(number, tracer.iteration.type)
        bindings = {tracer.iteration: iteration, tracer.live: a.compare("slt", iteration, tracer.trips)}
        bindings[SLOT] = a.const(number)
        tiles.append(before.inside(before.builder, {name: before.value(x) for name, x in bindings.items()}))
    ahead = [(tile, staged) for staged in pipeline.staged for tile in tiles[: staged.lead]]
    if not ring.after_writes:
        for load in fixed_loads(expressions([*work.issue, *work.late_issue, *work.finish])):
            before.value(load)
        for tile, staged in ahead:
            if staged.is_global_load:
                tile.value(staged.expr)
        start_early(before.builder.ops[first:], ring.loop)
        del before.builder.ops[first:]
        before.barrier()  # the buffers may lie where other data was
        shared = [(tile, s.expr) for tile, s in ahead if s.is_global_load and before.is_for_descriptor(s.expr)]
        for (tile, x), value in zip(shared, before.awaited([(x, tile.value(x)) for tile, x in shared]), strict=True):
            tile.values[x] = value
    warming = [before.value(load) for load in warming_loads(ring, options)]
    for tile, staged in ahead:
        if staged.expr.op == "running":
            number = tiles.index(tile)
            tile.add_up(staged.expr, tiles[number - 1].value(staged.expr) if number else None)
        tile.value(staged.expr)
    for tile in tiles[:distance]:
        tile.run(work.first_issue)
    before.pinned(warming)  # LLVM would drop a load that has no use.
    if pipeline.schedule.shown_ahead:
        before.run(work.wait_for(a.const(0, tracer.trips.type), distance - 1, tracer.trips))
        tiles[0].run([If(tracer.live, work.finish)] if work.finish else [])
    return [tiles[lead].value(x) for x, lead in pipeline.carried]
