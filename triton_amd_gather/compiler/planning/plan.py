"""What planning hands to the lowering."""

from __future__ import annotations

from dataclasses import dataclass

from ..analysis.access import Refusal, RowAccess
from ..analysis.full_tiles import FullTiles
from ..analysis.tracing import Tracer
from ..ir import Op, Value
from ..symbolic.expr import Expr
from .engine import Copy


@dataclass(frozen=True)
class Unmasked:
    """A ring's copies without the bounds that hold throughout the first `count` tiles."""

    count: Expr
    copies: tuple[Copy, ...]


@dataclass(frozen=True)
class Form:
    """How a ring uses its buffers. `pipeline/schedule.py` has the schedule of each."""

    depth: int
    refills_early: bool = False
    """Whether a tile is read into registers before the work on it ends, so that its buffer is refilled then."""
    slices: int = 0
    """For a ping-pong, the parts that the dot is cut into along K. Half the waves multiply while the others read."""
    reads_ahead: bool = False
    """Whether the first dot's operands are read into registers an iteration early."""
    takes_turns: bool = False
    """Whether each dot's tiles come to LDS just before it, in the place of those of the dot before."""

    @property
    def name(self) -> str:
        """One of a recipe's forms."""
        if self.slices:
            return "early ping-pong" if self.refills_early else "ping-pong"
        if self.takes_turns or self.reads_ahead:
            return "turns" if self.takes_turns else "ahead"
        return "early" if self.refills_early else "plain" if self.depth > 1 else "single"

    @property
    def distance(self) -> int:
        """How many tiles ahead copies are issued."""
        return self.depth if self.refills_early else self.depth - 1


@dataclass(frozen=True)
class Turn:
    """A dot that needs a tile which no earlier one does."""

    dot: Op
    needs: frozenset[Op]
    """The ops of the loop's body that compute it."""


@dataclass(frozen=True)
class Ring:
    """A loop whose copies run ahead."""

    tracer: Tracer
    copies: tuple[Copy, ...]
    form: Form
    after_writes: bool
    is_padded: bool
    turns: tuple[Turn, ...] = ()
    """Only in a form that takes turns."""
    unmasked: Unmasked | None = None
    full_tiles: FullTiles | None = None
    marked_bounds_last: Expr | None = None
    """For how many tiles the bounds hold that are marked as `lasting` in the copies' masks."""
    may_be_empty: bool = False
    """Whether workgroups may come to the loop with nothing to do. A branch then spares them its first copies."""
    scalars: tuple[tuple[Op, Expr], ...] = ()
    """Loads of one number, such as a block's scale, that are made an iteration ahead. Each comes with its bits."""
    first_reads: tuple[Value, ...] = ()
    """Operands that are read from LDS before the next copies are issued, which hides the latency of the reads."""
    early_loads: tuple[Op, ...] = ()
    """Loads after the loop, such as of a bias, that follow its first copies instead, with the ops that compute them."""
    spare_registers: int = 0
    """Further reads join `first_reads`, the smallest first, as long as they take no more than these."""
    is_halved: bool = False
    """Whether its only dot is cut in two, so that only half of its operands are read ahead."""

    @property
    def loop(self) -> Op:
        return self.tracer.anchor

    @property
    def depth(self) -> int:
        return self.form.depth

    @property
    def accesses(self) -> list[RowAccess]:
        return [copy.access for copy in self.copies]

    @property
    def replaced(self) -> set[Op]:
        return {copy.access.op for copy in self.copies}

    def turn_of(self, copy: Copy) -> int:
        """What no dot needs comes in the last turn."""
        needing = (number for number, turn in enumerate(self.turns) if copy.access.op in turn.needs)
        return next(needing, max(len(self.turns) - 1, 0))

    @property
    def groups(self) -> list[list[Copy]]:
        """The copies that are in LDS at the same time."""
        return [[copy for copy in self.copies if self.turn_of(copy) == n] for n in range(len(self.turns) or 1)]

    @property
    def lds_bytes(self) -> int:
        return self.depth * max(sum(copy.layout.bytes for copy in group) for group in self.groups)


@dataclass(frozen=True)
class Fitted:
    """What the planner found for a loop that has a legal ring."""

    ring: Ring | Refusal
    """A refusal says why the default rule leaves the loop to stock."""
    is_shallow: bool = False
    """Whether at most one tile is in flight."""
    is_sized: bool = False
    """Whether a launch of the other size class would get another ring."""
    is_lean: bool = True
    """Whether no other form would need fewer registers."""
    workgroups: int = 0
    """How many it leaves room for on each unit of a full chip."""


@dataclass(frozen=True)
class InPlace:
    """A copy that is issued and awaited where the source has it."""

    copy: Copy
    after_writes: bool
    onward: Copy | None = None
    """A store of the same tile. It leaves from the buffer, and both run where the source has the store."""

    @property
    def lds_bytes(self) -> int:
        return self.copy.layout.bytes


@dataclass(frozen=True)
class Verdict:
    op: Op
    lowering: str
    reason: str


@dataclass(frozen=True)
class Plan:
    parts: tuple[Ring | InPlace, ...]
    """Inner loops come before the loops around them."""
    verdicts: tuple[Verdict, ...]
    loops: tuple[Fitted, ...]
