"""Finds the loads after a loop that could as well be made before it."""

import itertools

from ..ir import Op, Value, element_type
from ..ir.views import Load
from .consumers import computation
from .effects import is_volatile, orders_loads

ADDRESSING = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.addptr", "tt.make_range")


def later_loads(loop: Op) -> dict[Op, list[Op]]:
    """Each comes with the ops after the loop that compute it, which end with itself."""
    ops = loop.block.ops
    following = list(itertools.takewhile(_can_be_passed, ops[ops.index(loop) :]))
    late: set[Value] = set()
    for op in following:
        if not _is_plain(op) or not late.isdisjoint(op.operands):
            late.update(op.results)
    return {op: computation(op.results, following) for op in following if Load.of(op) and op.result not in late}


def _is_plain(op: Op) -> bool:
    is_integer = op.name.startswith("arith.") and element_type(op.results[0].type).startswith("i")
    return is_integer or op.name in (*ADDRESSING, "tt.get_program_id", "tt.load", "arith.constant")


def _can_be_passed(op: Op) -> bool:
    """An assertion may guard the address, and a volatile load may wait for another workgroup to write there."""
    inner = (op, *op.nested())
    return not orders_loads(op) and not any(x.name == "tt.assert" or is_volatile(x) for x in inner)
