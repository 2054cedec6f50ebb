"""What one iteration of a ring does, and in which order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..ir import Op
from ..lowering import code
from ..lowering.code import If, Statement, Transfer
from ..lowering.transfers import lower
from ..planning.engines import uses_buffer_form
from ..planning.plan import Copy, Launch, Ring
from ..symbolic import algebra as a
from ..symbolic.expr import Expr
from .prefetch import Staged, register_loads, stage
from .versions import by_iteration, choose_version, has_fixed_guards


@dataclass(frozen=True)
class Schedule:
    transfers: Sequence[Transfer]
    first_issue: Sequence[Statement]
    """Starts a tile before the loop."""
    issue: Sequence[Statement]
    finish: Sequence[Statement]
    staged: Sequence[Staged]
    counts: Counter[code.Counter]
    """The instructions that every wave issues for a tile, at least."""
    loads_before_wait: Sequence[Op]
    loads_before_issue: Sequence[Op]
    """The loop's own loads through registers, where they must not queue behind the DMA."""
    indices_first: bool
    """Whether index loads precede the copies. If they follow, each takes over the register of the one before."""
    runs_past_the_end: bool
    """Whether tiles that the loop does not reach are issued, as loads of nothing that write zeros."""

    def waits(self, tiles_in_flight: int) -> list[Statement]:
        return [code.wait(counter, count * tiles_in_flight) for counter, count in self.counts.items()]


def schedule(ring: Ring, launch: Launch, addresses: Sequence[Expr]) -> Schedule:
    tracer, in_order = ring.tracer, launch.target.has_buffer_to_lds

    def lowered(copies: Sequence[Copy], live: Expr = a.TRUE) -> list[Transfer]:
        return [lower(copy, launch, address, live, copies) for copy, address in zip(copies, addresses, strict=True)]

    # On gfx9 all loads complete in order. LLVM counts the DMA after a register load only if no branch can skip it.
    early = register_loads(ring.loop, ring.replaced) if in_order else []
    indices_first = in_order and ring.depth > 2 and any(copy.access.loads_indices_in_loop for copy in ring.copies)
    is_straight = all(uses_buffer_form(copy.access, launch) for copy in ring.copies) and (
        bool(early) or indices_first or ring.unmasked is None
    )
    transfers = lowered(ring.copies, tracer.live if is_straight else a.TRUE)
    short = lowered(ring.unmasked.copies) if ring.unmasked and not is_straight else transfers
    counts: Counter[code.Counter] = Counter()
    for transfer, other in zip(transfers, short, strict=True):
        counts[transfer.counter] += min(transfer.count, other.count)

    first_issue = issue = _issued(transfers)
    if not is_straight:
        first_issue = issue = [If(tracer.live, issue)]
        if ring.unmasked or has_fixed_guards(_issued(short)):
            count = ring.unmasked.count if ring.unmasked else tracer.trips
            issue = choose_version(_issued(short), issue, tracer.iteration, count)
        else:
            issue = by_iteration(issue, tracer.iteration)
    finish = [statement for transfer in transfers for statement in transfer.finish]
    is_counted = is_straight and all(transfer.count for transfer in transfers)
    return Schedule(
        transfers=transfers if short is transfers else [*transfers, *short],
        first_issue=first_issue,
        issue=issue,
        finish=finish,
        staged=stage(code.expressions(issue), code.expressions(finish), ring.depth - 1),
        counts=counts,
        loads_before_wait=() if is_counted else early,
        loads_before_issue=early if is_counted else (),
        indices_first=indices_first,
        runs_past_the_end=is_straight,
    )


def _issued(transfers: Sequence[Transfer]) -> list[Statement]:
    return [statement for transfer in transfers for statement in transfer.issue]
