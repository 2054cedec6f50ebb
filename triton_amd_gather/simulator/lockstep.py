"""All waves of a workgroup as one wide wave, so that an instruction costs one array operation for them all."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .formats import Array
from .registers import RegisterFile, lane_bits, lane_flags, splat
from .wave import Wave


class WideWave:
    """Has what arithmetic uses of a `Wave`. `words` holds the vector registers of the waves, in order."""

    def __init__(self, waves: list[Wave], words: Array) -> None:
        self.waves, self.v, self.lanes = waves, RegisterFile(words), len(words)
        self._each, self._all_lanes = waves[0].lanes, (1 << len(words)) - 1
        self.exec, self.mode = self._all_lanes, 0
        self.current = 0  # the wave to which an error belongs
        self.active: Array | None = None

    def can_run(self, registers: int) -> bool:
        """Takes over the waves' EXEC. They must run singly if their modes differ or a load is filling `registers`."""
        mask, shift, self.mode = 0, 0, self.waves[0].mode
        for wave in self.waves:
            if registers & wave.pending or wave.mode != self.mode:
                return False
            mask |= wave.exec << shift
            shift += self._each
        if mask != self.exec:
            self.exec, self.active = mask, None if mask == self._all_lanes else lane_flags(mask, self.lanes)
        return True

    def spread(self, read: Callable[[Wave], int], shift: int, kind: str) -> Array:
        values = list(map(read, self.waves))
        if values.count(values[0]) == len(values):
            return splat(values[0] >> shift, kind, self.lanes)
        return np.concatenate([splat(value >> shift, kind, self._each) for value in values])

    def flags(self, read: Callable[[Wave], int]) -> Array:
        mask = 0
        for wave in reversed(self.waves):
            mask = mask << self._each | read(wave) & wave.all_lanes
        return lane_flags(mask, self.lanes)

    def put_flags(self, write: Callable[[Wave, int], None], flags: Any) -> None:
        mask = lane_bits(flags)
        for wave in self.waves:
            write(wave, mask & wave.exec)
            mask >>= self._each

    def count_matrix(self) -> None:
        for wave in self.waves:
            wave.count_matrix()

    def singly(self) -> Iterator[Wave]:
        for wave in self.waves:
            self.current = wave.index
            yield wave
        self.current = 0


def either(single: Callable[[Wave], object], wide: Callable[[WideWave], bool]) -> Callable[[Any], None]:
    """A memory instruction's `run`. `wide` serves the common case, and returns False before it does anything else."""

    def run(w: Any) -> None:
        if type(w) is Wave:
            single(w)
        elif w.active is not None or not wide(w):
            for wave in w.singly():
                single(wave)

    return run
