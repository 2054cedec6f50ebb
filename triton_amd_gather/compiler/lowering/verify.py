"""Checks the lowering's output against the hardware's rules, which LLVM would either assert on or not check at all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..analysis.access import tile_of
from ..ir import Module, shape_of
from ..ir.locations import location
from ..planning.legality import ends_at_one_column
from ..planning.plan import Copy, Launch
from ..symbolic import algebra as a
from ..symbolic.expr import THREADS, WAVES, Expr, walk
from ..targets import TDM_LIST_ROWS, TDM_MAX_TILE_DIM, TDM_PAD_AMOUNTS, TDM_PAD_INTERVALS
from .code import Transfer, calls
from .load_to_lds import LaneLoad
from .tdm.descriptor import TdmCall


class VerificationError(Exception):
    """The lowering made something that the hardware cannot do."""


@dataclass(frozen=True)
class Violation:
    rule: str
    found: object
    allowed: object


def verify(module: Module, transfers: Sequence[Transfer], lds_bytes: int, launch: Launch) -> None:
    """`lds_bytes` is what the transfers' buffers take together."""
    for transfer in transfers:
        for violation in _violations(transfer, lds_bytes, launch):
            raise VerificationError(
                f"{location(module, transfer.copy.access.op)}: {violation.rule}: "
                f"found {violation.found}, but {launch.target.arch} needs {violation.allowed}"
            )


def _violations(transfer: Transfer, lds_bytes: int, launch: Launch) -> Iterator[Violation]:
    shape = shape_of(tile_of(transfer.copy.access.op).type)
    if len(shape) > 2:
        yield Violation("rank", f"shape {list(shape)}", "rank 2, or a single row")
    if lds_bytes > launch.target.lds_bytes:
        yield Violation("LDS budget", f"{lds_bytes} bytes", f"at most {launch.target.lds_bytes}")
    issued = list(calls(transfer.issue))
    if loads := [call for call in issued if isinstance(call, LaneLoad)]:
        yield from _check_sizes(loads, transfer.copy, launch)
        yield from _check_destinations(loads, transfer.copy, launch)
    for call in issued:
        if isinstance(call, TdmCall):
            yield from _check_descriptor(call)


def _check_sizes(loads: Sequence[LaneLoad], copy: Copy, launch: Launch) -> Iterator[Violation]:
    access, layout, sizes = copy.access, copy.layout, launch.target.lane_bytes
    for size in {load.size for load in loads}:
        if size not in sizes:
            yield Violation("transfer size", f"{size} bytes a lane", " or ".join(map(str, sizes)))
        masked = size if ends_at_one_column(access) else access.masked_bytes
        widest = min(access.aligned_bytes, masked, layout.piece if layout.phases > 1 else size)
        if size > widest:
            yield Violation("vector width", f"{size} bytes a lane", f"at most {widest}, which move as one")
        lanes = min(launch.threads, layout.data_bytes // size)
        if len(loads) * lanes * size != access.rows * access.row_bytes:
            found = f"[{len(loads)} loads, {lanes} lanes, {size} bytes]"
            yield Violation("lane share", found, f"the tile's [{access.rows} rows, {access.row_bytes} bytes]")


def _check_destinations(loads: Sequence[LaneLoad], copy: Copy, launch: Launch) -> Iterator[Violation]:
    """Each bit of a thread's number acts on its own, so the threads with one bit set stand for all."""
    layout, target = copy.layout, launch.target
    for number, load in enumerate(loads):
        if target.has_buffer_to_lds and load.share.wave_offset.deps & THREADS:
            yield Violation("wave-uniform LDS base", "one for each lane", "one for the wave: only lane 0's counts")
        lanes = min(launch.threads, layout.data_bytes // load.size)
        for thread in (0, *(1 << bit for bit in range(lanes.bit_length() - 1) if number == 0)):
            share = load.share
            parts = (share.row, share.column, share.byte, share.wave_offset, share.lane_offset)
            row, column, byte, base, slot = (_in_thread(x, thread, target.wave_size) for x in parts)
            if target.has_buffer_to_lds and slot != (next_slot := thread % target.wave_size * load.size):
                yield Violation("contiguous LDS destination", f"thread {thread} at byte {slot}", f"byte {next_slot}")
            if base + slot != (wanted := layout.offset_of(row, column * layout.element_bytes + byte)):
                found = f"thread {thread} writing element [{row}, {column}] to byte {base + slot}"
                yield Violation("lane layout", found, f"byte {wanted}, where it is read")


def _in_thread(x: Expr, thread: int, wave_size: int) -> int:
    values = {v: thread // wave_size if v.deps == WAVES else thread for v in walk([x]) if v.op == "var"}
    return int((a.substitute(x, values) if values else x).data)


def _check_descriptor(call: TdmCall) -> Iterator[Violation]:
    descriptor = call.descriptor
    if descriptor.element_bytes not in (1, 2, 4, 8):
        yield Violation("transfer size", f"elements of {descriptor.element_bytes} bytes", "1, 2, 4 or 8")
    if any(group.deps & THREADS for group in call.args):
        yield Violation("wave-uniform descriptor", "a field that differs between lanes", "one value for the wave")
    for name, size in (("columns", descriptor.tile_columns), ("rows", descriptor.tile_rows)):
        if size.high > TDM_MAX_TILE_DIM:
            yield Violation("field width", f"a tile of up to {size.high} {name}", f"at most {TDM_MAX_TILE_DIM}")
    if len(descriptor.indices) > TDM_LIST_ROWS:
        yield Violation("index count", f"a list of {len(descriptor.indices)} dwords", f"at most {TDM_LIST_ROWS}")
    listed = len(descriptor.indices) * (1 + descriptor.is_short.high)
    if descriptor.indices and descriptor.tile_rows.high > listed:
        yield Violation("index count", f"up to {descriptor.tile_rows.high} rows", f"at most the {listed} in the list")
    interval, padding = descriptor.interval, descriptor.padding
    if padding and call.stores:
        yield Violation("padding", f"{padding} bytes in a store", "0, as only loads pad")
    if padding and (interval not in TDM_PAD_INTERVALS or interval & interval - 1):
        allowed = f"a power of two from {TDM_PAD_INTERVALS[0]} to {TDM_PAD_INTERVALS[-1]}"
        yield Violation("padding", f"an interval of {interval} bytes", allowed)
    if padding and (padding not in TDM_PAD_AMOUNTS or padding % 4):
        allowed = f"a multiple of 4 from {TDM_PAD_AMOUNTS[0]} to {TDM_PAD_AMOUNTS[-1]}"
        yield Violation("padding", f"an amount of {padding} bytes", allowed)
