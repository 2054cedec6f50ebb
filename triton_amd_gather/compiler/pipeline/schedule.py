"""What one iteration of a ring does, and in which order: a table that `body.py` walks and `verify.py` checks."""

from dataclasses import dataclass
from enum import Enum, auto

from ..planning.plan import Ring
from .work import Work


class Phase(Enum):
    OWN_LOADS = auto()
    """The body's own loads through registers, where they must not queue behind the DMA."""
    WAIT = auto()
    """For this wave's part of the tile."""
    FINISH = auto()
    """Complete that part: zero its masked rows, or fill in a cut vector."""
    BARRIER = auto()
    READ = auto()
    """Read the first dot's operands from LDS, if they are small."""
    ISSUE = auto()
    """Start the tile's copies."""
    FETCH = auto()
    """Load the indices of the tiles after it."""
    COMPUTE = auto()
    """The loop's own body, which reads the rest of the tile from LDS."""
    FENCE = auto()
    """LLVM moves no instruction across this."""


@dataclass(frozen=True)
class Step:
    phase: Phase
    lead: int = 0
    """Iteration n does this for tile n + lead."""
    in_flight: int = 0
    """For a wait: how many later tiles it leaves unfinished."""


@dataclass(frozen=True)
class Schedule:
    depth: int
    """Tile n lies in buffer n % depth."""
    steps: tuple[Step, ...]

    @property
    def distance(self) -> int:
        """How many tiles are issued before the loop."""
        return max(step.lead for step in self.steps if step.phase is Phase.ISSUE)


def choose_schedule(ring: Ring, work: Work) -> Schedule:
    """One barrier says both that tile n is whole, and that every wave is done with the buffer of tile n - 1."""
    ahead = ring.depth - 1
    copies = [Step(Phase.ISSUE, ahead), Step(Phase.FETCH, ahead)]
    # Loads that precede the copies cost nothing only if LLVM can count the copies when it waits for them.
    own = [Step(Phase.OWN_LOADS)] if work.own_loads else []
    steps = (
        *(() if work.is_counted else own),
        Step(Phase.WAIT, in_flight=ahead - 1),
        Step(Phase.FINISH),
        Step(Phase.BARRIER),
        *((*own, Step(Phase.FENCE)) if work.is_counted and own else ()),
        Step(Phase.READ),
        *(reversed(copies) if work.indices_first else copies),
        Step(Phase.FENCE),
        Step(Phase.COMPUTE),
    )
    return Schedule(ring.depth, steps)
