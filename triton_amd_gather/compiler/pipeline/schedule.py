"""What one iteration of a ring does, and in which order: a table that `body.py` walks and `verify.py` checks."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from ..planning.plan import Form
from .work import Work


class Phase(Enum):
    OWN_LOADS = auto()
    """The body's own loads through registers, where they must not queue behind the DMA."""
    WAIT = auto()
    """For this wave's part of the tile."""
    FINISH = auto()
    """Complete that part: zero its masked rows, or fill in a cut vector."""
    BARRIER = auto()
    MEET = auto()
    """A barrier that leaves reads of LDS in flight. Those of the tile before have been used, and so are complete."""
    READ = auto()
    """Read the first dot's operands from LDS, if they are small."""
    READ_ALL = auto()
    """Read the whole tile into registers."""
    READ_NEXT = auto()
    """Read the first dot's operands of the next tile."""
    FIRST_DOT = auto()
    """The loop's body up to its first dot, if another follows or operands are read ahead."""
    READ_SLICE = auto()
    """Read one part of the dot's operands."""
    MULTIPLY = auto()
    """That part of the dot."""
    ISSUE = auto()
    """Start the tile's copies."""
    FETCH = auto()
    """Load the indices of the tiles after it."""
    LEAD_IN = auto()
    """What a turn's dot needs besides its tiles, such as a softmax."""
    TURN = auto()
    """That dot. Then its tiles are read into registers for any later use."""
    COMPUTE = auto()
    """The loop's own body, which reads the rest of the tile from LDS."""
    WEAVE = auto()
    """LLVM places the copies since the last fence between the matrix instructions."""
    FENCE = auto()
    """LLVM moves no instruction across this."""


@dataclass(frozen=True)
class Step:
    phase: Phase
    lead: int = 0
    """Iteration n does this for tile n + lead."""
    in_flight: int = 0
    """For a wait: how many later tiles it leaves unfinished."""
    slice: int = 0
    """Which part of the dot, or of the copies."""
    turn: int = 0


@dataclass(frozen=True)
class Schedule:
    depth: int
    """Tile n lies in buffer n % depth."""
    steps: tuple[Step, ...]
    is_staggered: bool = False
    """Whether half of the waves run one barrier behind the others."""

    @property
    def turns(self) -> int:
        return 1 + max(step.turn for step in self.steps)

    @property
    def shown_ahead(self) -> int:
        """How many tiles are whole before the loop."""
        return max((step.lead for step in self.steps if step.phase is Phase.FINISH), default=0)

    @property
    def distance(self) -> int:
        """How many tiles are issued before the loop."""
        return max(step.lead for step in self.steps if step.phase is Phase.ISSUE)


_BARRIER, _FENCE = Step(Phase.BARRIER), Step(Phase.FENCE)


def choose_schedule(form: Form, work: Work) -> Schedule:
    in_step = _in_turns if form.takes_turns else _reading_ahead if form.reads_ahead else _in_step
    steps = (_ping_pong if form.slices else in_step)(form, work)
    return Schedule(form.depth, tuple(steps), is_staggered=bool(form.slices))


def _in_step(form: Form, work: Work) -> list[Step]:
    ahead = form.distance
    issue, fetch = Step(Phase.ISSUE, ahead), Step(Phase.FETCH, ahead)
    arrive = [Step(Phase.WAIT, in_flight=max(ahead - 1, 0)), Step(Phase.FINISH)]
    # Loads that precede the copies cost nothing only if LLVM can count the copies when it waits for them.
    own = [Step(Phase.OWN_LOADS), _FENCE] if work.own_loads else []
    if not ahead:  # The one buffer is filled between two barriers.
        return [*own, _BARRIER, issue, *arrive, _FENCE, fetch, _FENCE, _BARRIER, Step(Phase.COMPUTE)]
    first, second = ([], own) if work.is_counted else (own[:1], [])
    copies = [fetch, issue] if work.indices_first else [issue, fetch]
    if not work.counts:  # Without DMA, a tile's registers are free as soon as it is written.
        arrive, second, copies = [*arrive, _FENCE, *second, fetch, _FENCE], [], [issue]
    # Unless the tile is read at once, one barrier says both that it is whole, and that the one before is done with.
    reads = [Step(Phase.READ_ALL), Step(Phase.FIRST_DOT), _BARRIER] if form.refills_early else [Step(Phase.READ)]
    if work.late_issue:
        cut = copies.index(issue)
        reads = [*copies[:cut], issue, _FENCE, *reads, _FENCE]
        copies = [replace(issue, slice=1), *copies[cut + 1 :]]
    compute = Step(Phase.COMPUTE)
    last = [_FENCE, *copies, compute, Step(Phase.WEAVE)] if work.weaves else [*copies, _FENCE, compute]
    return [*first, *arrive, _BARRIER, *second, *reads, *last]


def _reading_ahead(form: Form, work: Work) -> list[Step]:
    """The one barrier follows the first dot. It says that the next tile is whole, and that the last is done with."""
    start, dot = [Step(Phase.FETCH, form.distance), _FENCE, Step(Phase.READ_ALL)], Step(Phase.FIRST_DOT)
    arrive = [Step(Phase.WAIT, 1, in_flight=form.distance - 2), Step(Phase.FINISH, 1), _FENCE]
    # A tile that passes through registers frees them only when it is finished. The dot then hides those writes.
    now = [*arrive, *start, dot] if work.is_staged else [*start, dot, *arrive]
    ahead = [Step(Phase.MEET), Step(Phase.READ_NEXT, 1), _FENCE, Step(Phase.ISSUE, form.distance), _FENCE]
    return [Step(Phase.OWN_LOADS), *now, *ahead, Step(Phase.COMPUTE)]


def _in_turns(form: Form, work: Work) -> list[Step]:
    """Each turn fills the one buffer between two barriers, and then loads the tiles of the next."""
    fill = [Phase.LEAD_IN, Phase.BARRIER, Phase.ISSUE, Phase.WAIT, Phase.FINISH]
    phases = [*fill, Phase.FENCE, Phase.FETCH, Phase.FENCE, Phase.BARRIER, Phase.TURN]
    own = [Step(Phase.OWN_LOADS), _FENCE] if work.own_loads else []
    return [*own, *(Step(phase, turn=n) for n in range(len(work.finishes)) for phase in phases), Step(Phase.COMPUTE)]


def _ping_pong(form: Form, work: Work) -> list[Step]:
    """Phases of memory work and of matrix work take turns. To refill early, the last phase has nothing to read."""
    ahead, count = form.distance, form.slices
    phases = [[Step(Phase.READ_SLICE, slice=number)] for number in range(count)]
    if form.refills_early:
        phases[-2:] = [phases[-2] + phases[-1], []]
    issue, fetch = Step(Phase.ISSUE, ahead), Step(Phase.FETCH, ahead)
    copies = [issue] if work.is_staged else [fetch, issue] if work.indices_first else [issue, fetch]
    phases[-1 if form.refills_early else 0] += copies
    phases[-1] += [Step(Phase.WAIT, 1, in_flight=ahead - 1), Step(Phase.FINISH, 1)]
    if work.is_staged:  # Its registers are free only now.
        phases[-1] += [_FENCE, fetch]
    turn = [_FENCE, _BARRIER, _FENCE]
    steps = [step for n, phase in enumerate(phases) for step in (*turn, *phase, *turn, Step(Phase.MULTIPLY, slice=n))]
    return [*steps, Step(Phase.COMPUTE)]
