"""The raw counts of a running launch. Their size depends on the kernel, not on the grid."""

from collections import Counter
from typing import NamedTuple

from .errors import HazardError
from .operation import Operation
from .program import Program
from .wave import Wave


class Iteration(NamedTuple):
    wave: int
    blocks: tuple[int, ...]
    overlapped: int  # matrix instructions that ran with a copy in flight
    repeats: bool  # another iteration followed


class Tally:
    def __init__(self, program: Program, lowered: bool) -> None:
        self.program, self._lowered = program, lowered
        self.blocks: Counter[int] = Counter()
        self.iterations: dict[int, Counter[Iteration]] = {}  # by loop header
        # (copy, matrix instructions until its wait, bytes)
        self.copies: Counter[tuple[Operation, int, int]] = Counter()
        self.bank_conflicts: Counter[Operation] = Counter()
        self.warnings: Counter[tuple[Operation, str]] = Counter()
        self.overlapped = self.peak_in_flight = self.skipped_copies = 0
        self.partial_barriers = False  # some barrier joined only part of a workgroup

    def erratum(self, kind: str, operation: Operation, message: str) -> None:
        """A fault of the chip is a hazard in a kernel that we lowered. Any other binary is not ours to refuse."""
        if self._lowered:
            raise HazardError(kind, message)
        self.warnings[operation, message] += 1

    def add(self, wave: Wave) -> None:
        """Take in a wave that has ended."""
        blocks = [start for start, _ in wave.path]
        self.blocks.update(blocks)
        self.overlapped += wave.overlapped
        own = self.program.own_blocks
        for header, body in self.program.loops.items():
            begun = None
            for position, block in enumerate(blocks):
                if begun is not None and (block == header or (block not in body and block in own)):
                    overlapped = wave.path[position][1] - wave.path[begun][1]
                    iteration = Iteration(wave.index, tuple(blocks[begun:position]), overlapped, block == header)
                    self.iterations.setdefault(header, Counter())[iteration] += 1
                    begun = None
                if block == header:
                    begun = position
