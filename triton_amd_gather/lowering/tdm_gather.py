"""TDM loads: gathered rows, and evenly spaced ones.

The ISA promises the row bound only for a list that never decreases. So a masked row reads a valid row of the same wave
in its place, and is zeroed in LDS after the wait. A wave with no valid row repeats one index under a bound of zero.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..analysis import algebra as a
from ..analysis.access import RowAccess
from ..analysis.bounds import window
from ..analysis.expr import ITERATIONS, ROWS, STEPS, Expr, node
from ..analysis.linear import slope
from ..planning.layout import log2
from ..planning.plan import Copy, Launch
from ..targets import TDM_INDEX_LIST_BYTES
from .addresses import take_apart
from .code import If, Repeat, Statement, Threads, Transfer, Zero, read_lane, wait
from .descriptor import ALL_ROWS, Descriptor
from .tdm_rows import (
    WAVE,
    Batch,
    batch_row,
    batches,
    columns_kept,
    if_wave_has_rows,
    index_list,
    own_wave,
    row_by_row,
    rows_per_wave,
    wave_lds,
)


def lower_gather(copy: Copy, launch: Launch, lds: Expr, neighbours: Sequence[RowAccess]) -> Transfer:
    access, layout = copy.access, copy.layout
    issue: list[Statement] = []
    finish: list[Statement] = []
    count = 0
    for batch in batches(copy, launch, lds):
        rows = index_list(batch, access, neighbours)
        per_list = min(TDM_INDEX_LIST_BYTES // 4, batch.size)
        whole = replace(
            _descriptor(copy, rows.base, batch.lds, rows.stride, per_list),
            row_bound=a.select(a.compare("ne", batch.valid_bits, 0), ALL_ROWS, 0),
        )
        gathers = [
            replace(
                whole,
                lds=a.add(batch.lds, layout.padded(first * layout.row_bytes)),
                indices=[read_lane(rows.indices, first + i) for i in range(per_list)],
            ).load()
            for first in range(0, batch.size, per_list)
        ]
        slowly = [*_clear(copy, batch.size, batch.lds)]
        slowly.append(row_by_row(copy, batch.size, batch.lds, batch_row(batch, batch.valid_bits), _load))
        issue.append(If(rows.usable, gathers, slowly))
        count += len(gathers)
        if copy.fills_rows and access.mask_on(ROWS) is not a.TRUE:
            finish.append(If(_held(a.negate(batch.valid)), _zero_rows(copy, launch, batch)))
    return _transfer(copy, launch, issue, finish, count)


def lower_tile(copy: Copy, launch: Launch, lds: Expr) -> Transfer:
    access, rows, size = copy.access, rows_per_wave(copy, launch), copy.access.element_bytes
    first = a.mul(own_wave(copy, launch), rows)
    address = take_apart(
        a.substitute(access.address, {access.column: 0}), False, columns_kept(access).start.constant != 0
    )

    def offset(row: Expr | int) -> Expr:
        return a.resize(a.substitute(address.offset, {access.row: a.add(first, row)}), "i64")

    kept, step = window(access.mask_on(ROWS), access.row), slope(address.offset, access.row)
    assert kept is not None and step is not None, "planning admits only evenly spaced rows under a bound"
    bound = a.select(access.mask_on(0), a.binary("maxsi", a.sub(kept.end, first), 0), 0)
    bound = bound if access.mask_on(ROWS) is not a.TRUE else a.select(access.mask_on(0), a.const(rows), 0)
    step = a.resize(step, "i64")
    usable = a.all_of(a.compare("sge", step, 0), a.compare("eq", columns_kept(access).start, 0))
    if address.offset.type == "i64":  # the stride has 48 bits, and a 32-bit product in the source may have wrapped
        is_even = a.compare("eq", a.sub(offset(rows - 1), offset(0)), a.mul(step, rows - 1))
        usable = a.all_of(usable, a.compare("ult", step, 1 << 48), is_even)
    start = wave_lds(copy, launch, lds)
    whole = _descriptor(copy, a.add(address.base, offset(0)), start, a.shift_right(step, log2(size)), rows)

    def row(number: Expr) -> tuple[Expr, Expr]:
        return a.add(address.base, offset(number)), a.compare("slt", number, bound)

    slowly = [*_clear(copy, rows, start), row_by_row(copy, rows, start, row, _load)]
    return _transfer(copy, launch, [If(usable, [replace(whole, row_bound=bound).load()], slowly)], [], 1)


def _descriptor(copy: Copy, address: Expr, lds: Expr, stride: Expr, rows: int) -> Descriptor:
    access, layout = copy.access, copy.layout
    shape = (a.const(access.columns), a.const(rows), columns_kept(access).end, ALL_ROWS)
    return Descriptor(address, lds, access.element_bytes, stride, *shape, (), 32, layout.interval, layout.padding)


def _load(descriptor: Descriptor) -> list[Statement]:
    return [descriptor.load()]


def _clear(copy: Copy, rows: int, lds: Expr) -> list[Statement]:
    """TDM has no lower column bound, so rows that may start late are first zeroed whole, by a load of nothing."""
    if columns_kept(copy.access).start.constant == 0:
        return []
    nothing = replace(_descriptor(copy, a.const(0, "i64"), lds, a.const(0, "i64"), rows), row_bound=a.const(0))
    return [nothing.load(), wait("tensor", 0)]


def _held(x: Expr) -> Expr:
    return node("hold", x.type, (x,)) if x.deps & ITERATIONS else x


def _zero_rows(copy: Copy, launch: Launch, batch: Batch) -> list[Statement]:
    """The lanes that hold the same row zero it together."""
    layout, lane = copy.layout, Threads.of(launch).lane
    size = min(layout.row_bytes, 16)
    sharing = min(WAVE // batch.size, layout.row_bytes // size)
    row = a.mul(a.low_bits(lane, log2(batch.size)), layout.row_bytes)
    piece = a.mul(a.low_bits(a.shift_right(lane, log2(batch.size)), log2(sharing)), size)
    start = a.add(batch.lds, a.add(layout.padded_offset(row), piece))
    span = min(layout.row_bytes, 16 * sharing * size)
    outer = a.variable("span", STEPS, layout.row_bytes // span - 1)
    start = a.add(start, layout.padded_offset(a.mul(outer, span))) if outer.high else start
    stores = [Zero(a.add(start, layout.padded(byte)), size) for byte in range(0, span, sharing * size)]
    return [Repeat(outer, stores)] if outer.high else list(stores)


def _transfer(copy: Copy, launch: Launch, issue: list[Statement], finish: list[Statement], count: int) -> Transfer:
    issue, finish = (if_wave_has_rows(copy, launch, statements) for statements in (issue, finish))
    return Transfer(copy, issue, finish, "tensor", count if copy.access.rows >= launch.waves else 0)
