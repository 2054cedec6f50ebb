"""Cuts a dot into parts, for a ping-pong. Each element's terms add up in the order in which they would in the whole."""

from dataclasses import dataclass, replace

from ..ir import Builder, Op, Value, tensor_type
from ..ir.views import Dot
from . import lds


@dataclass(frozen=True)
class Slice:
    reads: list[Op]
    product: Op


def cut_dot(dot: Dot, count: int, by_rows: bool) -> list[Slice]:
    """Replace `dot`, whose operands come straight from LDS. It is cut along K, unless `by_rows`."""
    slices, total, end = [], dot.accumulator, Builder(dot.op.loc)
    right = None
    for number in range(count):
        builder, product = Builder(dot.op.loc), dot.op.clone({})
        if by_rows:  # Such a dot has no scales. The first part reads the right operand for all.
            right = right or _read_anew(builder, dot.b)
            a, total = (_part(builder, x, 0, number, count) for x in (dot.a, dot.accumulator))
            b, scales = right, list[Value]()
        else:
            a, b, *scales = (_part(builder, x, int(n != 1), number, count) for n, x in enumerate(dot.factors))
        product.operands, product.result.type = [a, b, total, *scales], total.type
        slices.append(Slice(builder.ops, product))
        total = product.result
    if by_rows:
        total = end.value("amdg.concat", [part.product.result for part in slices], dot.op.result.type)
    last = end.ops[-1] if by_rows else product
    last.results, dot.op.result.owner = dot.op.results, last
    dot.op.replace_with([*(op for part in slices for op in (*part.reads, part.product)), *end.ops])
    return slices


def _read_anew(builder: Builder, operand: Value) -> Value:
    values: dict[Value, Value] = {}
    for op in lds.reading_ops(operand):
        builder.block.append(op.clone(values))
    return values.get(operand, operand)


def _part(builder: Builder, operand: Value, axis: int, number: int, count: int) -> Value:
    """It reads the whole operand, and LLVM drops the reads of the other parts."""
    type = tensor_type(operand.type)
    assert type is not None
    shape, offsets = list(type.shape), [0, 0]
    shape[axis] //= count
    offsets[axis] = number * shape[axis]
    part, where = str(replace(type, shape=tuple(shape))), f"array<i64: {offsets[0]}, {offsets[1]}>"
    return builder.value("amdg.extract_slice", [_read_anew(builder, operand)], part, static_offsets=where)
