"""Decides what becomes of each gather and scatter in a function."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..analysis.access import Refusal, indirect_values, recognize
from ..analysis.consumers import feeds_dot, readers
from ..analysis.effects import Effects, is_volatile
from ..analysis.observability import observed_rows
from ..analysis.tracing import REREADS, Tracer, loaded_by
from ..ir import Module, Op, shape_of
from ..ir.locations import source_lines
from ..ir.views import Access, For, Load
from ..symbolic.algebra import TRUE
from . import cost
from .copies import Candidate, choose_engine, lay_out
from .engine import CompileOptions
from .plan import InPlace, Plan, Ring, Verdict
from .rings import completed, fit_ring, vector_loads, with_vectors


def find_sites(function: Op, marked: Collection[Op], mode: str) -> list[Op]:
    """The gathers and scatters that `mode` looks at: the marked ones, and under auto and force any indirect access."""
    indirect = indirect_values(function) if mode in ("auto", "force") else None
    return [
        op
        for op in function.nested()
        if op in marked
        or (indirect is not None and op.name == "tt.gather")
        or (indirect and (access := Access.of(op)) and access.pointer in indirect)
    ]


def plan(module: Module, function: Op, sites: list[Op], options: CompileOptions, lds_budget: int) -> Plan:
    return _Planner(module, function, options, lds_budget).run(sites)


def is_scatter(op: Op) -> bool:
    return op.name not in ("tt.load", *REREADS)


def _loop_of(op: Op) -> Op | None:
    """The `for` loop that runs `op` at most once in each iteration."""
    outer = next(outer for outer in op.ancestors() if outer.name != "scf.if")
    return outer if (loop := For.of(outer)) and not loop.is_unsigned else None


class _Planner:
    def __init__(self, module: Module, function: Op, options: CompileOptions, lds_budget: int) -> None:
        self.module, self.options, self.budget = module, options, lds_budget
        self.effects, self.users = Effects(function), function.users()
        self.sites: set[Op] = set()
        self.verdicts: dict[Op, Verdict] = {}

    def run(self, sites: list[Op]) -> Plan:
        loops: dict[Op | None, list[Op]] = {}
        stand_ins = [self.as_rows(site) for site in sites]
        self.sites.update(stand_ins)
        for op in stand_ins:
            loops.setdefault(None if is_scatter(op) else _loop_of(op), []).append(op)
        rings, singles = [], []
        for loop, ops in loops.items():
            ring, refusals = self.plan_loop(loop, ops) if loop else (None, {})
            rings += [ring] if ring else []
            singles += [self.plan_single(op, refusals.get(op)) for op in ops if op not in self.verdicts]
        rings.sort(key=lambda ring: -len(list(ring.loop.ancestors())))
        verdicts = (replace(self.verdicts[op], op=site) for site, op in zip(sites, stand_ins, strict=True))
        return Plan((*filter(None, singles), *rings), tuple(verdicts))

    def as_rows(self, site: Op) -> Op:
        """The reshape that makes a tile such as [pages, slots, columns] 2-D, if only that reads it. Else `site`."""
        op = site
        while Load.of(site) and len(shape_of(op.result.type)) > 2 and len(self.users.get(op.result, ())) == 1:
            (op,) = self.users[op.result]
            if op.block is not site.block or op.name not in ("ttg.convert_layout", "tt.reshape"):
                break
            if len(shape_of(op.result.type)) == 2 and loaded_by(op.operands[0]) and op.get("allow_reorder") is None:
                return op
        return site

    def candidate(self, op: Op, tracer: Tracer, ranks: tuple[int, ...] = (2,)) -> Candidate | Refusal:
        access = recognize(op, tracer, ranks)
        if isinstance(access, Refusal):
            return access
        engine = choose_engine(access, self.options, is_gather=op in self.sites)
        if isinstance(engine, Refusal):
            return engine
        if engine.stores:
            return Candidate(access, engine, readers=(), feeds_dot=False, observed=TRUE)
        reads = readers(op.result, access.column_axis, self.users, self.module)
        observed = observed_rows(access, tracer, self.users) if engine.borrows_rows else TRUE
        return Candidate(access, engine, reads, feeds_dot(op.result, self.users), observed)

    def plan_loop(self, loop: Op, gathers: list[Op]) -> tuple[Ring | None, dict[Op, Refusal]]:
        """The loop's ring, if it gets one, and why each gather that is not in it is not."""
        if (barrier := self.effects.barrier_to_prefetch(loop)) is not None:
            return None, dict.fromkeys(gathers, self.cannot_overtake(barrier))
        tracer, options, budget = Tracer(loop, self.effects), self.options, self.budget
        found = {op: self.candidate(op, tracer) for op in gathers}
        refusals = {op: why for op, why in found.items() if isinstance(why, Refusal)}
        own = [candidate for candidate in found.values() if isinstance(candidate, Candidate)]
        if not own:
            return None, refusals
        # A load through registers would wait behind the DMA, so the loop's other matrix operands move the same way.
        others = [op for op in loop.nested() if op not in found and self.is_operand(op, loop)]
        companions = [c for op in others if isinstance(c := self.candidate(op, tracer), Candidate)]
        ring = fit_ring(tracer, [*own, *companions], options, budget) or fit_ring(tracer, own, options, budget)
        refusal = None if ring else self.too_large(2 * sum(c.access.rows * c.access.row_bytes for c in own))
        if ring and options.mode == "auto" and not options.at_any_cost:
            left = sum(op not in ring.replaced for op in (*others, *(op for op in found if self.is_operand(op, loop))))
            refusal = cost.check_ring(ring, options, any(candidate.feeds_dot for candidate in own), left)
        if refusal or not ring:
            return None, refusals | {candidate.access.op: refusal or cost.NO_OVERLAP for candidate in own}
        vectors = (self.candidate(op, tracer, ranks=(1,)) for op in vector_loads(ring))
        ring = with_vectors(ring, (v for v in vectors if isinstance(v, Candidate)), options, budget)
        for copy in ring.copies:
            ahead = f"{ring.depth - 1} tile{'s' * (ring.depth > 2)} ahead"
            self.decide(copy.access.op, copy.engine.lowering, f"{copy.engine}, {ahead} in a ring of {ring.depth}")
        return completed(ring, self.module, options), refusals

    def is_operand(self, op: Op, loop: Op) -> bool:
        is_tile = Load.of(op) is not None and len(shape_of(op.result.type)) == 2 and _loop_of(op) is loop
        return is_tile and min(shape_of(op.result.type)) > 1 and feeds_dot(op.result, self.users)

    def plan_single(self, op: Op, not_ahead: Refusal | None) -> InPlace | None:
        """A site that is in no ring. Only `force` gives it DMA, which is then awaited at once."""
        if self.options.mode == "auto" and (is_scatter(op) or not feeds_dot(op.result, self.users)):
            self.decide(op, "stock", cost.NO_OVERLAP.reason)
            return None
        tracer = Tracer(op, self.effects)
        found = self.candidate(op, tracer)
        if isinstance(found, Candidate) and self.options.mode == "force":
            for compact in (False, True):
                (copy,) = lay_out([found], self.options, compact)
                if copy.layout.bytes <= self.budget:
                    why = not_ahead.reason if not_ahead else "no loop runs ahead of it"
                    self.decide(op, copy.engine.lowering, f"{copy.engine}, not overlapped: {why}")
                    return InPlace(copy, self.effects.written_before(op))
            found = self.too_large(found.access.rows * found.access.row_bytes)
        self.decide(op, "stock", (found if isinstance(found, Refusal) else not_ahead or cost.NO_OVERLAP).reason)
        return None

    def decide(self, op: Op, lowering: str, reason: str) -> None:
        self.verdicts[op] = Verdict(op, lowering, reason)

    def cannot_overtake(self, barrier: Op) -> Refusal:
        lines = source_lines(self.module, barrier.loc)
        where = f" on line {lines[0][1]}" if lines else ""
        if is_volatile(barrier):
            return Refusal(f"a prefetch may not pass the volatile load{where}; move it out of the loop")
        what = "store" if barrier.name == "tt.store" else f"`{barrier.name}`"
        return Refusal(f"the {what}{where} may alias the rows of a later iteration; move it out of the loop")

    def too_large(self, size: int) -> Refusal:
        return Refusal(
            f"LDS cannot hold it: its buffers take {size} bytes, and {max(self.budget, 0)} of "
            f"{self.options.target.lds_bytes} are free; use a smaller tile"
        )
