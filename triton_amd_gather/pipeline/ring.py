"""Software-pipelines a loop over a ring of LDS buffers.

    issue tiles 0 .. depth - 2
    for n:
        wait for this wave's part of tile n, and zero its masked rows
        barrier                       # tile n is whole, and every wave has finished with tile n - 1
        load the indices of tile n + depth
        issue tile n + depth - 1      # into the buffer of tile n - 1
        the loop's own body, reading tile n from LDS

Nothing is read for an iteration that the loop does not reach.
"""

from collections import Counter
from collections.abc import Sequence

from ..analysis import algebra as a
from ..analysis.expr import STEPS, Expr
from ..ir import Builder, Op, Value
from ..lowering import code
from ..lowering.code import SLOT, Transfer
from ..lowering.transfers import lower
from ..planning.plan import Launch, Ring
from . import lds
from .emit import Scope
from .full_tiles import split_off_full_tiles
from .prefetch import register_loads, stage

_NO_REORDERING = code.Call("llvm.amdgcn.sched.barrier", (a.const(0),))


def build_ring(ring: Ring, launch: Launch) -> list[Transfer]:
    builder = _RingBuilder(ring, launch)
    builder.build()
    return builder.transfers


class _RingBuilder:
    def __init__(self, ring: Ring, launch: Launch) -> None:
        self.ring, self.loop, self.tracer, self.distance = ring, ring.loop, ring.tracer, ring.depth - 1
        self.before = Scope(Builder(self.loop.loc), launch.target)
        self.buffers, addresses = zip(
            *(lds.allocate(self.before.builder, c, ring.depth) for c in ring.copies), strict=True
        )
        self.transfers = [
            lower(copy, launch, address, self.tracer.live, ring.copies)
            for copy, address in zip(ring.copies, addresses, strict=True)
        ]
        self.counts: Counter[code.Counter] = Counter()
        for transfer in self.transfers:
            self.counts[transfer.counter] += transfer.count
        self.finish = [statement for transfer in self.transfers for statement in transfer.finish]
        issue = (x for transfer in self.transfers for x in code.expressions(transfer.issue))
        self.staged = stage(issue, code.expressions(self.finish), self.distance)
        self.carried = [(staged.expr, lead) for staged in self.staged for lead in staged.carried]

    def build(self) -> None:
        loop, before = self.loop, self.before
        lds.barrier(before.builder, global_too=self.ring.after_writes)  # the buffers may lie where other data was
        state = [before.value(a.const(0, self.tracer.iteration.type)), before.value(a.const(0)), *self.prologue()]
        arguments = [loop.body.add_argument(value.type, loop.loc) for value in state]
        loop.operands += state
        for value in state:
            loop.add_result(value.type)
        only_for_tails = self.body(arguments[0], arguments[1], arguments[2:])
        loop.attributes["tt.num_stages"] = "1 : i32"
        loops = split_off_full_tiles(self.ring, before, only_for_tails)
        after = Builder(loop.loc)
        if any(transfer.checks_live for transfer in self.transfers):  # a tile past the end still writes its zeros
            before.inside(after).run(self.waits(0))
            lds.barrier(after)
        before.release_tables(after)
        for buffer in self.buffers:
            after.op("ttg.local_dealloc", [buffer])
        loop.replace_with([*before.builder.ops, *loops, *after.ops])

    def waits(self, tiles_in_flight: int) -> list[code.Statement]:
        return [code.wait(counter, count * tiles_in_flight) for counter, count in self.counts.items()]

    def issue(self, tile: Scope) -> None:
        guarded = [s for transfer in self.transfers if not transfer.checks_live for s in transfer.issue]
        if guarded:
            # The counted waits take it that every later tile was issued. Once one is not, nothing may stay in flight.
            tile.run([code.If(self.tracer.live, guarded, self.waits(0) if self.ring.depth > 2 else ())])
        for transfer in self.transfers:
            if transfer.checks_live:
                tile.builder.loc = transfer.copy.access.op.loc
                tile.run(transfer.issue)

    def prologue(self) -> list[Value]:
        """Issue the first tiles, and return the first values of `carried`."""
        before, tracer = self.before, self.tracer
        tiles = []
        for number in range(max([self.distance, *(staged.lead for staged in self.staged)])):
            iteration = a.const(number, tracer.iteration.type)
            bindings = {tracer.iteration: iteration, tracer.live: a.compare("slt", iteration, tracer.trips)}
            bindings[SLOT] = a.const(number)
            tiles.append(before.inside(before.builder, {name: before.value(x) for name, x in bindings.items()}))
        for staged in self.staged:
            for tile in tiles[: staged.lead]:
                tile.value(staged.expr)
        for tile in tiles[: self.distance]:
            self.issue(tile)
        return [tiles[lead].value(x) for x, lead in self.carried]

    def body(self, iteration: Value, slot: Value, carried: Sequence[Value]) -> list[Op]:
        """Rewrite the loop's body, and return the ops that zero masked rows."""
        loop, tracer, depth = self.loop, self.tracer, self.ring.depth
        builder = Builder(self.ring.copies[0].access.op.loc)
        now = a.variable("now", STEPS, tracer.iteration.high, tracer.iteration.type)
        read = a.variable("read", STEPS, depth - 1)
        top = self.before.inside(builder, {now: iteration, read: slot})
        if depth & depth - 1:
            write, next_read = (a.select(a.compare("eq", read, edge), a.const(other), a.add(read, step))
                                for edge, other, step in ((0, depth - 1, -1), (depth - 1, 0, 1)))  # fmt: skip
        else:
            read, write, next_read = (a.binary("remui", a.resize(a.add(now, n), "i32"), depth) for n in (0, -1, 1))
        at_hand = dict(zip(self.carried, carried, strict=True))

        def tile(lead: int, live: Expr = a.TRUE, slot: Expr = read, clamp: bool = False) -> Scope:
            number = a.add(now, lead)
            number = a.binary("minsi", number, a.sub(tracer.trips, 1)) if clamp else number
            bindings = {tracer.iteration: top.value(number), tracer.live: top.value(live), SLOT: top.value(slot)}
            return top.inside(builder, bindings | {x: value for (x, n), value in at_hand.items() if n == lead})

        views = [
            builder.value("ttg.memdesc_index", [buffer, top.value(read)], lds.tile_type(copy, copy.access.column_axis))
            for copy, buffer in zip(self.ring.copies, self.buffers, strict=True)
        ]
        users = loop.users()
        for copy, view in zip(self.ring.copies, views, strict=True):
            lds.read_instead(copy, view, users)
        early = register_loads(loop) if "vector" in self.counts else []
        is_counted = all(transfer.count for transfer in self.transfers)

        def place_register_loads() -> None:
            for op in early:
                builder.block.append(op)

        if not is_counted:  # LLVM cannot count past loads that a wave may skip, so these complete with the wait
            place_register_loads()
        top.run(self.waits(depth - 2))
        first_fill = len(builder.ops)
        tile(0).run(self.finish)
        fills = [op for op in builder.ops[first_fill:] if op.name == "scf.if"]
        lds.barrier(builder)
        if is_counted:
            place_register_loads()
        ahead = tile(self.distance, a.compare("slt", a.add(now, self.distance), tracer.trips), write)
        # Past the end, index loads repeat the last iteration's.
        loaders = {lead: tile(lead, clamp=True) for lead in {staged.lead for staged in self.staged} - {self.distance}}
        for staged in self.staged:
            at_hand[staged.expr, staged.lead] = loaders.get(staged.lead, ahead).value(staged.expr)
        self.issue(ahead)
        top.run([_NO_REORDERING])
        following = [top.value(a.add(now, 1)), top.value(next_read), *(at_hand[x, n + 1] for x, n in self.carried)]
        moved = set(early)
        own = [op for op in loop.body.ops if op not in moved]
        own[-1].operands += following
        loop.body.ops = []
        for op in (*builder.ops, *own):
            loop.body.append(op)
        return fills
