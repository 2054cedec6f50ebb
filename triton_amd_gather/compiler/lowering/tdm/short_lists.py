"""16-bit index lists, which halve a gather's instructions.

Their stride has to be the table's own, so the row offset is read as `number * stride`. That is only a guess from its
form: each wave checks it, and the range of the numbers, before the loop, and otherwise keeps its 32-bit lists.
"""

from dataclasses import replace

from ...analysis.access import RowAccess
from ...planning.layout import log2
from ...symbolic import algebra as a
from ...symbolic.code import ballot, call, read_lane
from ...symbolic.expr import ITERATIONS, THREADS, Expr
from ...symbolic.linear import split
from ...targets import TDM_LIST_ROWS
from .rows import Batch, IndexList

_EVEN_LANES, _ODD_LANES = 0xECA86420, 0xFDB97531
"""Selectors of v_permlane16: a digit for each of 8 lanes."""


def shortened(rows: IndexList, batch: Batch, access: RowAccess) -> IndexList:
    """Only lists that the whole loop shares are shortened: the check costs more than one iteration saves."""
    address = batch.address
    if batch.size <= TDM_LIST_ROWS or not address.advance.deps & ITERATIONS:
        return rows
    if (address.offset.deps | batch.valid.deps) & ITERATIONS:
        return rows
    own = split(address.offset, THREADS)[1]
    number, step = _factors(own)
    if step.zeros < log2(access.element_bytes):
        return rows
    number = a.resize(number, "i32")
    product = a.mul(a.resize(number, "i64", signed=False), a.resize(step, "i64", signed=False))
    # A small table's offsets wrap at 32 bits, where the product is right by construction.
    is_exact = a.compare("ult", product, 1 << 31) if own.type == "i32" else a.compare("eq", own, product)
    misfit = a.all_of(batch.valid, a.negate(a.all_of(a.compare("ult", number, 1 << 16), is_exact)))
    base = a.sub(address.base, a.resize(read_lane(own, batch.first_valid), "i64"))
    start = a.add(base, a.resize(read_lane(address.offset, batch.first_valid), "i64"))
    fits = a.all_of(
        a.compare("eq", ballot(misfit), 0), a.compare("ne", batch.valid_bits, 0), a.compare("sge", start, 0)
    )
    number = batch.stand_in(number)
    even, odd = (
        call("amdgcn.permlane16", "i32", number, number, a.const(lanes), a.const(0), a.FALSE, a.FALSE)
        for lanes in (_EVEN_LANES, _ODD_LANES)
    )
    stride = a.resize(a.shift_right(step, log2(access.element_bytes)), "i64", signed=False)
    return replace(
        rows,
        base=a.select(fits, base, rows.base),
        stride=a.select(fits, stride, rows.stride),
        indices=a.select(fits, a.binary("ori", even, a.mul(odd, 1 << 16)), rows.indices),
        is_short=fits,
    )


def _factors(x: Expr) -> tuple[Expr, Expr]:
    """The factor of `x` that differs between lanes, and the low 32 bits of the product of the others."""
    step = a.const(1)
    while _is_product(x):
        x, *others = sorted(x.args, key=lambda arg: not arg.deps & THREADS)
        step = a.mul(step, a.resize(others[0], "i32")) if others else step
    return x, step


def _is_product(x: Expr) -> bool:
    if x.op == "extsi":
        return x.args[0].bits >= 32  # a narrower product wraps where the offset does not
    return x.op == "muli" and not x.args[0].deps & x.args[1].deps & THREADS
