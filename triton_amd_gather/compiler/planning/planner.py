"""Decides what becomes of each gather and scatter in a function."""

from __future__ import annotations

from dataclasses import replace

from ..analysis.access import Refusal, recognize
from ..analysis.consumers import feeds_dot, only_user, readers
from ..analysis.effects import Effects, is_volatile
from ..analysis.observability import observed_rows
from ..analysis.sites import Sites, is_scatter
from ..analysis.storages import is_unbounded_write
from ..analysis.tracing import REREADS, Tracer, loaded_by
from ..ir import Module, Op, shape_of
from ..ir.encodings import MatrixEncoding, encoding_of
from ..ir.locations import source_lines
from ..ir.views import For, Load, Store
from ..symbolic.algebra import TRUE
from . import cost
from .copies import Candidate, choose_engine, lay_out, why_no_dma
from .engine import CompileOptions
from .estimate import store_flows
from .forms import is_read_as_it_is
from .plan import InPlace, Plan, Ring, Verdict
from .rings import completed, fit_ring, vector_loads, with_vectors


def plan(module: Module, sites: Sites, options: CompileOptions, lds_budget: int) -> Plan:
    return _Planner(module, sites.function, options, lds_budget).run(sites.gathers_and_scatters)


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
        self.refusals: dict[Op, Refusal] = {}
        """Why a site is in no ring or relay."""

    def run(self, sites: list[Op]) -> Plan:
        stand_ins = [self.as_rows(site) for site in sites]
        self.sites.update(stand_ins)
        singles = [self.plan_relay(op) for op in stand_ins]
        loops: dict[Op, list[Op]] = {}
        for op in stand_ins:
            if not is_scatter(op) and op not in self.verdicts and (loop := _loop_of(op)):
                loops.setdefault(loop, []).append(op)
        rings = list(filter(None, (self.plan_loop(loop, gathers) for loop, gathers in loops.items())))
        singles += [self.plan_single(op) for op in stand_ins if op not in self.verdicts]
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
        source = loaded_by(op.operands[0]) if op.name in REREADS else op
        if source and (write := tracer.overtaken_by(source)):
            return self.cannot_overtake(write)
        engine = choose_engine(access, self.options, is_gather=op in self.sites)
        if isinstance(engine, Refusal):
            return engine
        if engine.stores:
            return Candidate(access, engine, readers=(), feeds_dot=False, observed=TRUE)
        reads = readers(access, self.users, self.module)
        observed = observed_rows(access, tracer, self.users) if engine.borrows_rows else TRUE
        no_dma = None if engine.is_dma else why_no_dma(access, self.options)
        return Candidate(access, engine, reads, feeds_dot(op.result, self.users), observed, no_dma)

    def plan_loop(self, loop: Op, gathers: list[Op]) -> Ring | None:
        if barrier := next((op for op in loop.nested() if is_volatile(op) or is_unbounded_write(op)), None):
            self.refusals |= dict.fromkeys(gathers, self.cannot_overtake(barrier))
            return None
        tracer, options, budget = Tracer(loop, self.effects), self.options, self.budget
        found = {op: self.candidate(op, tracer) for op in gathers}
        refusals = {op: why for op, c in found.items() if (why := c if isinstance(c, Refusal) else c.no_dma)}
        self.refusals |= refusals
        if len(refusals) == len(found):
            return None
        # A load that stayed in the body would wait behind the DMA, so the loop's other matrix operands join the ring.
        others = [op for op in loop.nested() if op not in found and self.is_operand(op, loop)]
        found |= {op: self.candidate(op, tracer) for op in others}
        legal = [c for c in found.values() if isinstance(c, Candidate)]
        own = [c for c in legal if c.access.op in gathers and c.access.op not in refusals]
        operands = [c for c in legal if c in own or c.feeds_dot]
        for tiles in operands, own:
            left_out = sum(self.is_operand(op, loop) for op in found.keys() - {tile.access.op for tile in tiles})
            if fitted := fit_ring(tracer, tiles, left_out, self.module, options, budget):
                break
        if not fitted or (fitted.refusal and not options.at_any_cost):
            refusal = (fitted and fitted.refusal) or self.too_large(sum(tile.bytes for tile in own))
            self.refusals |= {tile.access.op: refusal for tile in own}
            return None
        ring = fitted.ring
        vectors = (self.candidate(op, tracer, ranks=(1, 2)) for op in vector_loads(ring))
        ring = with_vectors(ring, (v for v in vectors if isinstance(v, Candidate)), options, budget)
        for copy in ring.copies:
            lead = ring.form.distance if copy.engine.is_dma else 1
            ahead = f"{lead} tile{'s' * (lead > 1)} ahead" if lead else "its indices ahead"
            how = f"{copy.engine}, {ahead} in a ring of {ring.depth}{', in a ping-pong' * bool(ring.form.slices)}"
            if why := refusals.get(copy.access.op):
                how += f"; no DMA, as {why.reason}"
            if tracer.disjoint:
                how += "; a launch in which the loop's stores may alias its loads gets no prefetch"
            self.decide(copy.access.op, copy.engine.lowering, how)
        return completed(ring, self.module, options)

    def is_operand(self, op: Op, loop: Op) -> bool:
        is_tile = Load.of(op) is not None and len(shape_of(op.result.type)) == 2 and _loop_of(op) is loop
        return is_tile and min(shape_of(op.result.type)) > 1 and feeds_dot(op.result, self.users)

    def plan_single(self, op: Op) -> InPlace | None:
        """A site that is in no ring. Its DMA would be awaited at once, which only a store can gain by."""
        not_ahead, is_forced = self.refusals.get(op), self.options.mode == "force"
        if self.options.mode == "auto" and not is_scatter(op) and not feeds_dot(op.result, self.users):
            self.decide(op, "stock", (not_ahead or cost.NO_OVERLAP).reason)
            return None
        found = self.candidate(op, Tracer(op, self.effects))
        found = (found.no_dma or found) if isinstance(found, Candidate) else found
        if isinstance(found, Candidate) and found.engine.stores and self.options.mode == "auto":
            found = self.check_store(found, is_loaded=False) or found
            is_forced = True
        if isinstance(found, Candidate) and is_forced:
            for compact in (False, True):
                (copy,) = lay_out([found], self.options, compact)
                if copy.layout.bytes <= self.budget:
                    why = not_ahead.reason if not_ahead else "no loop runs ahead of it"
                    self.decide(op, copy.engine.lowering, f"{copy.engine}, not overlapped: {why}")
                    return InPlace(copy, self.effects.written_before(op))
            found = self.too_large(found.bytes)
        self.decide(op, "stock", (found if isinstance(found, Refusal) else not_ahead or cost.NO_OVERLAP).reason)
        return None

    def plan_relay(self, site: Op) -> InPlace | None:
        """A tile that is stored as it was loaded need not pass through registers."""
        if (pair := self.copied(site)) is None or self.options.mode == "explicit":
            return None
        tracer = Tracer(pair[1], self.effects)
        load, store = (self.candidate(op, tracer) for op in pair)
        if not isinstance(load, Candidate) or not isinstance(store, Candidate) or load.no_dma:
            return None
        is_alike = is_read_as_it_is(load.access) and load.access.column_axis == store.access.column_axis
        if not is_alike or load.bytes > self.budget:
            return None
        if self.options.mode == "auto" and (refusal := self.check_store(store, is_loaded=True)):
            self.refusals[site] = refusal
            return None
        copies = [lay_out([tile], self.options, compact=True)[0] for tile in (load, store)]
        for copy in copies:
            self.decide(copy.access.op, copy.engine.lowering, f"{copy.engine}, with no trip through registers")
        return InPlace(copies[0], self.effects.written_before(pair[1]), copies[1])

    def copied(self, site: Op) -> tuple[Op, Op] | None:
        """The load and the store of a plain copy, if `site` is one of them."""
        load = loaded_by(Store(site).tile) if Store.of(site) else site
        store = only_user(load.result, self.users) if load and Load.of(load) else None
        if load is None or store is None or not Store.of(store) or loaded_by(Store(store).tile) is not load:
            return None
        is_free = load.block is store.block and not self.verdicts.keys() & {load, store}
        return (load, store) if is_free and not self.effects.written_between(load, store) else None

    def check_store(self, tile: Candidate, is_loaded: bool) -> Refusal | None:
        """A matrix layout gives each of stock's stores half a sector of every row."""
        is_matrix = isinstance(encoding_of(Store(tile.access.op).tile, self.module), MatrixEncoding)
        return cost.check(*store_flows(tile.bytes, is_loaded, 1 + is_matrix, self.options), self.options)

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
