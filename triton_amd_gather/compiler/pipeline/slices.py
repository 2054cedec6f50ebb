"""Cuts a dot along K, for a ping-pong. The parts add up in the order in which the whole would."""

from dataclasses import dataclass, replace

from ..ir import Builder, Op, Value, tensor_type
from ..ir.views import Dot
from . import lds


@dataclass(frozen=True)
class Slice:
    reads: list[Op]
    product: Op


def cut_dot(dot: Dot, count: int) -> list[Slice]:
    """Replace `dot`, whose operands come straight from LDS. The last product has its result."""
    slices, total = [], dot.accumulator
    for number in range(count):
        builder = Builder(dot.op.loc)
        product = dot.op.clone({})
        a, b, *scales = (_part(builder, x, int(n != 1), number, count) for n, x in enumerate(dot.factors))
        product.operands = [a, b, total, *scales]
        slices.append(Slice(builder.ops, product))
        total = product.result
    product.results, dot.op.result.owner = dot.op.results, product
    dot.op.replace_with([op for part in slices for op in (*part.reads, part.product)])
    return slices


def _part(builder: Builder, operand: Value, axis: int, number: int, count: int) -> Value:
    """It reads the whole operand anew, and LLVM drops the reads of the other parts."""
    values: dict[Value, Value] = {}
    for op in lds.reading_ops(operand):
        builder.block.append(op.clone(values))
    type = tensor_type(operand.type)
    assert type is not None
    shape, offsets = list(type.shape), [0, 0]
    shape[axis] //= count
    offsets[axis] = number * shape[axis]
    part, where = str(replace(type, shape=tuple(shape))), f"array<i64: {offsets[0]}, {offsets[1]}>"
    return builder.value("amdg.extract_slice", [values.get(operand, operand)], part, static_offsets=where)
