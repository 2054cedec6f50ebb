"""Makes one loop of a nest that walks pages, so that a ring runs on from one page into the next."""

from ..analysis.nests import fixed_count, fixed_steps, inner_loop
from ..ir import Builder, Op, Value, pointee
from ..ir.views import For


def flatten(outer: Op) -> None:
    """Iteration i then works out the addresses of page i // n again, and does the inner iteration i % n."""
    loop, inner = For(outer), inner_loop(outer)
    assert inner is not None and outer.block.parent is not None
    (start, end, step), (inner_start, _, inner_step), type = loop.bounds, inner.bounds, loop.counter.type
    before, inside, steps = Builder(outer.loc), Builder(outer.loc), fixed_steps(loop)
    one, parts = before.constant(1, type), before.constant(fixed_count(inner), type)
    pages, done = before.trips(start, end, step), inside.arith("divui", loop.counter, parts)
    values = {
        loop.counter: _stepped(inside, start, step, done),
        inner.counter: _stepped(inside, inner_start, inner_step, inside.arith("remui", loop.counter, parts)),
        **dict(zip(inner.carried, inner.initial, strict=True)),
    }
    end_of_body, last = outer.body.ops[-1], dict(zip(inner.op.results, inner.yielded, strict=True))
    for value, first, result in zip(loop.carried, loop.initial, outer.results, strict=True):
        if value in steps:  # It is worked out anew, and the loop only passes its first value on.
            values[value] = _stepped(inside, first, steps[value], done)
            outer.block.parent.replace_uses({result: _stepped(before, first, steps[value], pages)})
            end_of_body.operands[result.index] = first
        else:
            end_of_body.operands[result.index] = last[end_of_body.operands[result.index]]
    outer.operands[:3] = before.constant(0, type), before.arith("muli", pages, parts), one
    inner.op.replace_with(inner.op.body.ops[:-1])
    outer.replace_uses(values)
    outer.body.ops[0].replace_with([*inside.ops, outer.body.ops[0]])
    outer.replace_with([*before.ops, outer])


def _stepped(builder: Builder, first: Value, step: Value, count: Value) -> Value:
    """`first` after so many steps."""
    type = "i64" if pointee(first.type) else first.type
    offset = builder.arith("muli", builder.resize(count, type), builder.resize(step, type))
    return builder.value("tt.addptr" if pointee(first.type) else "arith.addi", [first, offset], first.type)
