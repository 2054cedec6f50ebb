"""What the TDM engines share: a wave's rows, held one to a lane, and the index list made from them.

Index arithmetic of any length then costs a few vector instructions, plus one `v_readlane` for each row. A row's index
is its byte offset from a lowered base, in units of its known alignment, so any address expression is a valid list.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...analysis.access import RowAccess
from ...planning.engine import CompileOptions, Copy
from ...planning.layout import log2
from ...symbolic import algebra as a
from ...symbolic.bounds import Window
from ...symbolic.code import If, Repeat, Statement, Transfer, ballot, call, own_bit, read_lane, wait
from ...symbolic.expr import ITERATIONS, ROWS, STEPS, Expr
from ...symbolic.linear import split
from ..addresses import Address, bias, lowest_base, take_apart
from .descriptor import Descriptor

WAVE = 32
NO_ROW = a.const(-1)
"""The row bound of every list, and so the one index that is out of range."""
_WIDEST_UNIT = 256


@dataclass(frozen=True)
class Batch:
    """Up to 32 rows that follow one another in LDS. Lane i holds row i % size."""

    size: int
    lds: Expr
    """The LDS address of the first."""
    address: Address
    valid: Expr
    observed: Expr

    @property
    def masked_bits(self) -> Expr:
        return ballot(a.negate(self.valid))

    @property
    def valid_bits(self) -> Expr:
        return a.binary("xori", self.masked_bits, -1)

    @property
    def first_valid(self) -> Expr:
        """The lowest valid lane, or any lane if there is none."""
        if self.valid is a.TRUE:
            return a.const(0)
        return call("cttz", "i32", a.binary("ori", self.valid_bits, 1 << 31), a.TRUE)

    def stand_in(self, index: Expr) -> Expr:
        """`index`, with a valid lane's in each masked lane. If none is valid, all have NO_ROW."""
        is_masked = own_bit(self.masked_bits)
        index = a.select(is_masked, NO_ROW, index)
        return a.select(is_masked, read_lane(index, self.first_valid), index)


@dataclass(frozen=True)
class IndexList:
    base: Expr
    anchor: Expr
    """Index 0 stands for the address `base + anchor`. The loop advances only the anchor."""
    stride: Expr
    indices: Expr
    """A lane's row index. A masked lane repeats a valid lane's, so a list is in range or all NO_ROW."""
    usable: Expr
    """Whether every valid row is within reach of an index. The same in all lanes."""
    is_short: Expr = a.FALSE
    """Whether the first 8 of every 16 lanes hold those 16 rows' indices in pairs."""

    @property
    def address(self) -> Expr:
        return a.add(self.base, a.resize(self.anchor, "i64"))


def columns_kept(access: RowAccess) -> Window:
    kept = access.kept_columns
    assert kept is not None, "planning admits only column masks that are bounds"
    return kept


def wave_lds(copy: Copy, options: CompileOptions, lds: Expr) -> Expr:
    share = options.rows_per_wave(copy.access) * copy.layout.row_bytes
    return a.add(lds, copy.layout.padded_offset(a.mul(options.wave, share)))


def own_wave(copy: Copy, options: CompileOptions) -> Expr:
    """The wave's number. One that has no rows repeats another's, so that its index loads stay inside the tile."""
    return a.low_bits(options.wave, log2(copy.access.rows))


def if_wave_has_rows(copy: Copy, options: CompileOptions, statements: Sequence[Statement]) -> list[Statement]:
    return [If(a.compare("slt", options.wave, copy.access.rows), statements)] if statements else []


def batches(copy: Copy, options: CompileOptions, lds: Expr) -> list[Batch]:
    access, layout, rows = copy.access, copy.layout, options.rows_per_wave(copy.access)
    size = min(rows, WAVE)
    valid = access.row_mask
    # The first column of a row that starts late is not itself valid, and so may lie out of a 32-bit offset's reach.
    wide = columns_kept(access).start.constant != 0
    address = take_apart(access.row_address, not valid.deps & ITERATIONS, wide)
    lane, wave = a.low_bits(options.lane, log2(size)), a.mul(own_wave(copy, options), rows)
    found = []
    for first in range(0, rows, size):
        at = {access.row: a.total(map(layout.row_at, (lane, wave, a.const(first))), "i32")}
        own = Address(address.base, a.substitute(address.offset, at), address.advance)
        start = a.add(wave_lds(copy, options, lds), layout.padded(first * layout.row_bytes))
        found.append(Batch(size, start, own, a.substitute(valid, at), a.substitute(copy.observed, at)))
    return found


