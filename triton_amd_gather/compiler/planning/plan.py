"""What planning hands to the lowering."""

from __future__ import annotations

from dataclasses import dataclass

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
class Ring:
    """A loop whose copies run `depth - 1` iterations ahead."""

    tracer: Tracer
    copies: tuple[Copy, ...]
    depth: int
    after_writes: bool
    unmasked: Unmasked | None = None
    full_tiles: FullTiles | None = None
    first_reads: tuple[Value, ...] = ()
    """Operands that are read from LDS before the next copies are issued, which hides the latency of the reads."""

    @property
    def loop(self) -> Op:
        return self.tracer.anchor

    @property
    def replaced(self) -> set[Op]:
        return {copy.access.op for copy in self.copies}

    @property
    def lds_bytes(self) -> int:
        return self.depth * sum(copy.layout.bytes for copy in self.copies)


@dataclass(frozen=True)
class InPlace:
    """A copy that is issued and awaited where the source has it."""

    copy: Copy
    after_writes: bool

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
