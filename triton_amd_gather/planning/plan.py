"""What planning hands to the lowering."""

from dataclasses import dataclass
from typing import Literal

from ..analysis.access import RowAccess
from ..analysis.full_tiles import FullTiles
from ..analysis.tracing import Tracer
from ..ir import Op
from ..targets import Target
from .layout import TileLayout

Engine = Literal["tdm_gather", "tdm_tile", "lanes"]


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


@dataclass(frozen=True)
class Copy:
    """One tile's way between global memory and LDS."""

    access: RowAccess
    engine: Engine
    lane_bytes: int
    layout: TileLayout
    fills_rows: bool = True
    """False if masked rows are proven to reach no output."""

    @property
    def lowering(self) -> str:
        return "lds_dma" if self.engine == "lanes" else "tdm"


@dataclass(frozen=True)
class Ring:
    """A loop whose copies run `depth - 1` iterations ahead."""

    tracer: Tracer
    copies: tuple[Copy, ...]
    depth: int
    full_tiles: FullTiles | None
    after_writes: bool

    @property
    def loop(self) -> Op:
        return self.tracer.anchor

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
