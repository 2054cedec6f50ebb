"""Software-pipelines a loop over a ring of LDS buffers. Nothing is read for an iteration that the loop does not reach.

Before the loop, it loads the first indices beside the kernel's own loads, and issues the first tiles.
"""

from ..ir import Builder, Value
from ..ir.views import For
from ..planning.engine import CompileOptions, Copy
from ..planning.plan import Ring
from ..symbolic import algebra as a
from ..symbolic.code import SLOT, Transfer, expressions
from . import lds
from .body import Body, Pipeline
from .emit import Scope, keep_rolled
from .full_tiles import split_off_full_tiles
from .prefetch import stage, start_early
from .schedule import choose_schedule
from .verify import verify_schedule
from .work import lower_ring


def build_ring(ring: Ring, options: CompileOptions) -> list[tuple[Copy, Transfer]]:
    loop, before = For(ring.loop), Scope(Builder(ring.loop.loc), options.target)
    buffers, addresses = zip(*(lds.allocate(before.builder, copy, ring.depth) for copy in ring.copies), strict=True)
    work = lower_ring(ring, options, addresses)
    schedule = choose_schedule(ring, work)
    verify_schedule(schedule)
    staged = stage(expressions(work.issue), expressions(work.finish), schedule.distance)
    pipeline = Pipeline(ring, work, schedule, staged, buffers, before)

    first_values = _prologue(pipeline)
    counters = before.value(a.const(0, ring.tracer.iteration.type)), before.value(a.const(0))
    body = Body(pipeline, *map(loop.carry, (*counters, *first_values)))
    body.emit()
    keep_rolled(ring.loop)
    loops = split_off_full_tiles(ring, before, body.fills)

    after = Builder(ring.loop.loc)
    if work.runs_past_the_end:
        before.inside(after).run(work.waits(0))
        before.inside(after).barrier()
    before.release_tables(after)
    for buffer in buffers:
        after.op("ttg.local_dealloc", [buffer])
    ring.loop.replace_with([*before.builder.ops, *loops, *after.ops])
    return list(work.transfers)


def _prologue(pipeline: Pipeline) -> list[Value]:
    """Issue the first tiles, and return the first values of what the loop carries."""
    ring, before, distance = pipeline.ring, pipeline.before, pipeline.schedule.distance
    tracer = ring.tracer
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
        for tile, staged in ahead:
            if staged.is_global_load:
                tile.value(staged.expr)
        start_early(before.builder.ops[first:], ring.loop)
        del before.builder.ops[first:]
        before.barrier()  # the buffers may lie where other data was
    for tile, staged in ahead:
        tile.value(staged.expr)
    for tile in tiles[:distance]:
        tile.run(pipeline.work.first_issue)
    return [tiles[lead].value(x) for x, lead in pipeline.carried]
