"""Turns packed 4-bit weights into floats with one mask for four of them, where stock shifts and masks each.

The chip converts any byte of a register by itself.
"""

import functools
from collections.abc import Sequence

from ..ir import Builder, Module, Op, Value, element_type
from ..ir.fences import hidden
from ..ir.views import Constant
from ..planning.engine import CompileOptions
from .lane_code import Elements, in_each_lane, in_loops, lane_elements, vector_of

_GROUP = 8
"""Neighbours in a lane. Every second one has the same half of its byte."""


def unpack_nibbles(module: Module, options: CompileOptions) -> None:
    for op in in_loops(module, "arith.sitofp", "arith.uitofp"):
        if (shift := _shift_of(op.operands[0])) and lane_elements(op.operands[0], module, options) >= _GROUP:
            builder = Builder(op.loc)
            op.operands = [in_each_lane(builder, shift.operands, _GROUP, functools.partial(_nibbles, shift.name))]
            op.replace_with([*builder.ops, op])


def _shift_of(value: Value) -> Op | None:
    """The shift, if `value` is `(x >> n) & 15`."""
    if value.op is None or value.op.name != "arith.andi" or element_type(value.type) != "i32":
        return None
    shift, mask = value.op.operands[0].op, Constant.of(value.op.operands[1].op)
    return shift if shift and shift.name in ("arith.shrui", "arith.shrsi") and mask and mask.integer == 15 else None


def _nibbles(shift: str, builder: Builder, words: Elements, counts: Elements) -> list[Value]:
    """The layout decides each element's count, so only LLVM can tell whether they suit. It drops the other way."""
    even, odd = (_four(builder, words[first::2], counts[first::2]) for first in (0, 1))
    results = []
    for n, (word, count) in enumerate(zip(words, counts, strict=True)):
        suits, four = odd if n % 2 else even
        as_written = builder.arith("andi", builder.value(shift, [word, count], "i32"), builder.constant(15, "i32"))
        results.append(builder.value("arith.select", [suits, four[n // 2], as_written], "i32"))
    return results


def _four(builder: Builder, words: Elements, counts: Elements) -> tuple[Value, Sequence[Value]]:
    """Whether all four are known to start at the same bit of a byte and to end in it, and their values if so."""

    def number(n: int) -> Value:
        return builder.constant(n, "i32")

    start, bytes_, checks = builder.arith("andi", counts[0], number(4)), [], []
    for word, count in zip(words, counts, strict=True):
        bytes_.append(builder.resize(builder.arith("shrui", word, builder.arith("andi", count, number(24))), "i8"))
        bit = builder.arith("andi", count, number(~24))
        checks += [builder.value("llvm.intr.is.constant", [count], "i1")]
        checks += [builder.value("arith.cmpi", [bit, start], "i1", predicate="0 : i64")]
    shifted = builder.arith("shrui", builder.value("llvm.bitcast", [vector_of(builder, bytes_)], "i32"), start)
    masked = hidden(builder, builder.arith("andi", shifted, number(0x0F0F0F0F)), "v")
    four = [builder.arith("andi", builder.arith("shrui", masked, number(8 * n)), number(255)) for n in range(4)]
    return functools.reduce(functools.partial(builder.arith, "andi"), checks), four
