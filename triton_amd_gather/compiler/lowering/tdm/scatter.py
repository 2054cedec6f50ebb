"""TDM scatter of a tile that lies unpadded in LDS.

A masked row cannot borrow another's index, as it would write there. So each instruction takes the valid rows at the
head of its list, and a valid row that follows a masked one goes alone.
"""

from dataclasses import replace

from ...analysis.access import Refusal, RowAccess
from ...planning.engine import CompileOptions, Copy, Place
from ...symbolic import algebra as a
from ...symbolic.code import If, Statement, Transfer, at_most, call, read_lane
from ...targets import TDM_LIST_ROWS
from .descriptor import Descriptor
from .engine import Tdm, check_tdm
from .rows import NO_ROW, batch_row, batches, columns_kept, if_wave_has_rows, index_list, row_by_row


class TdmScatter(Tdm):
    stores = True

    @classmethod
    def offer(cls, access: RowAccess, options: CompileOptions) -> Tdm | Refusal:
        return check_tdm(access) or cls()

    def __str__(self) -> str:
        return "TDM scatter"

    def transfer(self, copy: Copy, options: CompileOptions, place: Place) -> Transfer:
        access = copy.access
        issue: list[Statement] = []
        for batch in batches(copy, options, place.lds):
            rows = index_list(batch, access, [access])
            per_list = min(TDM_LIST_ROWS, batch.size)
            shape = (a.const(access.columns), a.const(per_list), columns_kept(access).end, NO_ROW)
            whole = Descriptor(rows.address, batch.lds, access.element_bytes, rows.stride, *shape)
            left = a.low_bits(batch.valid_bits, batch.size) if batch.size < 32 else batch.valid_bits
            for first in range(0, batch.size, per_list):
                holes = a.binary("xori", a.low_bits(a.shift_right(batch.valid_bits, first), per_list), -1)
                head = a.const(per_list) if batch.valid is a.TRUE else call("cttz", "i32", holes, a.TRUE)
                head = a.select(rows.usable, at_most(head, per_list), 0)
                indices = [read_lane(rows.indices, first + i) for i in range(per_list)]
                part = replace(whole, lds=a.add(batch.lds, first * access.row_bytes), tile_rows=head, indices=indices)
                issue.append(If(a.compare("ne", head, 0), [part.store()]))
                left = a.binary("xori", left, a.mul(a.sub(a.binary("shli", a.const(1), head), 1), 1 << first))
            alone = row_by_row(copy, batch.size, batch.lds, batch_row(batch, left), _store)
            issue.append(If(a.compare("ne", left, 0), [alone]))
        return Transfer(if_wave_has_rows(copy, options, issue), (), "tensor", 0)


def _store(descriptor: Descriptor) -> list[Statement]:
    return [If(a.compare("ne", descriptor.row_bound, 0), [descriptor.store()])]
