"""Recognizes a 2-D load or store as rows of contiguous columns."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import Op, Value, bit_width, element_type, pointee, shape_of
from ..ir.views import Access, Atomic, Load
from ..symbolic import algebra as a
from ..symbolic.bounds import Window, share_loads, window
from ..symbolic.expr import COLUMNS, ITERATIONS, ROWS, Expr, trailing_zeros, walk
from ..symbolic.linear import base_and_offset, is_small
from ..symbolic.vectors import group_start, step_in_group
from .effects import is_volatile
from .repeats import find_repeats
from .tracing import REREADS, Read, Tracer, UntraceableError, loaded_by, nonzero_other


@dataclass(frozen=True)
class Refusal:
    """Why a site is left alone, in words that its author can act on."""

    reason: str


@dataclass(frozen=True)
class RowAccess:
    op: Op
    """The load, store, `tt.gather` or `tt.reshape` that a lowering replaces."""
    element: str
    column_axis: int
    row: Expr
    column: Expr
    address: Expr
    """In bytes, and right only where `mask` holds."""
    mask: Expr
    fills_afterwards: bool
    """Whether the load's mask and `other` are applied again once the tile is read. A copy fills with zeros only."""
    streaming: bool
    contiguous_bytes: int
    """The widest vector, up to 16 bytes, that is contiguous in memory."""
    aligned_bytes: int
    """The widest that is also aligned."""
    masked_bytes: int
    """The widest vector, up to 16 bytes, that the mask never cuts."""
    repeats: tuple[int, int] = (1, 1)
    """Along each dimension, how many neighbours are one element in memory. All else describes the compact tile."""

    @property
    def rows(self) -> int:
        return self.row.high + 1

    @property
    def columns(self) -> int:
        return self.column.high + 1

    @property
    def element_bytes(self) -> int:
        return bit_width(self.element) // 8

    @property
    def is_vector(self) -> bool:
        return len(shape_of(tile_of(self.op).type)) == 1

    @property
    def row_bytes(self) -> int:
        return self.columns * self.element_bytes

    @property
    def has_small_table(self) -> bool:
        return is_small(base_and_offset(self.address)[0])

    @property
    def loads_indices_in_loop(self) -> bool:
        return any(x.op == "load" for x in walk([self.address, self.mask], ITERATIONS))

    @property
    def streams_indices(self) -> bool:
        """Whether each row of each iteration has an index of its own, so that those miss the caches as the rows do."""
        loads = (x for x in walk([self.address], ITERATIONS) if x.op == "load" and x.deps & ROWS)
        return any(step_in_group(load.args[0], self.row, 2) != 0 for load in loads)

    @property
    def row_mask(self) -> Expr:
        """The mask's conditions that are the same along a row."""
        return a.all_of(self.mask_on(ROWS), self.mask_on(0))

    @property
    def kept_columns(self) -> Window | None:
        """Those that the mask keeps in any row, if they are one range."""
        return window(self.mask_on(COLUMNS), self.column)

    @property
    def row_address(self) -> Expr:
        """Where column 0 of a contiguous row would be. A masked column's own offset may wrap, so it is not used."""
        start = kept.start if (kept := self.kept_columns) else a.const(0)
        skipped = a.mul(a.resize(start, "i64"), self.element_bytes)
        return a.sub(a.substitute(self.address, {self.column: start}), skipped)

    def check_contiguous(self) -> Refusal | None:
        if self.contiguous_bytes > (size := self.element_bytes):
            return None
        if 1 in (self.rows, self.columns):
            return Refusal(f"a row of {size} byte{'s' * (size > 1)} is too narrow for DMA; widen the block")
        return Refusal(
            "no dimension is known to be contiguous in memory; make the column stride 1, and use one index for a "
            "whole row"
        )

    def mask_on(self, deps: int) -> Expr:
        """The mask's conditions that depend on exactly these coordinates."""
        return a.all_of(*(c for c in a.conjuncts(self.mask) if c.deps & (ROWS | COLUMNS) == deps))


