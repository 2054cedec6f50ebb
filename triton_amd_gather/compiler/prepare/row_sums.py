"""Keeps an online softmax's row sum spread over the lanes, and adds it up once, after the loop.

`total = total * decay + sum(p)` becomes `totals = totals * decay + p`. That only reorders the sum, as long as the
decay is finite: an infinite one would turn a lane's zero into NaN.

The last step is stock's own sum of one tile. So where one tile alone has terms, the result has stock's bits, and a
launch whose loop is that short may run a binary with no such loop.
"""

from collections.abc import Collection
from dataclasses import replace

from ..analysis.consumers import only_user
from ..analysis.reductions import combiner, is_decay, number, product_in
from ..analysis.tracing import before_conversions
from ..ir import Builder, Module, Op, Value, shape_of, tensor_type
from ..ir.encodings import sliced
from ..ir.types import TensorType
from ..ir.views import For, returns_early

_MOST_REGISTERS = 16
"""Of a lane, for the partial sums."""


def keep_sums_in_lanes(op: Op, shapes: Collection[tuple[int, ...]], threads: int, module: Module) -> bool:
    """Defer the sums along the rows of tiles of these `shapes`, which would cross waves in every iteration.

    Returns whether there was one.
    """
    if not (loop := For.of(op)):
        return False
    users, found = op.users(), False
    for initial, carried, following in list(zip(loop.initial, loop.carried, loop.yielded, strict=True)):
        user, decay = only_user(carried, users), None
        if user and user.name == "arith.mulf":
            # Stock does not round this product before it adds the first tile. From 0 or 1 it is exact.
            decay = _other_operand(user, carried)
            user = only_user(user.result, users) if is_decay(decay) and number(initial) in (0, 1) else None
        if not user or user.name != "arith.addf" or user.result is not before_conversions(following):
            continue
        sums = (x.op for x in map(before_conversions, user.operands) if x.op and _is_row_sum(x.op))
        if (total := next(sums, None)) and only_user(user.result, users) is op.body.ops[-1]:
            rows, columns = shape = shape_of(total.operands[0].type)
            if shape in shapes and rows * columns <= _MOST_REGISTERS * threads:
                _defer(loop, carried, decay, total, module)
                found = True
    return found


def _other_operand(op: Op, value: Value) -> Value:
    return op.operands[before_conversions(op.operands[0]) is value]


def _is_row_sum(op: Op) -> bool:
    is_by_rows = op.name == "tt.reduce" and len(shape_of(op.operands[0].type)) == 2 and op.integer("axis") == 1
    # Stock would add products to each other unrounded.
    return is_by_rows and combiner(op) == "arith.addf" and not product_in(op.operands[0])


def _defer(loop: For, carried: Value, decay: Value | None, total: Op, module: Module) -> None:
    """The old sum keeps only what is left of its initial value."""
    terms, place, end = total.operands[0], loop.carried.index(carried), loop.op.body.ops[-1]
    type = tensor_type(terms.type)
    assert type is not None
    before, inside, after = (Builder(total.loc) for _ in range(3))

    partial, rest = loop.carry(before.constant(0, terms.type)), carried
    is_empty = number(loop.initial[place]) == 0
    if decay:
        partial = inside.value("arith.mulf", [partial, _spread(inside, decay, type)], terms.type)
    if decay and not is_empty:
        rest = inside.value("arith.mulf", [carried, inside.value("ttg.convert_layout", [decay], rest.type)], rest.type)
    end.operands[place] = rest
    end.operands.append(inside.value("arith.addf", [partial, terms], terms.type))
    end.replace_with([*inside.ops, end])

    branch = None if returns_early(module) else after.if_runs(loop, [carried.type])
    adding = after.region(branch) if branch else after
    whole = adding.block.append(total.clone({terms: loop.op.results[-1]})).result
    result = adding.value("ttg.convert_layout", [whole], carried.type)
    if not is_empty:
        result = adding.value("arith.addf", [loop.op.results[place], result], carried.type)
    if branch:  # A workgroup with an empty loop, which did not return early, has nothing to add up.
        adding.op("scf.yield", [result])
        after.region(branch).op("scf.yield", [loop.initial[place]])
        result = branch.result
    assert loop.op.block.parent is not None
    loop.op.block.parent.replace_uses({loop.op.results[place]: result})
    loop.op.replace_with([*before.ops, loop.op, *after.ops])


def _spread(builder: Builder, vector: Value, type: TensorType) -> Value:
    """`vector`, with each element repeated along its row."""
    line = TensorType(type.shape[:1], type.element, sliced(type.encoding, 1))
    vector = builder.value("ttg.convert_layout", [vector], str(line))
    vector = builder.value("tt.expand_dims", [vector], str(replace(type, shape=(type.shape[0], 1))), axis="1 : i32")
    return builder.value("tt.broadcast", [vector], str(type))