def index_list(batch: Batch, access: RowAccess, neighbours: Sequence[RowAccess]) -> IndexList:
    address, lowest = batch.address, lowest_base(access, neighbours)
    offset, is_narrow = address.offset, address.offset.type == "i32"
    row_part = split(take_apart(access.row_address, hoist=False).offset, ROWS)[1]
    # Offsets into a small table are within reach of its base. All others are measured from a valid row.
    from_base = is_narrow and address.advance.constant == 0
    anchor = a.const(0) if from_base else read_lane(offset, batch.first_valid)
    unit = max(min(1 << (offset if from_base else row_part).zeros, _WIDEST_UNIT), access.element_bytes)
    reach = 1 << 31 if is_narrow else unit << 30
    base_bias = bias(a.add(lowest, a.resize(anchor, "i64")), reach, unit)
    fixed, moving = split(offset, ITERATIONS)
    distance = a.add(a.add(fixed, a.sub(a.resize(base_bias, offset.type), anchor)), moving)
    index = a.resize(a.binary("shrui", distance, log2(unit)), "i32")
    too_far = a.FALSE if is_narrow else a.all_of(batch.valid, a.compare("uge", distance, 2 * reach))
    return IndexList(
        a.sub(address.base, base_bias),
        a.add(anchor, address.advance),
        a.const(unit // access.element_bytes, "i64"),
        batch.stand_in(index),
        a.all_of(a.compare("eq", ballot(too_far), 0), a.compare("eq", columns_kept(access).start, 0)),
    )


def row_by_row(
    copy: Copy,
    size: int,
    lds: Expr,
    row: Callable[[Expr], tuple[Expr, Expr]],
    move: Callable[[Descriptor], list[Statement]],
) -> Statement:
    """One instruction for each row: the way for what a single descriptor cannot say.

    `row(i)` gives the address of row i's first column, and whether it is valid.
    """
    access, layout, number = copy.access, copy.layout, a.variable("row number", STEPS, size - 1)
    address, valid = row(number)
    kept = columns_kept(access)
    # Padding counts from where an instruction starts to write, so a row that spans intervals moves in pieces.
    piece = min(layout.interval, layout.row_bytes) // layout.element_bytes if layout.padding else access.columns
    body: list[Statement] = []
    for first in range(0, access.columns, piece):
        start = a.binary("minsi", a.binary("maxsi", kept.start, first), first + piece)
        skipped = a.mul(start, access.element_bytes)
        place = a.add(
            layout.padded_offset(a.mul(number, layout.row_bytes)), layout.padded(first * layout.element_bytes)
        )
        body += move(
            Descriptor(
                address=a.add(address, a.resize(skipped, "i64")),
                lds=a.add(a.add(lds, place), a.sub(skipped, first * layout.element_bytes)),
                element_bytes=access.element_bytes,
                stride=a.const(piece, "i64"),
                tile_columns=a.sub(a.const(first + piece), start),
                tile_rows=a.const(1),
                column_bound=a.binary("maxsi", a.sub(kept.end, start), 0),
                row_bound=a.resize(valid, "i32", signed=False),
            )
        )
    return Repeat(number, body)


def batch_row(batch: Batch, bits: Expr) -> Callable[[Expr], tuple[Expr, Expr]]:
    def row(number: Expr) -> tuple[Expr, Expr]:
        offset = a.add(read_lane(batch.address.offset, number), batch.address.advance)
        is_set = a.compare("ne", a.low_bits(a.binary("shrui", bits, number), 1), 0)
        return a.add(batch.address.base, a.resize(offset, "i64")), is_set

    return row


def empty_descriptor(copy: Copy, address: Expr, lds: Expr, stride: Expr, rows: int) -> Descriptor:
    """One that writes `rows` rows of zeros, until it is given a row bound."""
    access, layout = copy.access, copy.layout
    shape = (a.const(access.columns), a.const(rows), columns_kept(access).end, a.const(0))
    return Descriptor(address, lds, access.element_bytes, stride, *shape, layout.interval, layout.padding)


def load_row(descriptor: Descriptor) -> list[Statement]:
    return [descriptor.load()]


def clear(copy: Copy, rows: int, lds: Expr) -> list[Statement]:
    """TDM has no lower column bound, so rows that may start late are first zeroed whole, by a load of nothing."""
    if columns_kept(copy.access).start.constant == 0:
        return []
    return [empty_descriptor(copy, a.const(0, "i64"), lds, a.const(0, "i64"), rows).load(), wait("tensor", 0)]


def load_transfer(
    copy: Copy, options: CompileOptions, issue: list[Statement], finish: list[Statement], count: int
) -> Transfer:
    issue, finish = (if_wave_has_rows(copy, options, statements) for statements in (issue, finish))
    return Transfer(issue, finish, "tensor", count if copy.access.rows >= options.waves else 0)
