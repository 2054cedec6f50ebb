"""Decides how many iterations ahead each index is loaded, so that no copy waits for a load of its own iteration."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..analysis.consumers import is_elementwise, still_needed
from ..analysis.effects import is_volatile, orders_loads
from ..analysis.later_loads import ADDRESSING
from ..analysis.reductions import EXCHANGING
from ..ir import Module, Op, Value, element_type
from ..ir.views import For
from ..planning.plan import Ring
from ..symbolic.expr import ITERATIONS, STEPS, Expr, walk


@dataclass(frozen=True)
class Staged:
    """Iteration n computes `expr` for tile n + lead, and has it at hand for the tiles from n + oldest on."""

    expr: Expr
    lead: int
    oldest: int
    turn: int
    """The one in which it is computed."""

    @property
    def carried(self) -> range:
        return range(self.oldest, self.lead)

    @property
    def is_global_load(self) -> bool:
        """Whether this is a load that needs nothing from LDS, nor from the iterations before."""
        return self.expr.op == "load" and not any(x.op in ("table", "running") for x in walk([self.expr]))

    @property
    def may_repeat(self) -> bool:
        """Whether, past the loop's end, this load of an index can simply be the last iteration's again."""
        return not self.expr.data and not any(x.op in ("load", "running") for x in walk(self.expr.args, ITERATIONS))


def stage(
    issue: Iterable[Expr], finishes: Sequence[Sequence[Expr]], scalars: Iterable[Expr], distance: int, shown_ahead: int
) -> list[Staged]:
    """The values that are computed before their use, operands first. Tiles are issued and finished this many ahead.

    `finishes` has an entry for each turn. A turn's rows are loaded in the turn before, and all indices in the first.
    """
    uses: dict[Expr, set[int]] = {x: {distance} for x in issue}
    needed_in: dict[Expr, int] = {}
    for turn, finish in enumerate(finishes):
        needed_in = dict.fromkeys(walk(finish, ITERATIONS), turn) | needed_in
        for x in finish:
            uses.setdefault(x, set()).add(shown_ahead)
    for x in scalars:
        uses.setdefault(x, set()).add(0)
    staged = []
    for x in reversed(list(walk(uses, ITERATIONS))):
        leads = uses[x]
        lead = {"load": max(leads) + 1, "hold": distance, "running": max(*leads, 1)}.get(x.op)
        if lead and not x.deps & STEPS:  # a load inside a loop of our own, as on a slow path, is made there
            is_rows = x.op == "load" and bool(x.data)
            lead -= is_rows and needed_in.get(x, 0) > 0
            turn = (needed_in.get(x, 0) - 1) % len(finishes) if is_rows else 0
            staged.append(Staged(x, lead, min(*leads, max(lead - 1, 0)), turn))
            leads = {lead}
        for arg in x.args:
            uses.setdefault(arg, set()).update(leads)
    return staged[::-1]


def fixed_loads(roots: Iterable[Expr]) -> list[Expr]:
    """The global loads that no iteration changes."""
    loads = (x for x in walk(roots) if x.op == "load" and not x.deps & (ITERATIONS | STEPS))
    return [x for x in loads if not any(y.op == "table" for y in walk([x]))]


_CHEAP = (*ADDRESSING, "tt.load")
_IN_THE_WORKGROUP = (*ADDRESSING, "tt.trans", "ttg.convert_layout", "ttg.local_alloc", "ttg.local_load")


def start_early(ops: list[Op], loop: Op) -> None:
    """Put the first index loads right after the last load before `loop`, so that both are awaited together."""
    needed = {operand.op for op in ops for inner in (op, *op.nested()) for operand in inner.operands}
    place = loop
    for op in reversed(_before(loop)):
        if op in needed or not _stays_in_the_workgroup(op):
            break
        place = op
    place.replace_with([*ops, place])


def exchange_late(module: Module) -> None:
    """Move the exchanges between waves that precede a ring, such as that of Q, past the ring's first index loads.

    Each waits for its own load, and LLVM starts no later one before that. Stock's passes put them right after it.
    """
    for op in list(module.op.nested()):
        is_lone_barrier = op.name == "ttg.barrier" and not any(map(For.of, op.ancestors()))
        if is_lone_barrier or (op.name == "ttg.local_alloc" and not op.operands):
            parent = next(op.ancestors())
            _sink_exchanges(parent if parent.name == "scf.if" and not any(map(_uses_lds, _before(op))) else op)


def _sink_exchanges(place: Op) -> None:
    late: dict[Op, None] = {}
    for op in _before(place):
        follows = any(x.op in late for inner in (op, *op.nested()) for x in inner.operands)
        if op.operands and op.name in EXCHANGING and (follows or op.name != "ttg.local_load"):
            late[op] = None
        elif _uses_lds(op) or (follows and not _stays_in_the_workgroup(op)):
            late.clear()
        elif follows:
            late[op] = None
    for op in late:
        op.replace_with([])
    place.replace_with([*late, place])


def _before(op: Op) -> list[Op]:
    return op.block.ops[: op.block.ops.index(op)]


def _uses_lds(op: Op) -> bool:
    return any(inner.name.startswith(("ttg.", "scf.for", "scf.while")) for inner in (op, *op.nested()))


def _stays_in_the_workgroup(op: Op) -> bool:
    return op.name in _IN_THE_WORKGROUP or op.name.startswith(("arith.", "math."))


def finish_late(loop: Op) -> list[Op]:
    """Take out of the code before `loop`, which writes nothing, what only the code after it needs."""
    ops, function = loop.block.ops, loop.block.parent
    assert function is not None
    users, place = function.users(), ops.index(loop)
    later = {inner for op in ops[place + 1 :] for inner in (op, *op.nested())}
    moved = []
    for op in itertools.takewhile(lambda op: not op.regions and not orders_loads(op), reversed(ops[:place])):
        is_plain = (op.name in _CHEAP and not is_volatile(op)) or is_elementwise(op)
        if is_plain and all(later.issuperset(users.get(result, ())) for result in op.results):
            later.add(op)
            moved.append(op)
            op.replace_with([])
    return moved[::-1]


def register_loads(ring: Ring) -> list[Op]:
    """The loads through registers that a loop keeps, with all that they need, if that can run first in the body.

    Where loads complete in order, waiting for one that follows a prefetch would wait for the prefetch too.
    """
    needs: dict[Value, dict[Op, None] | None] = {}
    hoisted: dict[Op, None] = {}
    loop, replaced, needed = ring.loop, ring.replaced, still_needed(ring.loop, ring.accesses)
    for op in itertools.takewhile(lambda op: not orders_loads(op), loop.body.ops):
        inputs = [needs[operand] for operand in op.operands if operand in needs]
        is_address_work = op.name in _CHEAP or (is_elementwise(op) and element_type(op.results[0].type)[0] in "i!")
        can_move = (
            is_address_work and op not in replaced and not op.regions and all(chain is not None for chain in inputs)
        )
        chain = {link: None for chain in inputs for link in chain or () if link not in hoisted} | {op: None}
        needs.update(dict.fromkeys(op.results, chain if can_move else None))
        if can_move and op.name == "tt.load" and op in needed:
            hoisted.update(chain)
    return [op for op in loop.body.ops if op in hoisted]
