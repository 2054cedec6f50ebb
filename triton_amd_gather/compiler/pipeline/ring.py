"""Software-pipelines a loop over a ring of LDS buffers.

    load the first indices, beside the kernel's own loads before the loop
    issue tiles 0 .. depth - 2
    for n:
        wait for this wave's part of tile n, and zero its masked rows
        barrier                       # tile n is whole, and every wave has finished with tile n - 1
        read the first dot's operands, if they are small
        issue tile n + depth - 1      # into the buffer of tile n - 1
        load the indices of tile n + depth
        the loop's own body, reading the rest of tile n from LDS

Nothing is read for an iteration that the loop does not reach.
"""

from collections.abc import Sequence

from ..ir import Builder, Op, Value
from ..lowering.code import NO_REORDERING, SLOT, If, Transfer
from ..planning.plan import Copy, Launch, Ring
from ..symbolic import algebra as a
from ..symbolic.expr import STEPS, THREADS, Expr
from . import lds
from .emit import Scope, keep_rolled
from .full_tiles import split_off_full_tiles
from .prefetch import start_early
from .schedule import schedule


def build_ring(ring: Ring, launch: Launch) -> list[Transfer]:
    builder = _RingBuilder(ring, launch)
    builder.build()
    return list(builder.work.transfers)


def _neighbours(read: Expr, depth: int) -> tuple[Expr, Expr]:
    """The slots before and after `read` in the ring."""
    if depth == 2:
        return a.binary("xori", read, 1), a.binary("xori", read, 1)
    write = a.select(a.compare("eq", read, 0), a.const(depth - 1), a.sub(read, 1))
    return write, a.select(a.compare("eq", read, depth - 1), a.const(0), a.add(read, 1))


