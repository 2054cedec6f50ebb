"""What planning asks of an engine. The engines themselves are in `lowering/`, which lists them in `engines.py`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...compat.mode_names import CHOOSING
from ..analysis.access import Refusal, RowAccess
from ..recipe import Recipe
from ..symbolic import algebra as a
from ..symbolic.code import Counter, Transfer
from ..symbolic.expr import THREADS, WAVES, Expr, node
from ..targets import Target
from .banks import LayoutConstraints
from .layout import TileLayout


@dataclass(frozen=True)
class CompileOptions:
    target: Target
    waves: int
    stages: int
    mode: str
    engines: tuple[type[Engine], ...] = ()
    """Those that the target has, the preferred ones first."""
    waves_per_eu: int = 0
    """A SIMD holds at least this many of the kernel's waves, as LLVM fits their registers to that."""
    recipe: Recipe = Recipe()  # noqa: RUF009 - it is frozen
    is_cramped: bool = False
    """Whether the kernel spilled with the rings that it would otherwise get."""

    @property
    def chooses(self) -> bool:
        """Whether the recipe and the default rule decide. If not, every site gets DMA, as deep as `num_stages`."""
        return self.mode in CHOOSING

    @property
    def threads(self) -> int:
        return self.waves * self.target.wave_size

    @property
    def thread(self) -> Expr:
        return a.variable("thread", THREADS, self.threads - 1)

    @property
    def lane(self) -> Expr:
        return node("andi", "i32", (self.thread, a.const(self.target.wave_size - 1)))

    @property
    def wave(self) -> Expr:
        return a.variable("wave", WAVES, self.waves - 1) if self.waves > 1 else a.const(0)

    def rows_per_wave(self, access: RowAccess) -> int:
        """How TDM shares out a tile. Where there are more waves than rows, the last waves have none."""
        return max(access.rows // self.waves, 1)


@dataclass(frozen=True)
class Copy:
    """One tile's way between global memory and LDS."""

    access: RowAccess
    engine: Engine
    layout: TileLayout
    observed: Expr
    """Which masked rows must read as zero. An engine that borrows rows leaves another row's values in the rest."""


@dataclass(frozen=True)
class Place:
    """Where a copy is issued."""

    lds: Expr
    """The tile's LDS address."""
    neighbours: Sequence[RowAccess]
    """All that are issued there."""
    live: Expr = a.TRUE
    """Where this is false, no tensor is touched. DMA is given one only on gfx9."""


@dataclass(frozen=True)
class Violation:
    rule: str
    found: object
    allowed: object


class Engine(ABC):
    """A way to move tiles between global memory and LDS. An instance is planned for one access."""

    lowering: ClassVar[str]
    """Its name in `explain`."""
    stores: ClassVar[bool] = False
    is_dma: ClassVar[bool] = True
    """If not, its `finish` writes the tile, from loads that the pipeline starts an iteration ahead."""
    borrows_rows: ClassVar[bool] = False
    """Whether a masked row is read from another's address, so that it saves work to know that nothing observes it."""

    @classmethod
    @abstractmethod
    def offer(cls, access: RowAccess, options: CompileOptions) -> Engine | Refusal:
        """How it would move `access`, if that is legal."""

    @abstractmethod
    def __str__(self) -> str:
        """For the reason that `explain` gives."""

    @abstractmethod
    def constraints(self, access: RowAccess, target: Target) -> LayoutConstraints:
        """The LDS layouts that it can write."""

    @abstractmethod
    def queued(self, access: RowAccess, options: CompileOptions) -> tuple[Counter, int]:
        """Its wait counter, and the most that a wave puts on that for a tile."""

    @abstractmethod
    def transfer(self, copy: Copy, options: CompileOptions, place: Place) -> Transfer:
        """The code that every thread runs."""

    @abstractmethod
    def violations(self, copy: Copy, transfer: Transfer, options: CompileOptions) -> Iterator[Violation]:
        """The hardware's rules that `transfer` breaks."""

    @property
    def lane_bytes(self) -> int:
        """The size of each lane's load, if it works by lanes."""
        return 0

    def suits(self, access: RowAccess, options: CompileOptions, rival: Engine) -> bool:
        """Whether it should take `access`, although `rival`, a later engine, could."""
        return True

    def finished_masks(self, copy: Copy) -> list[Expr]:
        """The transfer's `finish` has nothing to do in a tile where all of these hold."""
        return []

    def has_buffer(self, access: RowAccess, options: CompileOptions) -> bool:
        """Whether it reads through a buffer, which is emptied at no cost for a tile that the loop does not reach."""
        return False

    def with_fewer_masks(self, access: RowAccess) -> Engine:
        """The same engine for `access`, which is its own with some of the mask's conditions dropped."""
        return self
