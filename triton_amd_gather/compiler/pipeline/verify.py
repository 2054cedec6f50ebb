"""Checks a schedule by playing it: a tile is whole before it is read, and is read before its buffer is refilled."""

from ..lowering.verify import VerificationError
from .schedule import Phase, Schedule, Step

_LIFE = ("issued", "awaited", "finished", "shown by a barrier", "used", "released by a barrier")
_ISSUED, _AWAITED, _FINISHED, _SHOWN, _USED, _RELEASED = range(len(_LIFE))
_READS = (Phase.READ, Phase.READ_ALL, Phase.READ_SLICE, Phase.TURN)


def verify_schedule(schedule: Schedule) -> None:
    tiles = dict.fromkeys(range(schedule.distance), _ISSUED) | dict.fromkeys(range(schedule.shown_ahead), _SHOWN)
    # With half the waves a barrier behind, it takes a second one for what either half did to reach the other.
    lagging: set[int] = set()
    is_read_apart = any(step.phase in _READS[1:] for step in schedule.steps)
    reads = [step for step in schedule.steps if step.phase in (_READS if is_read_apart else (*_READS, Phase.COMPUTE))]
    last_reads = {step.turn: step for step in reads}

    def require(tile: int, stage: int, action: str) -> None:
        found = tiles.get(tile, -1)
        if found < stage:
            raise VerificationError(f"the schedule {action} before tile {tile} is {_LIFE[found + 1]}")
        if found > stage:
            raise VerificationError(f"the schedule {action} after tile {tile} is {_LIFE[stage + 1]}")

    if schedule.steps.count(Step(Phase.COMPUTE)) != 1:
        raise VerificationError("the schedule does not run the loop's body once")
    if schedule.distance > schedule.depth:
        raise VerificationError(f"the schedule starts {schedule.distance} tiles in {schedule.depth} buffers")
    for now in range(2 * schedule.depth + 1):  # each iteration is like the one before
        for step in schedule.steps:
            tile = (now + step.lead) * schedule.turns + step.turn  # Each turn's tile follows the last in its buffer.
            if step in reads:
                require(tile, _SHOWN, "reads a buffer")
                tiles[tile] = _USED if step == last_reads[step.turn] else _SHOWN
            match step.phase:
                case Phase.ISSUE:
                    if tile >= schedule.depth:
                        require(tile - schedule.depth, _RELEASED, f"refills a buffer with tile {tile}")
                    tiles[tile] = _ISSUED
                case Phase.READ_NEXT:
                    require(tile, _SHOWN, "reads a buffer ahead")
                case Phase.WAIT:
                    landed = sorted(tiles)[: max(len(tiles) - step.in_flight, 0)]
                    tiles |= {number: _AWAITED for number in landed if tiles[number] == _ISSUED}
                case Phase.FINISH:
                    require(tile, _AWAITED, "finishes a tile")
                    tiles[tile] = _FINISHED
                case Phase.BARRIER | Phase.MEET:
                    pending = {number for number, stage in tiles.items() if stage in (_FINISHED, _USED)}
                    pending -= {now} if step.phase is Phase.MEET else set()  # Its reads may be in flight.
                    lagging = pending - lagging if schedule.is_staggered else set()
                    tiles |= {number: tiles[number] + 1 for number in pending - lagging}
