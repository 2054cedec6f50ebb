"""TDM gathers, by lists of rows.

The ISA promises the row bound only for a list that never decreases. So a masked row reads a valid row of the same wave
in its place, and is zeroed in LDS after the wait. A wave with no valid row repeats one index that is out of range.
"""

from dataclasses import replace

from ...analysis.access import Refusal, RowAccess
from ...planning.engine import CompileOptions, Copy, Engine, Place
from ...planning.layout import log2
from ...symbolic import algebra as a
from ...symbolic.code import If, Repeat, Statement, Transfer, own_bit, read_lane, zero
from ...symbolic.expr import ITERATIONS, ROWS, STEPS, Expr, node
from ...targets import TDM_LIST_ROWS
from .engine import Tdm, check_tdm
from .rows import (
    NO_ROW,
    WAVE,
    Batch,
    IndexList,
    batch_row,
    batches,
    clear,
    empty_descriptor,
    index_list,
    load_row,
    load_transfer,
    row_by_row,
)
from .short_lists import shortened

_FEW_LOADS = 8


class TdmGather(Tdm):
    borrows_rows = True

    @classmethod
    def offer(cls, access: RowAccess, options: CompileOptions) -> Tdm | Refusal:
        return check_tdm(access) or cls()

    def __str__(self) -> str:
        return "TDM gather"

    def suits(self, access: RowAccess, options: CompileOptions, rival: Engine) -> bool:
        """Rows that stay for the whole loop cost per-lane loads little, so TDM takes only many wide ones."""
        is_small = access.rows * access.row_bytes <= _FEW_LOADS * rival.lane_bytes * options.threads
        is_small |= access.row_bytes <= self.least_vectors * rival.lane_bytes
        stays = access.address.deps & ITERATIONS and not access.loads_indices_in_loop
        if options.chooses and rival.lowering == "lds_dma" and is_small and stays:
            return False
        return super().suits(access, options, rival)

    def finished_masks(self, copy: Copy) -> list[Expr]:
        access = copy.access
        zeroes_rows = copy.observed is not a.FALSE and access.mask_on(ROWS) is not a.TRUE
        return [access.mask_on(ROWS), access.mask_on(0)] if zeroes_rows else []

    def transfer(self, copy: Copy, options: CompileOptions, place: Place) -> Transfer:
        issue: list[Statement] = []
        finish: list[Statement] = []
        count = 0
        for batch in batches(copy, options, place.lds):
            rows = shortened(index_list(batch, copy.access, place.neighbours), batch, copy.access)
            always, if_long = _gathers(copy, batch, rows)
            slowly = [*clear(copy, batch.size, batch.lds)]
            slowly.append(row_by_row(copy, batch.size, batch.lds, batch_row(batch, batch.valid_bits), load_row))
            issue.append(If(rows.usable, [*always, *if_long], slowly, is_guard=True))
            count += len(always)
            if self.finished_masks(copy):
                finish.append(If(a.all_of(_is_masked(batch), batch.observed), _zero_rows(copy, options, batch)))
        return load_transfer(copy, options, issue, finish, count)


def _gathers(copy: Copy, batch: Batch, rows: IndexList) -> tuple[list[Statement], list[Statement]]:
    """The instructions that always run, and those that only 32-bit lists need."""
    per_list = min(TDM_LIST_ROWS, batch.size)
    whole = replace(
        empty_descriptor(copy, rows.address, batch.lds, rows.stride, per_list),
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


def _is_masked(batch: Batch) -> Expr:
    """Whether the lane's row was masked when its tile was issued. Until then, a scalar register keeps the bits."""
    if not batch.valid.deps & ITERATIONS:
        return a.negate(batch.valid)
    return own_bit(node("hold", "i32", (batch.masked_bits,)))


def _zero_rows(copy: Copy, options: CompileOptions, batch: Batch) -> list[Statement]:
    """The lanes that hold the same row zero it together."""
    layout, lane = copy.layout, options.lane
    size = min(layout.row_bytes, 16)
    sharing = min(WAVE // batch.size, layout.row_bytes // size)
    row = a.mul(a.low_bits(lane, log2(batch.size)), layout.row_bytes)
    piece = a.mul(a.low_bits(a.shift_right(lane, log2(batch.size)), log2(sharing)), size)
    start = a.add(batch.lds, a.add(layout.padded_offset(row), piece))
    span = min(layout.row_bytes, 16 * sharing * size)
    outer = a.variable("span", STEPS, layout.row_bytes // span - 1)
    start = a.add(start, layout.padded_offset(a.mul(outer, span))) if outer.high else start
    stores = [zero(a.add(start, layout.padded(byte)), size) for byte in range(0, span, sharing * size)]
    return [Repeat(outer, stores)] if outer.high else list(stores)
