"""Per-lane async loads to LDS: gfx9's `buffer_load ... lds` and `global_load_lds`, and gfx1250's async loads.

On gfx9 a wave's lanes write consecutive LDS slots, so the layout is folded into what each lane reads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..analysis.access import Refusal, RowAccess
from ..planning.banks import LayoutConstraints
from ..planning.engine import CompileOptions, Copy, Engine, Place, Violation
from ..planning.layout import log2
from ..symbolic import algebra as a
from ..symbolic.code import Call, Counter, If, Statement, Transfer, calls, or_zeros, pointer
from ..symbolic.expr import COLUMNS, ITERATIONS, THREADS, WAVES, Expr, walk
from ..symbolic.linear import split
from ..targets import Target
from .addresses import BUFFER_REACH, bias, buffer, from_first_element, in_scalar_registers, lowest_base, take_apart
from .lanes import LaneSlice, for_each, movers, only_shrinks, slices, widest_vector, without_cut_vectors

_OUTSIDE_LDS = 0x7FFFFFFF
"""gfx1250 drops a lane's async load to this address. Triton masks lanes the same way."""


@dataclass(frozen=True)
class LaneLoad(Call):
    part: LaneSlice
    size: int


@dataclass(frozen=True)
class LoadToLds(Engine):
    lowering = "lds_dma"
    size: int

    @classmethod
    def offer(cls, access: RowAccess, options: CompileOptions) -> LoadToLds | Refusal:
        sizes, tile_bytes = options.target.lane_bytes, access.rows * access.row_bytes
        is_list_of_words = access.is_vector and access.element_bytes >= sizes[-1]
        if not is_list_of_words and (refusal := access.check_contiguous()):
            return refusal
        widest = widest_vector(access, options.target.aligns_loads_to_lds)
        if legal := [size for size in sizes if size <= widest]:
            # A small tile is better spread over all the waves.
            return cls(next((size for size in legal if size * options.threads <= tile_bytes), legal[-1]))
        least = sizes[-1]
        if access.row_bytes < least:
            return Refusal(f"a row of {access.row_bytes} bytes is too narrow for a {least}-byte load; widen the block")
        if access.contiguous_bytes < least:
            return Refusal(f"a row's pieces are too narrow for a {least}-byte load; keep more of it contiguous")
        if access.aligned_bytes < least and options.target.aligns_loads_to_lds:
            return Refusal(
                f"rows may be misaligned: they are known to start on {access.aligned_bytes} bytes and the load needs "
                f"{least}; make the base and the strides multiples of 16, or say so with tl.multiple_of"
            )
        return Refusal(
            f"the mask is misaligned: it may start or change inside a {least}-byte load; "
            "write it as rows[:, None] & (cols < n)[None, :], or make its bounds multiples of 16"
        )

    def __str__(self) -> str:
        return f"{self.size}-byte async loads to LDS"

    @property
    def lane_bytes(self) -> int:
        return self.size

    def constraints(self, access: RowAccess, target: Target) -> LayoutConstraints:
        """On gfx9 one instruction fills consecutive bytes, so padding goes between instructions."""
        interval = self.size * target.wave_size if target.has_buffer_to_lds else max(min(access.row_bytes, 1024), 256)
        return LayoutConstraints((interval,), reorders_rows=True, pieces=tuple(n for n in (16, 8) if n >= self.size))

    def queued(self, access: RowAccess, options: CompileOptions) -> tuple[Counter, int]:
        count = -(-access.rows * access.row_bytes // (self.size * options.threads))
        return "vector" if options.target.has_buffer_to_lds else "async", count

    def suits(self, access: RowAccess, options: CompileOptions, rival: Engine) -> bool:
        """Registers take 16 bytes a lane, and so a quarter of the loads, where DMA takes 4."""
        return not options.chooses or (rival.lane_bytes < 4 * self.size and 16 in options.target.lane_bytes)

    def has_buffer(self, access: RowAccess, options: CompileOptions) -> bool:
        return options.target.has_buffer_to_lds and (access.has_small_table or bool(from_first_element(access)))

    def finished_masks(self, copy: Copy) -> list[Expr]:
        """A column bound that may fall inside a lane's load."""
        return [copy.access.mask_on(COLUMNS)] if self.size > copy.access.masked_bytes else []

    def transfer(self, copy: Copy, options: CompileOptions, place: Place) -> Transfer:
        access, parts = copy.access, slices(copy, options)
        whole, finish = (
            without_cut_vectors(copy, parts, place.lds, options) if self.finished_masks(copy) else (copy, [])
        )
        waves, lanes = movers(copy, options)
        takes_part = a.all_of(a.compare("slt", options.wave, waves), a.compare("slt", options.lane, lanes))
        if self.has_buffer(access, options):
            issue = _by_buffer(whole, parts, options, place, *_in_a_buffer(access, place))
        else:
            issue = _by_address(whole, parts, options, place, takes_part)
        counter, count = self.queued(access, options)
        if takes_part is not a.TRUE and options.target.has_buffer_to_lds:
            issue, count = [If(takes_part, issue)], count if waves == options.waves else 0
        return Transfer(issue, [If(takes_part, finish)] if finish else [], counter, count)

    def violations(self, copy: Copy, transfer: Transfer, options: CompileOptions) -> Iterator[Violation]:
        if loads := [call for call in calls(transfer.issue) if isinstance(call, LaneLoad)]:
            yield from _check_sizes(loads, copy, options)
            yield from _check_destinations(loads, copy, options)


def _in_a_buffer(access: RowAccess, place: Place) -> tuple[Expr, Expr, Expr]:
    """The buffer's base, an element's offset, and the bias that the offset needs. A large table's holds one tile."""
    if not access.has_small_table and (tile := from_first_element(access)):
        return in_scalar_registers(tile[0]), tile[1], a.const(0)
    # A hoisted offset is a lane's in the first iteration, which is within reach only if it is valid there.
    address = take_apart(access.address, hoist=only_shrinks(access.mask))
    base_bias = bias(lowest_base(access, place.neighbours), BUFFER_REACH, 16)
    base = a.add(a.sub(address.base, base_bias), a.resize(address.advance, "i64"))
    return base, address.offset, a.resize(base_bias, "i32")


def _by_buffer(
    copy: Copy, parts: list[LaneSlice], options: CompileOptions, place: Place, base: Expr, at: Expr, base_bias: Expr
) -> list[Statement]:
    end = a.const(-copy.engine.lane_bytes)
    resource = buffer(base, a.select(place.live, end, 0))
    cache = a.const(options.target.streaming_bits * copy.access.streaming)
    statements: list[Statement] = []
    for part, (offset, mask) in zip(parts, for_each(parts, copy.access, at, options), strict=True):
        fixed, moving = split(offset, ITERATIONS)
        offset = a.select(mask, a.add(a.add(fixed, base_bias), moving), end)
        args = (resource, pointer(a.add(place.lds, part.wave_offset), 3), a.const(copy.engine.lane_bytes), offset)
        name = "llvm.amdgcn.raw.ptr.buffer.load.async.lds"
        statements.append(LaneLoad(name, (*args, a.const(0), a.const(0), cache), part, copy.engine.lane_bytes))
    return statements


def _by_address(
    copy: Copy, parts: list[LaneSlice], options: CompileOptions, place: Place, takes_part: Expr
) -> list[Statement]:
    cache, size = a.const(options.target.streaming_bits * copy.access.streaming), copy.engine.lane_bytes
    statements: list[Statement] = []
    for part, (address, mask) in zip(parts, for_each(parts, copy.access, copy.access.address, options), strict=True):
        source = pointer(or_zeros(a.add(*split(address, ITERATIONS)), a.all_of(mask, place.live)), 1)
        slot = a.add(place.lds, part.wave_offset)
        if options.target.has_buffer_to_lds:
            name, args = "llvm.amdgcn.global.load.async.lds", [pointer(slot, 3), a.const(size)]
        else:  # With no branch around it, every wave counts the load.
            name = f"llvm.amdgcn.global.load.async.to.lds.b{8 * size}"
            args = [pointer(a.select(takes_part, a.add(slot, part.lane_offset), _OUTSIDE_LDS), 3)]
        statements.append(LaneLoad(name, (source, *args, a.const(0), cache), part, size))
    return statements


def _check_sizes(loads: Sequence[LaneLoad], copy: Copy, options: CompileOptions) -> Iterator[Violation]:
    access, layout, sizes = copy.access, copy.layout, options.target.lane_bytes
    for size in {load.size for load in loads}:
        if size not in sizes:
            yield Violation("transfer size", f"{size} bytes a lane", " or ".join(map(str, sizes)))
        widest = widest_vector(access, options.target.aligns_loads_to_lds)
        widest = min(widest, layout.piece if layout.phases > 1 else size)
        if size > widest:
            yield Violation("vector width", f"{size} bytes a lane", f"at most {widest}, which move as one")
        lanes = math.prod(movers(copy, options))
        if len(loads) * lanes * size != access.rows * access.row_bytes:
            found = f"[{len(loads)} loads, {lanes} lanes, {size} bytes]"
            yield Violation("lane share", found, f"the tile's [{access.rows} rows, {access.row_bytes} bytes]")


def _check_destinations(loads: Sequence[LaneLoad], copy: Copy, options: CompileOptions) -> Iterator[Violation]:
    """Each bit of a thread's number acts on its own, so the threads with one bit set stand for all."""
    layout, target, (waves, lanes) = copy.layout, options.target, movers(copy, options)
    threads = 0, *(1 << bit for bit in range(log2(lanes))), *(target.wave_size << bit for bit in range(log2(waves)))
    for number, load in enumerate(loads):
        if target.has_buffer_to_lds and load.part.wave_offset.deps & THREADS:
            yield Violation("wave-uniform LDS base", "one for each lane", "one for the wave: only lane 0's counts")
        for thread in threads if number == 0 else (0,):
            part = load.part
            parts = (part.row, part.column, part.byte, part.wave_offset, part.lane_offset)
            row, column, byte, base, slot = (_in_thread(x, thread, target.wave_size) for x in parts)
            if target.has_buffer_to_lds and slot != (next_slot := thread % target.wave_size * load.size):
                yield Violation("contiguous LDS destination", f"thread {thread} at byte {slot}", f"byte {next_slot}")
            if base + slot != (wanted := layout.offset_of(row, column * layout.element_bytes + byte)):
                found = f"thread {thread} writing element [{row}, {column}] to byte {base + slot}"
                yield Violation("lane layout", found, f"byte {wanted}, where it is read")


def _in_thread(x: Expr, thread: int, wave_size: int) -> int:
    values = {v: thread // wave_size if v.deps == WAVES else thread for v in walk([x]) if v.op == "var"}
    return int((a.substitute(x, values) if values else x).data)
