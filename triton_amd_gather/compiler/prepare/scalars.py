"""Loads before a gather loop the scalars that the code after it needs, such as the bounds of the next loop.

After our copies LLVM would load them as vectors, and wait for them with nothing else in flight.
"""

import itertools

from ..analysis.effects import is_volatile, orders_loads
from ..ir import Op, Value, shape_of
from ..ir.views import Load

_ADDRESSING = ("tt.addptr", "tt.get_program_id", "arith.constant", "arith.addi", "arith.muli", "arith.extsi")


def load_scalars_first(loop: Op) -> None:
    ops = loop.block.ops
    following = list(itertools.takewhile(_can_be_passed, ops[ops.index(loop) :]))
    late: set[Value] = set()
    for op in following:
        is_plain = op.name in _ADDRESSING or Load.of(op) is not None
        if not is_plain or shape_of(op.result.type) or not late.isdisjoint(op.operands):
            late.update(op.results)
    wanted, moved = {op for op in following if Load.of(op) and op.result not in late}, []
    for op in reversed(following):
        if op in wanted:
            wanted.update(x.op for x in op.operands if x.op)
            op.replace_with([])
            moved.append(op)
    loop.replace_with([*reversed(moved), loop])


def _can_be_passed(op: Op) -> bool:
    """An assertion may guard the address, and a volatile load may wait for another workgroup to write there."""
    inner = (op, *op.nested())
    return not orders_loads(op) and not any(x.name == "tt.assert" or is_volatile(x) for x in inner)
