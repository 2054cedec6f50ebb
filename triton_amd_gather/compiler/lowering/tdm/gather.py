"""TDM loads: gathered rows, and evenly spaced ones.

The ISA promises the row bound only for a list that never decreases. So a masked row reads a valid row of the same wave
in its place, and is zeroed in LDS after the wait. A wave with no valid row repeats one index that is out of range.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...analysis.access import RowAccess
from ...analysis.runs import Runs
from ...planning.layout import log2
from ...planning.plan import Copy, Launch
from ...symbolic import algebra as a
from ...symbolic.expr import ITERATIONS, STEPS, Expr, node
from ...symbolic.linear import difference, slope
from ...targets import TDM_LIST_ROWS
from ..addresses import take_apart
from ..code import VECTOR_ZERO, If, Repeat, Statement, Threads, Transfer, Zero, own_bit, read_lane, wait
from .descriptor import Descriptor
from .rows import (
    NO_ROW,
    WAVE,
    Batch,
    IndexList,
    batch_row,
    batches,
    columns_kept,
    if_wave_has_rows,
    index_list,
    own_wave,
    row_by_row,
    wave_lds,
)
from .short_lists import shortened


def lower_gather(copy: Copy, launch: Launch, lds: Expr, neighbours: Sequence[RowAccess]) -> Transfer:
    access = copy.access
    issue: list[Statement] = []
    finish: list[Statement] = []
    count = 0
    for batch in batches(copy, launch, lds):
        rows = shortened(index_list(batch, access, neighbours), batch, access)
        always, if_long = _gathers(copy, batch, rows)
        slowly = [*_clear(copy, batch.size, batch.lds)]
        slowly.append(row_by_row(copy, batch.size, batch.lds, batch_row(batch, batch.valid_bits), _load))
        issue.append(If(rows.usable, [*always, *if_long], slowly, is_guard=True))
        count += len(always)
        if copy.fills_rows:
            finish.append(If(a.all_of(_is_masked(batch), batch.observed), _zero_rows(copy, launch, batch)))
    return _transfer(copy, launch, issue, finish, count)


def _gathers(copy: Copy, batch: Batch, rows: IndexList) -> tuple[list[Statement], list[Statement]]:
    """The instructions that always run, and those that only 32-bit lists need."""
    per_list = min(TDM_LIST_ROWS, batch.size)
    whole = replace(
        _descriptor(copy, rows.address, batch.lds, rows.stride, per_list),
        tile_rows=a.select(rows.is_short, a.const(2 * per_list), per_list),
        row_bound=NO_ROW,
        is_short=rows.is_short,
    )
    gathers: list[Statement] = [
        replace(
            whole,
            lds=a.add(batch.lds, copy.layout.padded(first * copy.layout.row_bytes)),
            indices=[read_lane(rows.indices, first + i) for i in range(per_list)],
        ).load()
        for first in range(0, batch.size, per_list)
    ]
    return (gathers, []) if rows.is_short is a.FALSE else (gathers[::2], [If(a.negate(rows.is_short), gathers[1::2])])


def lower_runs(copy: Copy, runs: Runs, launch: Launch, lds: Expr) -> Transfer:
    rows, start = launch.rows_per_wave(copy.access), wave_lds(copy, launch, lds)
    first = a.mul(own_wave(copy, launch), rows)
    issue = [
        _run(copy, runs, a.add(first, row), a.add(start, copy.layout.padded(row * copy.layout.row_bytes)))
        for row in range(0, rows, runs.size)
    ]
    return _transfer(copy, launch, issue, [], len(issue))


def _run(copy: Copy, runs: Runs, first: Expr, lds: Expr) -> Statement:
    start, last = columns_kept(copy.access).start, runs.size - 1
    whole_address, kept = a.rewrite(
        (a.substitute(x, {runs.first: first}) for x in (runs.address, runs.kept)), _by_lanes
    )
    address = take_apart(whole_address, False, wide=start.constant != 0)
    step = slope(address.offset, runs.row)
    assert step is not None, "a run is evenly spaced"

    def offset(row: Expr | int) -> Expr:
        return a.resize(a.substitute(address.offset, {runs.row: row}), "i64")

    def row(number: Expr) -> tuple[Expr, Expr]:
        return a.add(address.base, offset(number)), a.compare("slt", number, kept)

    step = a.resize(step, "i64")
    usable = a.all_of(a.compare("sge", step, 0), a.compare("eq", start, 0))
    if address.offset.type == "i64":  # the stride has 48 bits, and a 32-bit product in the source may have wrapped
        is_even = a.compare("eq", difference(offset(last), offset(0)), a.mul(step, last))
        usable = a.all_of(usable, a.compare("ult", step, 1 << 48), is_even)
    stride = a.shift_right(step, log2(copy.access.element_bytes))
    whole = replace(_descriptor(copy, row(a.const(0))[0], lds, stride, runs.size), row_bound=kept)
    slowly = [*_clear(copy, runs.size, lds), row_by_row(copy, runs.size, lds, row, _load)]
    return If(usable, [whole.load()], slowly, is_guard=True)


def _by_lanes(_: Expr, x: Expr) -> Expr:
    """Keep a prefetched index in a vector register. LLVM would move it to a scalar one at once, and so wait for it."""
    if x.op != "load" or not x.deps & ITERATIONS:
        return x
    spread = a.add(x.args[0], a.resize(VECTOR_ZERO, "i64", signed=False))
    return read_lane(a.load(x.type, spread, x.args[1]), 0)


def _descriptor(copy: Copy, address: Expr, lds: Expr, stride: Expr, rows: int) -> Descriptor:
    """One that writes `rows` rows of zeros, until it is given a row bound."""
    access, layout = copy.access, copy.layout
    shape = (a.const(access.columns), a.const(rows), columns_kept(access).end, a.const(0))
    return Descriptor(address, lds, access.element_bytes, stride, *shape, layout.interval, layout.padding)


def _load(descriptor: Descriptor) -> list[Statement]:
    return [descriptor.load()]


def _clear(copy: Copy, rows: int, lds: Expr) -> list[Statement]:
    """TDM has no lower column bound, so rows that may start late are first zeroed whole, by a load of nothing."""
    if columns_kept(copy.access).start.constant == 0:
        return []
    return [_descriptor(copy, a.const(0, "i64"), lds, a.const(0, "i64"), rows).load(), wait("tensor", 0)]


def _is_masked(batch: Batch) -> Expr:
    """Whether the lane's row was masked when its tile was issued. Until then, a scalar register keeps the bits."""
    if not batch.valid.deps & ITERATIONS:
        return a.negate(batch.valid)
    return own_bit(node("hold", "i32", (batch.masked_bits,)))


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