class _RingBuilder:
    def __init__(self, ring: Ring, launch: Launch) -> None:
        self.ring, self.loop, self.tracer, self.distance = ring, ring.loop, ring.tracer, ring.depth - 1
        self.before = Scope(Builder(self.loop.loc), launch.target)
        buffers = [lds.allocate(self.before.builder, copy, ring.depth) for copy in ring.copies]
        self.buffers = [buffer for buffer, _ in buffers]
        self.work = schedule(ring, launch, [address for _, address in buffers])
        self.carried = [(staged.expr, lead) for staged in self.work.staged for lead in staged.carried]

    def build(self) -> None:
        loop, before = self.loop, self.before
        first_values = self.prologue()
        state = [before.value(a.const(0, self.tracer.iteration.type)), before.value(a.const(0)), *first_values]
        arguments = [loop.body.add_argument(value.type, loop.loc) for value in state]
        loop.operands += state
        for value in state:
            loop.add_result(value.type)
        only_for_tails = self.body(arguments[0], arguments[1], arguments[2:])
        keep_rolled(loop)
        loops = split_off_full_tiles(self.ring, before, only_for_tails)
        after = Builder(loop.loc)
        if self.work.runs_past_the_end:
            before.inside(after).run(self.work.waits(0))
            before.inside(after).barrier()
        before.release_tables(after)
        for buffer in self.buffers:
            after.op("ttg.local_dealloc", [buffer])
        loop.replace_with([*before.builder.ops, *loops, *after.ops])

    def prologue(self) -> list[Value]:
        """Issue the first tiles, and return the first values of `carried`."""
        before, tracer = self.before, self.tracer
        if self.ring.after_writes:
            before.barrier(global_too=True)
        tiles, first = [], len(before.builder.ops)
        for number in range(max([self.distance, *(staged.lead for staged in self.work.staged)])):
            iteration = a.const(number, tracer.iteration.type)
            bindings = {tracer.iteration: iteration, tracer.live: a.compare("slt", iteration, tracer.trips)}
            bindings[SLOT] = a.const(number)
            tiles.append(before.inside(before.builder, {name: before.value(x) for name, x in bindings.items()}))
        ahead = [(tile, staged) for staged in self.work.staged for tile in tiles[: staged.lead]]
        if not self.ring.after_writes:
            for tile, staged in ahead:
                if staged.is_global_load:
                    tile.value(staged.expr)
            start_early(before.builder.ops[first:], self.loop)
            del before.builder.ops[first:]
            before.barrier()  # the buffers may lie where other data was
        for tile, staged in ahead:
            tile.value(staged.expr)
        for tile in tiles[: self.distance]:
            tile.run(self.work.first_issue)
        return [tiles[lead].value(x) for x, lead in self.carried]

    def view(self, scope: Scope, copy: Copy, buffer: Value, slot: Expr) -> Value:
        type = lds.tile_type(copy, copy.access.column_axis)
        if self.ring.depth > 2 or not scope.target.has_tdm:
            return scope.builder.value("ttg.memdesc_index", [buffer, scope.value(slot)], type)
        # Selecting one of two views is shorter than Triton's arithmetic on a padded index, except on gfx9.
        both = [self.before.builder.value("ttg.memdesc_index", [buffer, scope.value(a.const(n))], type) for n in (0, 1)]
        return scope.builder.value("arith.select", [scope.value(a.compare("eq", slot, 0)), *both], type)

    def body(self, iteration: Value, slot: Value, carried: Sequence[Value]) -> list[Op]:
        """Rewrite the loop's body, and return the ops that zero masked rows."""
        loop, tracer, depth, work = self.loop, self.tracer, self.ring.depth, self.work
        builder = Builder(self.ring.copies[0].access.op.loc)
        now = a.variable("now", STEPS, tracer.iteration.high, tracer.iteration.type)
        read = a.variable("read", STEPS, depth - 1)
        top = self.before.inside(builder, {now: iteration, read: slot})
        write, next_read = _neighbours(read, depth)
        at_hand = dict(zip(self.carried, carried, strict=True))

        def tile(lead: int, slot: Expr = read, clamp: bool = False) -> Scope:
            number = a.add(now, lead)
            live = a.TRUE if clamp or lead == 0 else a.compare("slt", number, tracer.trips)
            number = a.binary("minsi", number, a.sub(tracer.trips, 1)) if clamp else number
            bindings = {tracer.iteration: top.value(number), tracer.live: top.value(live), SLOT: top.value(slot)}
            return top.inside(builder, bindings | {x: value for (x, n), value in at_hand.items() if n == lead})

        def place(ops: Sequence[Op]) -> None:
            for op in dict.fromkeys(ops):
                builder.block.append(op)

        place(work.loads_before_wait)
        top.run(work.waits(depth - 2))
        if depth > 2 and not work.runs_past_the_end:  # that count holds only while all the later tiles were issued
            top.run([If(a.compare("sge", now, a.sub(tracer.trips, depth - 2)), work.waits(0))])
        first_fill = len(builder.ops)
        tile(0).run(work.finish)
        fills = [op for op in builder.ops[first_fill:] if op.name == "scf.if"]
        top.barrier()
        place(work.loads_before_issue)
        top.run([NO_REORDERING] if work.loads_before_issue else [])
        users, views = loop.users(), Builder(builder.loc)
        for copy, buffer in zip(self.ring.copies, self.buffers, strict=True):
            lds.read_instead(copy, self.view(top.inside(views), copy, buffer, read), users)
        if self.ring.first_reads:
            place([*views.ops, *(op for operand in self.ring.first_reads for op in lds.reading_ops(operand))])
        ahead = tile(self.distance, write)
        at_hand |= {(s.expr, s.lead): ahead.value(s.expr) for s in work.staged if s.expr.op == "hold"}
        ahead.run(() if work.indices_first else work.issue)
        for staged in reversed(work.staged):
            if staged.expr.op == "load":
                at_hand[staged.expr, staged.lead] = tile(staged.lead, clamp=staged.may_repeat).value(staged.expr)
        ahead.run(work.issue if work.indices_first else ())
        top.run([NO_REORDERING])
        place(() if self.ring.first_reads else views.ops)
        moved = set(builder.ops)
        *own, end = (op for op in loop.body.ops if op not in moved)
        place(own)
        # A value that all lanes share may end in a TDM descriptor, and so has to stay a scalar.
        loads = (s for s in work.staged if s.expr.op == "load" and (s.expr.deps & THREADS or not top.target.has_tdm))
        if in_flight := [(staged.expr, staged.lead) for staged in loads]:
            top.run([NO_REORDERING])  # LLVM would convert or copy an index at once, and wait for it there
            at_hand |= {key: top.pinned(at_hand[key]) for key in in_flight}
        end.operands += [top.value(a.add(now, 1)), top.value(next_read), *(at_hand[x, n + 1] for x, n in self.carried)]
        place([end])
        loop.body.ops = []
        for op in builder.ops:
            loop.body.append(op)
        return fills
