"""The executed trace of a workgroup, which the timing model replays."""

from dataclasses import dataclass
from typing import NamedTuple

from .operation import Operation
from .program import Block


class Step(NamedTuple):
    """One executed instruction. The two sizes are zero unless it has a queue."""

    operation: Operation
    bytes: int  # moved by the whole wave
    units: int  # 128-byte cache lines (none for spills and kernel arguments), or passes over the LDS banks


@dataclass(frozen=True)
class WaveTrace:
    blocks: list[Block]
    costs: list[tuple[int, int]]

    def steps(self) -> list[Step]:
        costs = iter(self.costs)
        return [
            Step(operation, *(next(costs) if operation.queue else (0, 0)))
            for block in self.blocks
            for operation in block.operations
        ]


@dataclass(frozen=True)
class WorkgroupTrace:
    workgroup: tuple[int, int, int]
    waves: list[WaveTrace]
