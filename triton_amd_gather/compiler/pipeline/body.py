"""Walks a schedule, and writes the body of the pipelined loop. Each phase is the method of its name."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..analysis.consumers import computation, wave_bytes
from ..ir import Builder, Module, Op, Value
from ..ir.views import Dot
from ..planning.engine import Copy
from ..planning.layout import log2
from ..planning.plan import Ring
from ..symbolic import algebra as a
from ..symbolic.code import (
    BARE_BARRIER,
    IS_FULL,
    LOADS_IN_ORDER,
    NO_REORDERING,
    SLOT,
    If,
    at_most,
    priority,
    wait_for_accesses,
    woven,
)
from ..symbolic.expr import STEPS, THREADS, WAVES, Expr
from . import lds, read_ahead
from .emit import Scope
from .prefetch import Staged
from .schedule import Schedule, Step
from .slices import Slice, cut_dot
from .work import Work


@dataclass(frozen=True)
class Pipeline:
    module: Module
    waves: int
    ring: Ring
    work: Work
    schedule: Schedule
    staged: Sequence[Staged]
    buffers: Sequence[Value]
    allocations: Sequence[Sequence[Op]]
    """For each turn, the ops that allocate its buffers, if the body has to."""
    before: Scope
    """Emits in front of the loop."""

    @property
    def carried(self) -> list[tuple[Expr, int]]:
        """The values that cross the back edge, each with the lead of its tile."""
        return [(staged.expr, lead) for staged in self.staged for lead in staged.carried]


class Body:
    def __init__(self, pipeline: Pipeline, iteration: Value, slot: Value, *carried: Value) -> None:
        self.pipeline, self.ring, self.work, self.tracer = pipeline, pipeline.ring, pipeline.work, pipeline.ring.tracer
        self.builder = Builder(self.ring.copies[0].access.op.loc)
        self.now = a.variable("now", STEPS, self.tracer.iteration.high, self.tracer.iteration.type)
        self.slot = a.variable("read", STEPS, self.ring.depth - 1)
        self.is_full = pipeline.before.builder.constant(0, "i1")
        self.top = pipeline.before.inside(self.builder, {self.now: iteration, self.slot: slot, IS_FULL: self.is_full})
        self.at_hand = dict(zip(pipeline.carried, carried, strict=True))
        self.views = Builder(self.builder.loc)
        self.issuing: Scope | None = None
        self.last_barriers: dict[int, Op] = {}
        """Of each turn."""
        self.slices: list[Slice] = []
        self.buffer_of: dict[Value, tuple[Copy, Value]] = {}
        """The copy and the ring behind each view that the iteration reads."""
        self.early_reads: list[read_ahead.EarlyRead] = []
        self.read_early: list[Value] = []
        """Their results for the next tile."""
        self.fills: list[Op] = []
        """The branches that finish a tile, which a full one does not need."""

    def emit(self) -> None:
        users = self.ring.loop.users()
        for copy, buffer in zip(self.ring.copies, self.pipeline.buffers, strict=True):
            view = self.view(self.views, copy, buffer, self.slot)
            self.buffer_of[view] = copy, buffer
            lds.read_instead(copy, view, users, self.pipeline.module)
        if count := 2 if self.ring.is_halved else self.ring.form.slices:
            self.slices = cut_dot(Dot.at_top(self.ring.loop)[0], count)
        if self.ring.form.reads_ahead:
            self.read_first_tile()
        for x, lead in ((s.expr, s.lead) for s in self.pipeline.staged if s.expr.op == "running"):
            self.at_hand[x, lead] = self.tile(lead).add_up(x, self.at_hand[x, lead - 1])
        for op, bits in self.ring.scalars:
            op.operands = [self.tile(0).value(bits)]
        for step in self.pipeline.schedule.steps:
            getattr(self, step.phase.name.lower())(step)
        self.close()

    def read_first_tile(self) -> None:
        """Before the loop, read what each iteration takes over from the one before."""
        before, loop = self.pipeline.before, self.ring.loop
        before.barrier()
        self.early_reads = read_ahead.early_reads(loop, self.buffer_of)
        read_ahead.carry(loop, self.early_reads, before.builder, self.views_of(before.builder, a.const(0)))

    def own_loads(self, step: Step) -> None:
        self.place(self.work.own_loads)

    def wait(self, step: Step) -> None:
        self.top.run(self.work.wait_for(a.add(self.now, step.lead), step.in_flight, self.tracer.trips))

    def finish(self, step: Step) -> None:
        first, finish = len(self.builder.ops), self.work.finishes[step.turn]
        if self.pipeline.schedule.distance == step.lead:
            self.issuing_tile()
        tile = self.tile(step.lead, slot=self.slot_of(step.lead))
        tile.run([If(self.tracer.live, finish)] if step.lead and finish else finish)
        self.fills += [op for op in self.builder.ops[first:] if op.name == "scf.if" and not step.lead]

    def barrier(self, step: Step) -> None:
        self.top.barrier()
        self.last_barriers[step.turn] = self.builder.ops[-1]

    def meet(self, step: Step) -> None:
        """Its barrier does not wait for the writes that finish a tile."""
        if self.work.finish:
            self.top.run(wait_for_accesses(self.top.target, global_too=False))
        self.top.run([BARE_BARRIER])

    def fence(self, step: Step) -> None:
        self.top.run([NO_REORDERING])

    def read(self, step: Step) -> None:
        def size(value: Value) -> int:
            return wave_bytes(value, self.pipeline.module, self.pipeline.waves)

        others = sorted((x for x in self.reads_of(self.buffer_of) if x not in self.ring.first_reads), key=size)
        room = self.ring.spare_registers * 4 * self.top.target.wave_size
        fitting = (x for x, total in zip(others, accumulate(map(size, others)), strict=True) if total <= room)
        self.read_values([*self.ring.first_reads, *fitting])

    def read_all(self, step: Step) -> None:
        self.read_values(self.reads_of(self.buffer_of))

    def read_next(self, step: Step) -> None:
        views = self.views_of(self.builder, self.slot_of(step.lead))
        self.read_early = [read.repeated(self.builder, views) for read in self.early_reads]

    def first_dot(self, step: Step) -> None:
        ops, dots = self.ring.loop.body.ops, Dot.at_top(self.ring.loop)
        if len(dots) > 1 or self.ring.form.reads_ahead:
            self.top.run([NO_REORDERING])
            self.place(ops[: ops.index(dots[0].op) + 1])
            self.top.run([NO_REORDERING])

    def lead_in(self, step: Step) -> None:
        later = self.following(step.turn)
        self.place(op for op in self.computing(step.turn) if op not in later)

    def turn(self, step: Step) -> None:
        self.place(self.computing(step.turn))
        self.read_values(self.reads_of(self.buffers_in(step.turn)))

    def read_slice(self, step: Step) -> None:
        self.place([*self.views.ops, *self.slices[step.slice].reads])

    def multiply(self, step: Step) -> None:
        """A wave that multiplies gives way to its partner, whose few instructions would otherwise wait behind it."""
        self.top.run([priority(0), NO_REORDERING])
        self.place([self.slices[step.slice].product])
        self.top.run([NO_REORDERING, priority(1)])

    def issue(self, step: Step) -> None:
        self.place(self.pipeline.allocations[step.turn])
        self.issuing_tile().run(self.work.late_issue if step.slice else self.work.issue)

    def fetch(self, step: Step) -> None:
        """A tile's addresses free the registers of its indices. New ones then load first, as they are awaited first."""
        self.issuing_tile()
        loads = [staged for staged in self.pipeline.staged if staged.expr.op == "load" and staged.turn == step.turn]
        scopes = {staged: self.tile(staged.lead, clamp=staged.may_repeat) for staged in reversed(loads)}
        # LLVM may touch a narrow vector early, and the wait for it then must not be one for the wide ones.
        vectors = sorted((staged for staged in loads if staged.expr.data), key=lambda staged: staged.expr.bits)
        indices = [staged for staged in reversed(loads) if not staged.expr.data]
        for staged in vectors * bool(indices):
            scopes[staged].prepare_load(staged.expr)
        for group in indices, vectors:
            self.top.run([NO_REORDERING] * bool(vectors and indices))
            self.at_hand |= {(staged.expr, staged.lead): scopes[staged].value(staged.expr) for staged in group}
        if (
            self.work.indices_first and self.work.counts
        ):  # The wait for an index must not be one for this tile's copies.
            self.top.run([LOADS_IN_ORDER])

    def compute(self, step: Step) -> None:
        self.place([*self.views.ops, *self.ring.loop.body.ops[:-1]])

    def weave(self, step: Step) -> None:
        self.top.run(woven(self.work.counts["vector"]))

    def close(self) -> None:
        """Yield what the next iteration needs, and give the loop its new body."""
        top, block = self.top, self.ring.loop.body
        loads = (s for s in self.pipeline.staged if s.expr.op == "load" and self.is_touched_early(s.expr))
        if in_flight := [(s.expr, s.lead) for s in loads]:
            top.run([NO_REORDERING])  # LLVM would convert or copy an index at once, and wait for it there
            arrived = top.awaited([(x, self.at_hand[x, lead]) for x, lead in in_flight])
            self.at_hand |= zip(in_flight, arrived, strict=True)
        end = block.ops[-1]
        end.operands += [top.value(a.add(self.now, 1)), top.value(self.slot_of(1))]
        end.operands += [self.at_hand[x, lead + 1] for x, lead in self.pipeline.carried]
        end.operands += self.read_early
        block.ops = []
        for op in (*self.builder.ops, end):
            block.append(op)

    def is_touched_early(self, load: Expr) -> bool:
        """Whether LLVM would wait for it too soon.

        Without DMA, the wait for the tile that was loaded after an index comes as soon as one for the index would,
        unless a wave shares the index, and LLVM moves it to a scalar register at once.
        """
        is_by_wave = load.deps & (THREADS | WAVES) == WAVES
        return load.bits < 32 or (not load.data and (bool(self.work.counts) or is_by_wave))

    def buffers_in(self, turn: int) -> set[Value]:
        pairs = zip(self.ring.copies, self.pipeline.buffers, strict=True)
        return {buffer for copy, buffer in pairs if self.ring.turn_of(copy) == turn}

    def computing(self, turn: int) -> list[Op]:
        return computation(self.ring.turns[turn].dot.results, self.ring.loop.body.ops)

    def following(self, turn: int) -> set[Op]:
        """The ops of the body that depend on the turn's tiles."""
        values, found = self.buffers_in(turn), set()
        for op in self.ring.loop.body.ops:
            if any(values.intersection(inner.operands) for inner in (op, *op.nested())):
                values.update(op.results)
                found.add(op)
        return found

    def reads_of(self, buffers: Collection[Value]) -> list[Value]:
        """All of the body's reads of these buffers."""
        loads = (op.result for op in self.ring.loop.body.ops if op.name == "ttg.local_load")
        return [value for value in loads if lds.reading_ops(value)[0].operands[0] in buffers]

    def read_values(self, values: Sequence[Value]) -> None:
        if values:
            self.place([*self.views.ops, *(op for value in values for op in lds.reading_ops(value))])

    def place(self, ops: Iterable[Op]) -> None:
        """Move those of `ops` here that have no place yet."""
        placed = set(self.builder.ops)
        for op in dict.fromkeys(ops):
            if op not in placed:
                self.builder.block.append(op)

    def slot_of(self, lead: int) -> Expr:
        """The buffer of the tile that is `lead` ahead."""
        slot, depth = self.slot, self.ring.depth
        lead %= depth
        if lead == 0 or depth == 2:
            return a.binary("xori", slot, lead)
        if depth & depth - 1 == 0:
            return a.low_bits(a.add(slot, lead), log2(depth))
        # The difference wraps to a large number where it is not the answer. LLVM would make a comparison a vector's.
        unwrapped = a.const(depth - 1) if lead == depth - 1 else a.add(slot, lead)
        return at_most(a.binary("minui", a.add(slot, lead - depth), unwrapped), depth - 1)

    def tile(self, lead: int, clamp: bool = False, slot: Expr | None = None) -> Scope:
        """The scope of the tile that is `lead` ahead. With `clamp`, one past the end is the last tile again."""
        top, tracer, number = self.top, self.tracer, a.add(self.now, lead)
        live = a.TRUE if clamp or lead == 0 else a.compare("slt", number, tracer.trips)
        number = a.binary("minsi", number, a.sub(tracer.trips, 1)) if clamp else number
        bindings = {
            tracer.iteration: top.value(number),
            tracer.live: top.value(live),
            SLOT: top.value(slot or self.slot),
        }
        return top.inside(self.builder, bindings | {x: value for (x, n), value in self.at_hand.items() if n == lead})

    def issuing_tile(self) -> Scope:
        """The scope of the tile that this iteration issues, with what that holds back for its finish."""
        if self.issuing is None:
            lead = self.pipeline.schedule.distance
            self.issuing = self.tile(lead, slot=self.slot_of(lead))
            held = (staged.expr for staged in self.pipeline.staged if staged.expr.op == "hold")
            self.at_hand |= {(x, lead): self.issuing.value(x) for x in held}
        return self.issuing

    def views_of(self, builder: Builder, slot: Expr) -> dict[Value, Value]:
        """What stands for each of this iteration's views in another buffer."""
        return {view: self.view(builder, *ring, slot) for view, ring in self.buffer_of.items()}

    def view(self, builder: Builder, copy: Copy, buffer: Value, slot: Expr) -> Value:
        """One buffer of a ring."""
        type, scope = lds.tile_type(copy, copy.access.column_axis), self.top.inside(builder)
        if self.ring.depth == 1:
            return buffer
        if self.ring.depth > 2 or not scope.target.has_tdm:
            return builder.value("ttg.memdesc_index", [buffer, scope.value(slot)], type)
        # Selecting one of two views is shorter than Triton's arithmetic on a padded index, except on gfx9.
        before = self.pipeline.before.builder
        both = [before.value("ttg.memdesc_index", [buffer, scope.value(a.const(n))], type) for n in (0, 1)]
        return builder.value("arith.select", [scope.value(a.compare("eq", slot, 0)), *both], type)
