"""Moves a tile through registers: each lane loads its vectors an iteration ahead, and writes them to LDS when due.

It takes any address and any mask, and 16 bytes a lane on every target.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ..analysis.access import RowAccess
from ..planning.banks import LayoutConstraints
from ..planning.engine import CompileOptions, Copy, Engine, Place, Violation
from ..symbolic import algebra as a
from ..symbolic.code import Counter, Transfer, Write, data_type, half_of
from ..symbolic.expr import COLUMNS, ITERATIONS, Expr
from ..symbolic.linear import base_and_offset, narrow, split
from ..targets import Target
from .addresses import from_first_element, from_one_register, near
from .lanes import for_each, slices, widest_vector, without_cut_vectors

_MANY_LOADS = 16
"""A lane that makes so many for a tile has no registers to spare for their offsets."""


@dataclass(frozen=True)
class Registers(Engine):
    lowering = "register"
    is_dma = False
    size: int

    @classmethod
    def offer(cls, access: RowAccess, options: CompileOptions) -> Registers:
        widest, tile_bytes = widest_vector(access, needs_alignment=False), access.rows * access.row_bytes
        # A small tile is better spread over all the waves.
        size = min(widest, max(tile_bytes // options.threads, 4, access.element_bytes))
        # Waves that move the same vector write the same bytes only if each writes it once, and so uncut.
        return cls(size if size * options.threads <= tile_bytes else min(size, access.masked_bytes))

    def __str__(self) -> str:
        return f"{self.size}-byte loads through registers"

    @property
    def lane_bytes(self) -> int:
        return self.size

    def constraints(self, access: RowAccess, target: Target) -> LayoutConstraints:
        pieces = (16, 8) if self.size <= access.masked_bytes or self.size < 16 else (16,)
        return LayoutConstraints((max(min(access.row_bytes, 1024), 128),), reorders_rows=True, pieces=pieces)

    def queued(self, access: RowAccess, options: CompileOptions) -> tuple[Counter, int]:
        return "vector", 0

    def finished_masks(self, copy: Copy) -> list[Expr]:
        return [copy.access.mask_on(COLUMNS)] if self.size > copy.access.masked_bytes else []

    def transfer(self, copy: Copy, options: CompileOptions, place: Place) -> Transfer:
        """In a tile of fewer vectors than threads, several threads move the same one."""
        access, parts = copy.access, slices(copy, options)
        whole, cut = without_cut_vectors(copy, parts, place.lds, options) if self.finished_masks(copy) else (copy, [])
        writes, in_halves = [], copy.layout.phases > 1 and copy.layout.piece < self.size
        # A swizzle of 8-byte pieces exchanges the halves of some lanes' vectors.
        half = 8 // access.element_bytes * in_halves
        sources = [replace(part, column=_without(part.column, half)) for part in parts] if in_halves else parts
        tile = None if access.has_small_table else from_first_element(access)
        places = for_each(sources, whole.access, tile[1] if tile else access.address, options)
        for part, (at, mask) in zip(parts, places, strict=True):
            if len(parts) >= _MANY_LOADS and tile:
                at = from_one_register(at)
            elif len(parts) >= _MANY_LOADS and access.has_small_table:
                base, offset = base_and_offset(at)
                at = a.add(base, a.resize(from_one_register(narrow(offset)), "i64"))
            source = near(tile[0], at) if tile else a.add(*split(at, ITERATIONS))
            alignment = min(access.aligned_bytes, self.size)
            loaded = a.load(data_type(self.size), source, a.all_of(mask, place.live), alignment)
            slot = a.add(a.add(part.wave_offset, part.lane_offset), place.lds)
            if in_halves:  # Ordered so that LLVM pairs them, these are fewer instructions and more modelled cycles.
                low = a.mul(a.binary("andi", part.column, half), access.element_bytes)
                writes += [Write(a.add(slot, a.binary("xori", low, 8 * n)), half_of(loaded, n)) for n in (0, 1)]
            else:
                writes.append(Write(slot, loaded))
        return Transfer((), [*writes, *cut], None, 0)

    def violations(self, copy: Copy, transfer: Transfer, options: CompileOptions) -> Iterator[Violation]:
        if self.size > (widest := widest_vector(copy.access, needs_alignment=False)):
            yield Violation("vector width", f"{self.size} bytes a lane", f"at most {widest}, which move as one")


def _without(column: Expr, bit: int) -> Expr:
    """The first column of the vector that holds `column`."""
    return a.mul(a.shift_right(column, bit.bit_length()), 2 * bit)
