"""What planning hands to the lowering."""

from dataclasses import dataclass
from typing import Literal

from ..analysis.access import RowAccess
from ..analysis.full_tiles import FullTiles
from ..analysis.runs import Runs
from ..analysis.tracing import Tracer
from ..ir import Op, Value
from ..symbolic.algebra import FALSE, TRUE
from ..symbolic.expr import ROWS, Expr
from ..targets import Target
from .layout import TileLayout


@dataclass(frozen=True)
class Engine:
    name: Literal["tdm_gather", "tdm_tile", "lanes"]
    lane_bytes: int = 0
    """For "lanes": the size of each lane's load."""
    runs: Runs | None = None
    """For "tdm_tile": the rows that each instruction moves."""


@dataclass(frozen=True)
class Launch:
    """What a kernel is compiled for."""

    target: Target
    waves: int
    stages: int
    mode: str

    @property
    def threads(self) -> int:
        return self.waves * self.target.wave_size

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
    """Which masked rows must read as zero. TDM leaves another row's values in the rest."""

    @property
    def fills_rows(self) -> bool:
        return self.engine.name == "tdm_gather" and self.observed is not FALSE and self.access.mask_on(ROWS) is not TRUE

    @property
    def cuts_vectors(self) -> bool:
        """Whether the column bound may fall inside a lane's load."""
        return self.engine.lane_bytes > self.access.masked_bytes

    @property
    def lowering(self) -> str:
        return "lds_dma" if self.engine.name == "lanes" else "tdm"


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
    steps: tuple[Ring | InPlace, ...]
    """Inner loops come before the loops around them."""
    verdicts: tuple[Verdict, ...]
