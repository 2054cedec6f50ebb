"""TDM loads of evenly spaced rows: a dense tile, or the slots of a page. They need no list, and the row bound masks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...analysis.access import Refusal, RowAccess
from ...analysis.runs import StridedRows, find_runs
from ...planning.engine import CompileOptions, Copy, Engine, Place
from ...planning.layout import log2
from ...symbolic import algebra as a
from ...symbolic.code import If, Statement, Transfer
from ...symbolic.expr import Expr
from ...symbolic.linear import difference, slope
from ...targets import TDM_LIST_ROWS
from ..addresses import take_apart
from .engine import Tdm, check_tdm
from .rows import clear, columns_kept, empty_descriptor, load_row, load_transfer, own_wave, row_by_row, wave_lds


@dataclass(frozen=True)
class TdmStrided(Tdm):
    least_vectors = 8
    runs: StridedRows
    """The rows that each instruction moves."""

    @classmethod
    def offer(cls, access: RowAccess, options: CompileOptions) -> TdmStrided | Refusal:
        if refusal := check_tdm(access):
            return refusal
        size = options.rows_per_wave(access)
        while (runs := find_runs(access, size)) is None and size > TDM_LIST_ROWS:  # or lists take fewer instructions
            size //= 2
        return cls(runs) if runs else Refusal("the rows are not evenly spaced")

    def __str__(self) -> str:
        return "TDM loads of evenly spaced rows"

    @property
    def rows_at_once(self) -> int:
        return self.runs.size

    def suits(self, access: RowAccess, options: CompileOptions, rival: Engine) -> bool:
        """The slots of a page need one index for each instruction, where per-lane loads need one in each lane."""
        is_paged = access.loads_indices_in_loop and access.row_bytes >= 64
        return is_paged or super().suits(access, options, rival)

    def with_fewer_masks(self, access: RowAccess) -> TdmStrided:
        return TdmStrided(find_runs(access, self.runs.size) or self.runs)

    def transfer(self, copy: Copy, options: CompileOptions, place: Place) -> Transfer:
        rows, start = options.rows_per_wave(copy.access), wave_lds(copy, options, place.lds)
        first = a.mul(own_wave(copy, options), rows)
        issue = [
            _run(copy, self.runs, a.add(first, row), a.add(start, copy.layout.padded(row * copy.layout.row_bytes)))
            for row in range(0, rows, self.runs.size)
        ]
        return load_transfer(copy, options, issue, [], len(issue))


def _run(copy: Copy, runs: StridedRows, first: Expr, lds: Expr) -> Statement:
    start, last = columns_kept(copy.access).start, runs.size - 1
    whole_address, kept, holds = (a.substitute(x, {runs.first: first}) for x in (runs.address, runs.kept, runs.holds))
    address = take_apart(whole_address, False, wide=start.constant != 0)
    step = slope(address.offset, runs.row)
    assert step is not None, "a run is evenly spaced"

    def offset(row: Expr | int) -> Expr:
        return a.resize(a.substitute(address.offset, {runs.row: row}), "i64")

    def row(number: Expr) -> tuple[Expr, Expr]:
        return a.add(address.base, offset(number)), a.compare("slt", number, kept)

    def as_written(number: Expr) -> tuple[Expr, Expr]:
        access, at = copy.access, {copy.access.row: a.add(first, number)}
        return a.substitute(access.row_address, at), a.substitute(access.row_mask, at)

    step = a.resize(step, "i64")
    usable = a.all_of(holds, a.compare("sge", step, 0), a.compare("eq", start, 0))
    if address.offset.type == "i64":  # the stride has 48 bits, and a 32-bit product in the source may have wrapped
        is_even = a.compare("eq", difference(offset(last), offset(0)), a.mul(step, last))
        usable = a.all_of(usable, a.compare("ult", step, 1 << 48), is_even)
    stride = a.shift_right(step, log2(copy.access.element_bytes))
    whole = replace(empty_descriptor(copy, row(a.const(0))[0], lds, stride, runs.size), row_bound=kept)
    slowly = [
        *clear(copy, runs.size, lds),
        row_by_row(copy, runs.size, lds, row if holds is a.TRUE else as_written, load_row),
    ]
    return If(usable, [whole.load()], slowly, is_guard=True)
