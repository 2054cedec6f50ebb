"""Recognizes a nest in which the outer loop picks a page and the inner one walks it."""

from ..ir import Op, Value, shape_of
from ..ir.views import Constant, Dot, For, Load
from .effects import is_seen, may_write

_MOST_PARTS = 256
"""With no more inner iterations than this, their product with the outer ones could only wrap after 2**23 pages."""
_STEPPING = ("arith.addi", "tt.addptr")


def is_page_walk(outer: Op) -> bool:
    """Whether `outer` only works out addresses, and hands all else that it carries to a loop of fixed length."""
    loop = For.of(outer)
    if loop is None or loop.is_unsigned or not (inner := inner_loop(outer)):
        return False
    users, steps, place = outer.users(), fixed_steps(loop), outer.body.ops.index(inner.op)
    handed = {value: last for value, last in zip(loop.carried, loop.yielded, strict=True) if value not in steps}
    is_light = all(not op.regions and not Dot.of(op) and not _loads_a_tile(op) for op in outer.body.ops[:place])
    is_light &= all(op.name in _STEPPING and op.operands[0] in steps for op in outer.body.ops[place + 1 : -1])
    is_pure = not any(may_write(op) or is_seen(op) for op in outer.nested())
    passes_on = inner.op.results == list(handed.values()) and inner.initial == list(handed)
    is_private = all(users.get(value) == [inner.op] for value in handed)
    is_alike = inner.counter.type == loop.counter.type and not inner.is_unsigned
    # LLVM unrolls stock's inner loop, and then fuses other products into a sum than it does in ours.
    keeps_bits = any(Dot.inside(outer)) or all(op.name != "arith.mulf" for op in outer.nested())
    is_nest = is_light and is_pure and passes_on and is_private and is_alike
    return is_nest and keeps_bits and 1 < fixed_count(inner) <= _MOST_PARTS


def inner_loop(outer: Op) -> For | None:
    return next(filter(None, map(For.of, outer.body.ops)), None)


def fixed_steps(loop: For) -> dict[Value, Value]:
    """The scalars that the loop carries and adds the same to each time, such as a pointer into a list of pages."""
    return {
        value: op.operands[1]
        for value, op in zip(loop.carried, (following.op for following in loop.yielded), strict=True)
        if op and op.name in _STEPPING and op.operands[0] is value
        if not shape_of(value.type) and not loop.op.defines(op.operands[1])
    }


def _loads_a_tile(op: Op) -> bool:
    return Load.of(op) is not None and sum(size > 1 for size in shape_of(op.result.type)) > 1


def fixed_count(loop: For) -> int:
    """The iterations of a loop with constant bounds, and 0 for any other."""
    numbers = [constant.integer if (constant := Constant.of(bound.op)) else None for bound in loop.bounds]
    start, end, step = numbers
    return 0 if start is None or end is None or not step else len(range(start, end, step))
