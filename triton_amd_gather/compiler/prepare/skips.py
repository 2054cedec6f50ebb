"""Lists the iterations that a loop does not skip, ahead of that loop.

Where a reduction of a mask decides whether a tile is loaded at all, no copy can start before that is known. So the
iterations are taken in chunks. One loop only evaluates the conditions of a chunk, and packs the numbers of those that
hold into a word. A second one does the work of just these, and has no branch.
"""

from collections.abc import Collection

from ..analysis.consumers import computation
from ..analysis.effects import is_seen, orders_loads
from ..ir import Block, Builder, Op, Value, element_type
from ..ir.views import For

_BITS = 4
_CHUNK = 1 << _BITS
"""The numbers of a whole chunk fill 64 bits."""
_EXACT = ("tt.load", "tt.splat", "tt.broadcast", "tt.expand_dims", "arith.constant")
"""These give the same floats in any layout, and so the same conditions."""


def list_iterations(op: Op, gathers: Collection[Op]) -> None:
    """Edit TTIR, if all that the loop does is in one arm of such a branch, and that arm has one of the `gathers`."""
    loop = For.of(op)
    if not loop or loop.is_unsigned or orders_loads(op) or any(map(is_seen, op.nested())):
        return
    for branch in (x for x in op.body.ops if x.name == "scf.if" and x.results):
        for arm, other in (0, 1), (1, 0):
            works, skips = branch.regions[arm][0], branch.regions[other][0]
            if _changes_nothing(skips, loop) and any(branch in x.ancestors() for x in gathers):
                test = _computation(branch.operands[0], loop)
                if any(x.name == "tt.reduce" for x in test) and not any(x in gathers for x in test):
                    return _rewrite(loop, works, test, when=arm == 0)


def _changes_nothing(arm: Block, loop: For) -> bool:
    """Whether the loop carries the same values on after an iteration that takes this arm."""
    assert arm.parent
    results = dict(zip(arm.parent.results, arm.ops[-1].operands, strict=True))
    return [results.get(x, x) for x in loop.op.body.ops[-1].operands] == list(loop.carried)


def _computation(condition: Value, loop: For) -> list[Op]:
    """The ops of the body that give `condition`. There are none unless they need only the counter, and are exact."""
    found = computation([condition], loop.op.body.ops)
    is_exact = all(op.name in _EXACT or all(element_type(x.type)[0] in "i!" for x in op.results) for op in found)
    has_branch = any(op.regions and op.name != "tt.reduce" for op in found)
    needed = {condition, *(x for op in found for inner in (op, *op.nested()) for x in inner.operands)}
    return found if is_exact and not has_branch and needed.isdisjoint(loop.carried) else []


def _rewrite(loop: For, works: Block, test: list[Op], when: bool) -> None:
    op, branch, type = loop.op, works.parent, loop.counter.type
    assert branch
    (start, end, step), before = loop.bounds, Builder(op.loc)
    zero, one, size = (before.constant(number, type) for number in (0, 1, _CHUNK))
    trips = before.trips(start, end, step)
    outer = before.op("scf.for", [zero, trips, size, *loop.initial])
    chunk = before.region(outer, type, *(x.type for x in loop.carried))
    first, *carried = chunk.block.args

    def counter(code: Builder, number: Value) -> Value:
        return code.arith("addi", start, code.arith("muli", code.arith("addi", first, number), step))

    def place(code: Builder, count: Value) -> Value:
        """A prefetch looks past the list's end, where a longer shift would be undefined."""
        bit = code.arith("muli", code.resize(count, "i64"), code.constant(_BITS, "i64"))
        return code.arith("andi", bit, code.constant(63, "i64"))

    length = chunk.arith("minsi", chunk.arith("subi", trips, first), size)
    scout = chunk.op("scf.for", [zero, length, one, chunk.constant(0, "i64"), zero], ["i64", type])
    code = chunk.region(scout, type, "i64", type)
    number, word, count = code.block.args
    copies = {loop.counter: counter(code, number)}
    for x in test:
        code.block.append(x.clone(copies))
    longer = code.arith("ori", word, code.arith("shli", code.resize(number, "i64"), place(code, count)))
    pairs = ((longer, word), (code.arith("addi", count, one), count))
    choices = ([copies[branch.operands[0]], *(pair if when else pair[::-1])] for pair in pairs)
    code.op("scf.yield", [code.value("arith.select", choice, choice[1].type) for choice in choices])

    code = Builder(op.loc)
    listed = code.arith("shrui", scout.results[0], place(code, loop.counter))
    listed = code.resize(code.arith("andi", listed, code.constant(_CHUNK - 1, "i64")), type)
    op.replace_uses({loop.counter: counter(code, listed)})
    op.replace_uses(dict(zip(branch.results, works.ops[-1].operands, strict=True)))
    branch.replace_with(works.ops[:-1])
    op.body.ops[0].replace_with([*code.ops, op.body.ops[0]])

    outer.results, op.results = op.results, []
    for result in outer.results:
        result.owner = outer
        op.add_result(result.type)
    op.operands = [zero, scout.results[1], one, *carried]
    op.replace_with(before.ops)
    chunk.block.append(op)
    chunk.op("scf.yield", op.results)
