"""Decides how many iterations ahead each index is loaded, so that no copy waits for a load of its own iteration."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..analysis.consumers import is_elementwise, still_needed
from ..ir import Op, Value, element_type
from ..symbolic.expr import ITERATIONS, Expr, walk


@dataclass(frozen=True)
class Staged:
    """Iteration n computes `expr` for tile n + lead, and has it at hand for the tiles from n + oldest on."""

    expr: Expr
    lead: int
    oldest: int

    @property
    def carried(self) -> range:
        return range(self.oldest, self.lead)

    @property
    def is_global_load(self) -> bool:
        """Whether this is a load that needs nothing from LDS."""
        return self.expr.op == "load" and not any(x.op == "table" for x in walk([self.expr]))

    @property
    def may_repeat(self) -> bool:
        """Whether, past the loop's end, this load can simply be the last iteration's again."""
        return not any(x.op == "load" for x in walk(self.expr.args, ITERATIONS))


def stage(issue: Iterable[Expr], finish: Iterable[Expr], distance: int) -> list[Staged]:
    """The values that cross iterations, operands first. Copies are issued `distance` tiles ahead."""
    uses: dict[Expr, set[int]] = {x: {distance} for x in issue}
    for x in finish:
        uses.setdefault(x, set()).add(0)
    staged = []
    for x in reversed(list(walk(uses, ITERATIONS))):
        leads = uses[x]
        if x.op in ("load", "hold"):
            staged.append(Staged(x, max(leads) + 1 if x.op == "load" else distance, min(leads)))
            leads = {staged[-1].lead}
        for arg in x.args:
            uses.setdefault(arg, set()).update(leads)
    return staged[::-1]


_ADDRESSING = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.addptr", "tt.make_range")
_CHEAP = (*_ADDRESSING, "tt.load")
_IN_THE_WORKGROUP = (*_ADDRESSING, "tt.trans", "ttg.convert_layout", "ttg.local_alloc", "ttg.local_load")


def start_early(ops: list[Op], loop: Op) -> None:
    """Put the first index loads right after the last load before `loop`, so that both are awaited together."""
    needed = {operand.op for op in ops for inner in (op, *op.nested()) for operand in inner.operands}
    place = loop
    for op in reversed(loop.block.ops[: loop.block.ops.index(loop)]):
        if op in needed or not (op.name in _IN_THE_WORKGROUP or op.name.startswith(("arith.", "math."))):
            break
        place = op
    place.replace_with([*ops, place])


def register_loads(loop: Op, replaced: Collection[Op]) -> list[Op]:
    """The loads through registers that a loop keeps, with all that they need, if that can run first in the body.

    On gfx9, loads complete in order: waiting for one that follows the DMA would wait for the DMA too.
    """
    needs: dict[Value, dict[Op, None] | None] = {}
    hoisted: dict[Op, None] = {}
    needed = still_needed(loop, replaced)
    for op in loop.body.ops:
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
