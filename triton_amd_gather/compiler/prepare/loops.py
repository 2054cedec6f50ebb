"""Rewrites the loops around gathers and scatters into the one form that is pipelined: a `for` loop of its own."""

from collections.abc import Iterable

from ..ir import Block, Op, Value


def normalize_loops(loops: Iterable[Op]) -> None:
    for loop in loops:
        # Fused with the loop around it, a reduction loop would hold that loop's stores, which no prefetch may pass.
        loop.attributes.pop("tt.flatten", None)
        if loop.name == "scf.while":
            _to_for(loop)


def _to_for(loop: Op) -> None:
    """Turn `while i < n: ...; i += step` into a `for` loop, which also carries `i`, in case that is used after it."""
    before, after = (region[0] for region in loop.regions)
    test, (condition, *passed) = before.ops[0], before.ops[-1].operands
    if len(before.ops) != 2 or condition.op is not test or test.name != "arith.cmpi":
        return
    if test.integer("predicate") not in (_LESS, _GREATER) or sorted(map(id, passed)) != sorted(map(id, before.args)):
        return
    counter, end = test.operands if test.integer("predicate") == _LESS else test.operands[::-1]
    if counter not in passed or loop.defines(end) or counter.type not in ("i32", "i64"):
        return
    inner, finish = after.args[passed.index(counter)], after.ops[-1]
    step = _step(finish.operands[counter.index], inner)
    if step is None or loop.defines(step):
        return

    body = Block()
    values = {inner: body.add_argument(counter.type, inner.loc)}
    for argument in after.args:
        values.setdefault(argument, body.add_argument(argument.type, argument.loc))
    for op in after.ops:
        body.append(op)
    finish.operands = [finish.operands[value.index] for value in passed]
    loop.name, loop.regions = "scf.for", []
    loop.operands = [loop.operands[counter.index], end, step, *(loop.operands[value.index] for value in passed)]
    loop.add_region(body)
    loop.replace_uses(values)


_LESS, _GREATER = 2, 4  # slt and sgt


def _step(following: Value, counter: Value) -> Value | None:
    op = following.op
    if op is None or op.name != "arith.addi" or counter not in op.operands:
        return None
    return op.operands[op.operands[0] is counter]
