"""Keeps an online softmax's row sum spread over the lanes, and adds it up once, after the loop.

`total = total * decay + sum(p)` becomes `totals = totals * decay + p`. That only reorders the sum, as long as the
decay is finite: an infinite one would turn a lane's zero into NaN.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from ..analysis.consumers import is_elementwise, only_user
from ..analysis.tracing import before_conversions
from ..ir import Builder, Op, Value, shape_of, tensor_type
from ..ir.encodings import sliced
from ..ir.types import TensorType
from ..ir.views import For

_MOST_REGISTERS = 16
"""Of a lane, for the partial sums."""


def keep_sums_in_lanes(op: Op, shapes: Collection[tuple[int, ...]], threads: int) -> None:
    """For the sums along the rows of tiles of these `shapes`, which would cross waves in every iteration."""
    if not shapes or not (loop := For.of(op)):
        return
    users = op.users()
    for carried, following in list(zip(loop.carried, loop.yielded, strict=True)):
        user, decay = only_user(carried, users), None
        if user and user.name == "arith.mulf":
            decay = _other_operand(user, carried)
            user = only_user(user.result, users) if _is_decay(decay, op) else None
        if not user or user.name != "arith.addf" or user.result is not before_conversions(following):
            continue
        sums = (x.op for x in map(before_conversions, user.operands) if x.op and _is_row_sum(x.op))
        if (total := next(sums, None)) and only_user(user.result, users) is op.body.ops[-1]:
            rows, columns = shape = shape_of(total.operands[0].type)
            if shape in shapes and rows * columns <= _MOST_REGISTERS * threads:
                _defer(loop, carried, decay, total)


def _other_operand(op: Op, value: Value) -> Value:
    return op.operands[before_conversions(op.operands[0]) is value]


def _is_row_sum(op: Op) -> bool:
    is_by_rows = op.name == "tt.reduce" and len(shape_of(op.operands[0].type)) == 2 and op.integer("axis") == 1
    if not is_by_rows or len(op.results) > 1 or [inner.name for inner in op.body.ops[:-1]] != ["arith.addf"]:
        return False
    add, end = op.body.ops
    return set(add.operands) == set(op.body.args) and end.operands == [add.result]


def _is_decay(value: Value, loop: Op) -> bool:
    """Whether it is the exponential of something less a maximum."""
    return any(
        any(source.name.startswith("arith.max") for source in _sources(difference.operands[1], loop))
        for power in _sources(value, loop)
        if power.name in ("math.exp", "math.exp2")
        for difference in _sources(power.result, loop)
        if difference.name == "arith.subf"
    )


def _sources(value: Value, loop: Op) -> Iterator[Op]:
    """The loop's elementwise ops that `value` is made of."""
    needed = {value.op}
    for op in reversed(loop.body.ops):
        if op in needed and is_elementwise(op):
            needed.update(operand.op for operand in op.operands)
            yield op


def _defer(loop: For, carried: Value, decay: Value | None, total: Op) -> None:
    """The old sum stays behind, unused."""
    terms, place, end = total.operands[0], loop.carried.index(carried), loop.op.body.ops[-1]
    type = tensor_type(terms.type)
    assert type is not None
    before, inside, after = (Builder(total.loc) for _ in range(3))

    integers = replace(type, element="i32")
    numbers = TensorType(type.shape[1:], "i32", sliced(type.encoding, 0))
    columns = before.value("tt.make_range", [], str(numbers), start="0 : i32", end=f"{type.shape[1]} : i32")
    operands = [_spread(before, columns, integers, 0), before.constant(0, str(integers))]
    is_first = before.value("arith.cmpi", operands, str(replace(type, element="i1")), predicate="0 : i64")
    choices = [is_first, _spread(before, loop.initial[place], type, 1), before.constant(0, terms.type)]
    partial = loop.carry(before.value("arith.select", choices, terms.type))

    if decay:
        partial = inside.value("arith.mulf", [partial, _spread(inside, decay, type, 1)], terms.type)
    end.operands.append(inside.value("arith.addf", [partial, terms], terms.type))
    end.replace_with([*inside.ops, end])

    whole = after.block.append(total.clone({terms: loop.op.results[-1]})).result
    result = after.value("ttg.convert_layout", [whole], carried.type)
    assert loop.op.block.parent is not None
    loop.op.block.parent.replace_uses({loop.op.results[place]: result})
    end.operands[place] = carried
    loop.op.replace_with([*before.ops, loop.op, *after.ops])


def _spread(builder: Builder, vector: Value, type: TensorType, axis: int) -> Value:
    """`vector`, repeated along `axis`."""
    line = TensorType(shape_of(vector.type), type.element, sliced(type.encoding, axis))
    tile = replace(type, shape=tuple(1 if n == axis else size for n, size in enumerate(type.shape)))
    vector = builder.value("ttg.convert_layout", [vector], str(line))
    vector = builder.value("tt.expand_dims", [vector], str(tile), axis=f"{axis} : i32")
    return builder.value("tt.broadcast", [vector], str(type))
