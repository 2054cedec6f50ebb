"""Chooses the LDS layout from which a tile's readers meet the fewest bank conflicts."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..analysis.consumers import Reader
from ..targets import Target
from .layout import TileLayout, log2


@dataclass(frozen=True)
class LayoutConstraints:
    """What the engine that writes a tile allows."""

    intervals: tuple[int, ...]
    reorders_rows: bool
    pieces: tuple[int, ...] = ()
    """The sizes of the pieces that a swizzle may exchange."""


@lru_cache(maxsize=256)
def choose_layouts(
    rows: int,
    row_bytes: int,
    element_bytes: int,
    tiles: tuple[tuple[Reader, ...], ...],
    constraints: LayoutConstraints,
    target: Target,
    compact: bool,
) -> tuple[TileLayout, ...]:
    """A layout for each of some tiles with the same indices. They share a row order, and so their address work."""
    identity = tuple(range(log2(rows)))
    plain = TileLayout(rows, row_bytes, element_bytes, identity)
    pads = [(i, p) for i in constraints.intervals for p in (16, 32, 64) if p <= i // 4 and i < plain.data_bytes]
    swizzles = [
        TileLayout(rows, row_bytes, element_bytes, identity, per_phase=per_phase, phases=phases, piece=piece)
        for piece in constraints.pieces
        for phases in (2, 4, 8, 16)
        for per_phase in (1, 2, 4)
        if phases * piece <= row_bytes
    ]

    def families() -> Iterator[list[TileLayout]]:
        # Padding comes first: a swizzled tile needs an address register for each piece of a row.
        for order in () if compact or not pads else _orders(plain, pads, constraints, target):
            padded = [TileLayout(rows, row_bytes, element_bytes, order, *pad) for pad in pads]
            yield [plain, *padded] if order == identity else padded
        yield [plain, *swizzles]

    best, least = (plain,) * len(tiles), float("inf")
    for family in families():
        scored = [min(((conflicts(x, tile, target), i) for i, x in enumerate(family))) for tile in tiles]
        if (total := sum(extra for extra, _ in scored)) < least:
            best, least = tuple(family[i] for _, i in scored), total
        if least == 0:
            break
    return best


def _orders(
    tile: TileLayout, pads: list[tuple[int, int]], constraints: LayoutConstraints, target: Target
) -> Iterator[tuple[int, ...]]:
    """Row orders that give the low bits of the row number the position bits that move it across the banks."""
    count, span = len(tile.order), target.banks * 4
    found = {tile.order: None}
    for interval, padding in pads if constraints.reorders_rows else ():
        padded = TileLayout(tile.rows, tile.row_bytes, tile.element_bytes, tile.order, interval, padding)
        by_shift = sorted(range(count), key=lambda bit: padded.padded(tile.row_bytes << bit) % span or span + bit)
        low = min(count, 4)
        for bits in itertools.permutations(range(low)):
            owner = dict(zip(by_shift, (*bits, *range(low, count)), strict=True))
            found[tuple(owner[position] for position in range(count))] = None
    return iter(found)


@lru_cache(maxsize=256)
def conflicts(layout: TileLayout, readers: tuple[Reader, ...], target: Target) -> int:
    """Extra cycles in the first phase of each reader's first read. The layouts are regular, so the rest are alike."""
    extra = 0
    for reader in readers:
        size, places = _first_phase(reader, layout.element_bytes, target)
        offsets = {layout.offset_of(row % layout.rows, byte % layout.row_bytes) for row, byte in places}
        banks = Counter(offset // size % (target.banks * 4 // size) for offset in {o // size * size for o in offsets})
        extra += max(banks.values()) - 1
    return extra


@lru_cache(maxsize=256)
def _first_phase(reader: Reader, element: int, target: Target) -> tuple[int, list[tuple[int, int]]]:
    """The bytes that a lane reads, and the row and byte where each lane of one LDS cycle does."""
    if reader.along_row:
        size = min(reader.k_width * element, 16)
        lanes = target.b128_phase if size == 16 else range(min(target.banks * 4 // max(size, 4), 32))
        return max(size, 4), [(lane % reader.size, lane // reader.size * size) for lane in lanes]
    if not target.has_transposing_reads or element > 2:
        run = element * (1 if target.has_transposing_reads else reader.neighbours)
        lanes = range(32 if run <= 4 else 16)
        return max(run, 4), [(lane // reader.size * reader.k_width, lane % reader.size * run) for lane in lanes]
    # Sixteen lanes of a transposing read cover a block of rows, 16 elements wide.
    size = 16 if target.has_tdm and element == 2 else 8
    across = 16 * element // size
    places = []
    for lane in range(target.banks * 4 // size):
        block, inner = divmod(lane, 16)
        down, right = divmod(block * 16, reader.size)
        places.append((down * reader.k_width + inner // across, right * element + inner % across * size))
    return size, places
