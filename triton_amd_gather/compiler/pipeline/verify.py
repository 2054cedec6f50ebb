"""Checks a schedule by playing it: a tile is whole before it is read, and is read before its buffer is refilled."""

from ..lowering.verify import VerificationError
from .schedule import Phase, Schedule

_LIFE = ("issued", "awaited", "finished", "shown by a barrier", "used", "released by a barrier")
_ISSUED, _AWAITED, _FINISHED, _SHOWN, _USED, _RELEASED = range(len(_LIFE))


def verify_schedule(schedule: Schedule) -> None:
    tiles = dict.fromkeys(range(schedule.distance), _ISSUED)

    def require(tile: int, stage: int, action: str) -> None:
        found = tiles.get(tile, -1)
        if found < stage:
            raise VerificationError(f"the schedule {action} before tile {tile} is {_LIFE[found + 1]}")
        if found > stage:
            raise VerificationError(f"the schedule {action} after tile {tile} is {_LIFE[stage + 1]}")

    if schedule.distance > schedule.depth:
        raise VerificationError(f"the schedule starts {schedule.distance} tiles in {schedule.depth} buffers")
    for now in range(2 * schedule.depth + 1):  # each iteration is like the one before
        for step in schedule.steps:
            tile = now + step.lead
            match step.phase:
                case Phase.ISSUE:
                    if tile >= schedule.depth:
                        require(tile - schedule.depth, _RELEASED, f"refills a buffer with tile {tile}")
                    tiles[tile] = _ISSUED
                case Phase.WAIT:
                    landed = sorted(tiles)[: max(len(tiles) - step.in_flight, 0)]
                    tiles |= {number: _AWAITED for number in landed if tiles[number] == _ISSUED}
                case Phase.FINISH:
                    require(tile, _AWAITED, "finishes a tile")
                    tiles[tile] = _FINISHED
                case Phase.BARRIER:
                    tiles |= {number: stage + 1 for number, stage in tiles.items() if stage in (_FINISHED, _USED)}
                case Phase.READ | Phase.COMPUTE:
                    require(tile, _SHOWN, "reads a buffer")
                    tiles[tile] = _USED if step.phase is Phase.COMPUTE else _SHOWN
