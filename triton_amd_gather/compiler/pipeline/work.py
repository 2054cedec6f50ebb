"""The code that moves a ring's tiles, before a schedule gives it its places."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ..ir import Op, shape_of
from ..ir.views import Dot
from ..planning.engine import CompileOptions, Copy, Place
from ..planning.plan import Ring
from ..symbolic import algebra as a
from ..symbolic import code
from ..symbolic.code import IS_FULL, If, Statement, Transfer
from ..symbolic.expr import Expr
from .prefetch import register_loads
from .versions import by_iteration, choose_version, has_fixed_guards

_LONG_DOT = 32
"""With fewer rows or columns a dot is soon done, and the copies would only start later."""


@dataclass(frozen=True)
class Work:
    transfers: Sequence[tuple[Copy, Transfer]]
    first_issue: Sequence[Statement]
    """Starts a tile before the loop."""
    issue: Sequence[Statement]
    late_issue: Sequence[Statement]
    """Starts the tile's copies that exceed the limit in flight, if the wave has LDS to read before it stalls there."""
    finishes: Sequence[Sequence[Statement]]
    """For each turn."""
    counts: Counter[code.Counter]
    """The instructions that every wave issues for a tile, at least."""
    own_loads: Sequence[Op]
    """The body's loads through registers that must not queue behind the DMA, with all that they need."""
    is_counted: bool
    """Whether no branch can skip a copy, so that LLVM counts them all."""
    is_split: bool
    """Whether the copies have a form without masks, for a loop in which IS_FULL holds."""
    is_staged: bool
    """Whether a tile goes through registers."""
    indices_first: bool
    """Whether index loads precede the copies. If they follow, each takes over the register of the one before."""
    weaves: bool
    """Whether the copies start between the dot's instructions, and not ahead of them."""
    runs_past_the_end: bool
    """Whether tiles that the loop does not reach are issued, as loads of nothing that write zeros."""

    @property
    def finish(self) -> list[Statement]:
        return [statement for statements in self.finishes for statement in statements]

    def waits(self, tiles_in_flight: int) -> list[Statement]:
        return [code.wait(counter, count * tiles_in_flight) for counter, count in self.counts.items()]

    def wait_for(self, tile: Expr, in_flight: int, trips: Expr) -> list[Statement]:
        """A count of later tiles holds only if all of those were issued."""
        if not in_flight or not self.counts or self.runs_past_the_end:
            return self.waits(in_flight)
        return [*self.waits(in_flight), If(a.compare("sge", tile, a.sub(trips, in_flight)), self.waits(0))]