def tile_of(op: Op) -> Value:
    """The value that a memory op reads or writes."""
    return access.tile if (access := Access.of(op)) else op.result


def recognize(op: Op, tracer: Tracer, ranks: tuple[int, ...] = (2,)) -> RowAccess | Refusal:
    """A vector, if `ranks` admits one, is a single row."""
    type = tile_of(op).type
    shape, source = shape_of(type), loaded_by(op.operands[0]) if op.name in REREADS else op
    if source is None:
        return Refusal("the source tile is computed, not loaded; apply tl.gather to the tl.load itself")
    if Atomic.of(op):
        return Refusal("DMA cannot accumulate, so the rows stay atomics; store them if no index repeats")
    if len(shape) not in ranks:
        return Refusal(f"the tile has rank {len(shape)} and DMA moves rank 2; index or reshape it as [rows, columns]")
    if is_volatile(source):
        return Refusal("the load is volatile; drop volatile=True or the .cv modifier")
    if pointee(type) or bit_width(type) < 8:
        return Refusal(f"DMA does not move {element_type(type)} elements; load them as integers")
    other = nonzero_other(source)
    if source is not op and (other or _is_stale(source, op, tracer)):
        return Refusal("the load under it has a non-zero `other`, or a store follows that; load the rows directly")
    try:
        return _by_rows(op, tracer, other, Load(source).cache_modifier == "cg")
    except UntraceableError as error:
        return Refusal(f"its address or mask depends on {error}; compute the indices before the loop, or load them")
    except RecursionError:
        return Refusal("its address is too long a chain of operations to follow; compute the row offsets in fewer")


def _is_stale(source: Op, gather: Op, tracer: Tracer) -> bool:
    """Whether memory may change between a load and the op that would read it again."""
    return tracer.effects.written_between(source, gather)


def _by_rows(op: Op, tracer: Tracer, other: Value | None, streaming: bool) -> RowAccess:
    """The columns lie along the dimension that is contiguous in memory. If none is, they are single elements."""
    type = tile_of(op).type
    rank, size = len(shape_of(type)), bit_width(type) // 8
    repeats, cuts_repeats = find_repeats(op, tracer)
    shape = [extent // repeat for extent, repeat in zip((1, *shape_of(type))[-2:], repeats, strict=True)]

    def read(tracer: Tracer, axis: int) -> tuple[Expr, Expr, Expr, Expr]:
        row, column = a.row_variable(shape[1 - axis]), a.column_variable(shape[axis])
        at = tuple(map(a.mul, (row, column) if axis else (column, row), repeats))[-rank:]
        return row, column, *_address_and_mask(tracer.read(op, at), column)

    axes = [axis for axis in (1, 0) if shape[axis] > 1] or [1]
    for axis in (*axes, axes[0]):
        row, column, address, mask = read(tracer.trusting, axis)
        if step_in_group(address, column, 2) == size:
            break
    counts = [count for count in (16, 8, 4, 2, 1) if count * size <= 16 and count <= shape[axis]]
    contiguous = next(n for n in counts if n == 1 or step_in_group(address, column, n) == size)
    aligned = next(n for n in counts if n == 1 or (n <= contiguous and _is_aligned(address, column, n, size)))
    masked = next(n for n in counts if n == 1 or step_in_group(mask, column, n) == 0)
    if tracer.trusting is not tracer:
        address, mask = read(tracer, axis)[2:]
    widths = contiguous * size, aligned * size, masked * size
    fills = other is not None or cuts_repeats
    return RowAccess(op, element_type(type), axis, row, column, address, mask, fills, streaming, *widths, repeats)


def _address_and_mask(read: Read, column: Expr) -> tuple[Expr, Expr]:
    mask = share_loads(read.mask, column)
    return a.given(share_loads(read.address, column), mask), mask


def _is_aligned(address: Expr, column: Expr, count: int, size: int) -> bool:
    return group_start(address, column, count).zeros >= trailing_zeros(count * size)
