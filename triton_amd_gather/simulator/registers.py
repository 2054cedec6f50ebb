"""Vector registers as numpy arrays, and masks of lanes as integers."""

import functools
from typing import NamedTuple

import numpy as np

from .formats import DTYPES, Array

EACH_LANE = (0, 1, 0)


class View(NamedTuple):
    """A typed window on the vector registers. Each axis is (length, step in lanes, step in bytes).

    A length of zero spans however many lanes the register file has.
    """

    type: str
    byte: int
    axes: tuple[tuple[int, int, int], ...]


class Constant(NamedTuple):
    """The same bits in every lane."""

    type: str
    bits: int


# A slot is a small integer that stands for a view or a constant, and is quicker to look up.
_SLOTS: list[View | Constant] = []


@functools.cache
def view_slot(kind: str, byte: int, axes: tuple[tuple[int, int, int], ...]) -> int:
    _SLOTS.append(View(kind, byte, axes))
    return len(_SLOTS) - 1


@functools.cache
def constant_slot(kind: str, bits: int) -> int:
    _SLOTS.append(Constant(kind, bits))
    return len(_SLOTS) - 1


def allocate(lanes: int, registers: int) -> Array:
    """An odd number of cache lines for each lane keeps the lanes of one register in different cache sets."""
    return np.empty((lanes, (registers // 16 + 1 | 1) * 16), np.uint32)


class RegisterFile(dict[int, Array]):
    """Operands by slot. Registers are stored lane by lane, so every operand is a strided array."""

    def __init__(self, words: Array) -> None:
        self.words = words

    def __missing__(self, slot: int) -> Array:
        operand, words = _SLOTS[slot], self.words
        if isinstance(operand, Constant):
            array = splat(operand.bits, operand.type, len(words))
        else:
            shape, strides = _geometry(operand.axes, len(words), words.strides[0])
            array = np.ndarray(shape, DTYPES[operand.type], words, operand.byte, strides)
        self[slot] = array
        return array


@functools.lru_cache(maxsize=1024)
def _geometry(axes: tuple[tuple[int, int, int], ...], lanes: int, pitch: int) -> tuple[tuple[int, ...], ...]:
    shape = tuple(length or lanes // across for length, across, _ in axes)
    return shape, tuple(across * pitch + along for _, across, along in axes)


@functools.lru_cache(maxsize=4096)
def splat(bits: int, kind: str, lanes: int) -> Array:
    """Read-only."""
    dtype = DTYPES[kind]
    return np.frombuffer((bits % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little") * lanes, dtype)


@functools.lru_cache(maxsize=4096)
def lane_flags(mask: int, lanes: int) -> Array:
    packed = np.frombuffer((mask & (1 << lanes) - 1).to_bytes(lanes // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(bool)


def lane_bits(flags: Array) -> int:
    return _packed(flags.tobytes())


@functools.lru_cache(maxsize=4096)
def _packed(flags: bytes) -> int:
    return int.from_bytes(np.packbits(np.frombuffer(flags, bool), bitorder="little").tobytes(), "little")