def lower_ring(ring: Ring, options: CompileOptions, addresses: Sequence[Expr]) -> Work:
    tracer, in_order = ring.tracer, not options.target.has_split_waits

    def lowered(copies: Sequence[Copy], live: Expr = a.TRUE) -> list[Transfer]:
        neighbours = [copy.access for copy in copies]
        return [
            copy.engine.transfer(copy, options, Place(address, neighbours, live if copy.engine.is_dma else tracer.live))
            for copy, address in zip(copies, addresses, strict=True)
        ]

    fetching = [copy for copy in ring.copies if copy.access.loads_indices_in_loop or not copy.engine.is_dma]
    # Loads to registers complete in order, and on gfx9 DMA does with them. TDM's indices are scalars, which do not.
    own_loads = register_loads(ring) if in_order or any(copy.engine.lane_bytes for copy in fetching) else []
    # LLVM counts the DMA after a register load only if no branch can skip it.
    by_dma = [copy for copy in ring.copies if copy.engine.is_dma]
    is_free = ring.unmasked is None and all(copy.engine.has_buffer(copy.access, options) for copy in by_dma)
    # Behind a tile that reaches the limit in flight, an index load would stall its wave until rows arrive.
    fills_queue = sum(copy.layout.data_bytes for copy in ring.copies) >= options.target.in_flight
    indices_first = in_order and bool(fetching or ring.scalars) and ring.form.distance + fills_queue > 1
    cut = _within_the_limit(ring, options)
    weaves = in_order and not (fetching or own_loads or ring.scalars or cut) and _can_hide_copies(ring, options)
    is_straight = is_free or weaves or ((in_order or not by_dma) and (bool(own_loads) or indices_first))
    short = transfers = lowered(ring.copies, tracer.live if is_straight else a.TRUE)
    pairs = list(zip(ring.copies, transfers, strict=True))
    is_split = bool(is_straight and ring.unmasked and ring.full_tiles)
    if ring.unmasked and (is_split or not is_straight):
        short = lowered(ring.unmasked.copies)
        pairs += zip(ring.unmasked.copies, short, strict=True)
    counts: Counter[code.Counter] = Counter()
    for transfer, other in zip(transfers, short, strict=True):
        if transfer.counter:
            counts[transfer.counter] += min(transfer.count, other.count)

    def in_the_loop(part: slice) -> list[Statement]:
        issue, unmasked = (_issued(each[part], indices_first) for each in (transfers, short))
        if is_straight:
            return [If(IS_FULL, unmasked, issue)] if is_split else issue
        if ring.unmasked or has_fixed_guards(unmasked):
            count = ring.unmasked.count if ring.unmasked else tracer.trips
            return choose_version(unmasked, [If(tracer.live, issue)], tracer.iteration, count)
        return by_iteration([If(tracer.live, issue)], tracer.iteration)

    def finish(transfer: Transfer, unmasked: Transfer) -> Sequence[Statement]:
        """What only a bound makes necessary is skipped at once in the tiles that none cuts."""
        if ring.unmasked and transfer.finish and not unmasked.finish:
            return [If(a.compare("sge", tracer.iteration, ring.unmasked.count), transfer.finish)]
        return transfer.finish

    finishing = {copy.access.op: finish(*pair) for copy, *pair in zip(ring.copies, transfers, short, strict=True)}
    return Work(
        transfers=pairs,
        first_issue=_issued(transfers) if is_straight else [If(tracer.live, _issued(transfers))],
        issue=in_the_loop(slice(cut)),
        late_issue=in_the_loop(slice(cut, None)) if cut else [],
        finishes=[[statement for copy in group for statement in finishing[copy.access.op]] for group in ring.groups],
        counts=counts,
        own_loads=own_loads,
        is_counted=is_straight and not any(isinstance(s, If) for s in _issued(transfers)),
        is_split=is_split,
        is_staged=len(by_dma) < len(ring.copies),
        indices_first=indices_first,
        weaves=weaves,
        runs_past_the_end=is_straight and bool(by_dma),
    )


def _can_hide_copies(ring: Ring, options: CompileOptions) -> bool:
    """Whether no other wave multiplies while this one starts its copies, and its own dot is long enough to."""
    dots = list(Dot.inside(ring.loop))
    is_long = len(dots) == 1 and min(shape_of(dots[0].op.result.type)) >= _LONG_DOT
    is_plain = ring.form.name == "plain" and ring.unmasked is None and not ring.tracer.writes
    are_wide = all(copy.engine.lane_bytes == 16 for copy in ring.copies)
    return options.recipe.chip == "idle" and bool(ring.first_reads) and is_long and is_plain and are_wide


def _within_the_limit(ring: Ring, options: CompileOptions) -> int | None:
    """How many copies start before the first reads. None, unless some should start after them."""
    if options.target.has_tdm or not ring.first_reads or ring.form.refills_early or not ring.form.distance:
        return None
    sizes = accumulate(copy.layout.data_bytes * copy.engine.is_dma for copy in ring.copies)
    return next((n for n, size in enumerate(sizes) if n and size > options.target.in_flight), None)


def _issued(transfers: Sequence[Transfer], follow_indices: bool = False) -> list[Statement]:
    """On gfx9 those behind a branch stay together. LLVM would repeat a load between two for each side's lanes.

    It does not count them, so its wait for an index also takes as many of the next copies, which should be small.
    """

    def has_branch(transfer: Transfer) -> bool:
        return transfer.counter == "vector" and isinstance(transfer.issue[0], If)

    return [x for transfer in sorted(transfers, key=has_branch, reverse=follow_indices) for x in transfer.issue]
