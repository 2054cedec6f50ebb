"""The simplifier and the facts that it derives, against plain wrapping arithmetic."""

import itertools
import operator

from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

from triton_amd_gather.compiler.symbolic import algebra as a
from triton_amd_gather.compiler.symbolic.bounds import window
from triton_amd_gather.compiler.symbolic.expr import ITERATIONS, ROWS, STEPS, KnownBits, node
from triton_amd_gather.compiler.symbolic.linear import narrow, split

seeded = settings(max_examples=400, derandomize=True, deadline=None, database=None)

ROW, GROUP = a.row_variable(8), a.variable("group", STEPS, 56, zeros=3)
START = a.variable("start", ITERATIONS, 2**31 - 64, zeros=6)
ANY = node("var", "i32", data=("any", STEPS, KnownBits(-(2**31), 2**31 - 1)))
EDGES = [0, 1, 2, 3, 4, 7, 8, 15, 16, 24, 48, 64, -1, -16, 2**20, 2**31 - 1, 2**31 - 8, -(2**31)]
POINTS = st.fixed_dictionaries(
    {
        ROW: st.integers(0, 7),
        GROUP: st.sampled_from(range(0, 64, 8)),
        START: st.sampled_from([0, 64, 192, 2**30, 2**31 - 64]),
        ANY: st.sampled_from(EDGES) | st.integers(-(2**31), 2**31 - 1),
    }
)


def signed(x, bits):
    return x & 1 if bits == 1 else (x + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def apply(op, x, y, bits):
    if op.endswith("ui"):
        x, y = x % (1 << bits), y % (1 << bits)
    if op[:3] in ("div", "rem"):
        if y == 0 or (x, y) == (-1 << bits - 1, -1):
            reject()
        quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
        return signed(quotient if op[:3] == "div" else x - quotient * y, bits)
    if op[:2] == "sh":
        assume(0 <= y < bits)
    plain = dict(add=operator.add, sub=operator.sub, mul=operator.mul, shl=operator.lshift, shr=operator.rshift)
    plain |= {"and": operator.and_, "ori": operator.or_, "xor": operator.xor, "min": min, "max": max}
    return signed(plain[op[:3]](x, y), bits)


def holds(predicate, x, y, bits):
    if predicate[0] == "u":
        x, y = x % (1 << bits), y % (1 << bits)
    return int(getattr(operator, predicate[-2:])(x, y))


def evaluate(x, point):
    args = [evaluate(arg, point) for arg in x.args]
    match x.op:
        case "const":
            return x.data
        case "var":
            return point[x]
        case "cmpi":
            return holds(x.data, *args, x.args[0].bits)
        case "select":
            return args[1] if args[0] else args[2]
        case "extsi" | "trunci":
            return signed(args[0], x.bits)
        case "extui":
            return args[0] % (1 << x.args[0].bits)
    return apply(x.op, *args, x.bits)


OPS = st.sampled_from([*sorted(a.BINARY), *["addi"] * 6, "muli", "divsi", "remsi"])
LEAVES = st.sampled_from([ROW, GROUP, START, ANY]) | st.sampled_from(EDGES).map(a.const)
POSITION = ("addi", ("addi", START, GROUP), ROW)
SIGNED_POSITION = ("addi", ("addi", ("muli", ANY, a.const(16)), ROW), a.const(1))
TREES = st.recursive(
    LEAVES | st.sampled_from([POSITION, SIGNED_POSITION]), lambda inner: st.tuples(OPS, inner, inner), max_leaves=6
)


def build(tree, point):
    """The simplified expression, and the value of the tree as it is written."""
    if not isinstance(tree, tuple):
        return tree, evaluate(tree, point)
    (x, left), (y, right) = build(tree[1], point), build(tree[2], point)
    return a.binary(tree[0], x, y), apply(tree[0], left, right, 32)


@seeded
@given(TREES, POINTS)
def test_simplifying_keeps_the_value_and_the_facts_hold(tree, point):
    x, value = build(tree, point)
    assert evaluate(x, point) == value
    assert x.low <= value <= x.high
    assert value % (1 << x.zeros) == 0


@seeded
@given(TREES, TREES, POINTS, st.sampled_from(a.PREDICATES))
def test_comparisons_fold_only_to_the_truth(left, right, point, predicate):
    (x, first), (y, second) = build(left, point), build(right, point)
    assert evaluate(a.compare(predicate, x, y), point) == holds(predicate, first, second, 32)


@seeded
@given(TREES, POINTS)
def test_a_byte_offset_splits_and_narrows_exactly(tree, point):
    x, value = build(tree, point)
    offset = a.mul(a.resize(x, "i64"), 2)
    fixed, moving = split(offset, ROWS)
    assert not fixed.deps & ROWS
    assert evaluate(fixed, point) + evaluate(moving, point) == 2 * value
    assert evaluate(narrow(offset), point) == signed(2 * value, 32)


def test_a_window_keeps_what_its_comparison_does():
    run, found = a.add(START, ROW), 0
    for predicate, swapped in itertools.product(a.PREDICATES[2:], (False, True)):
        mask = a.compare(predicate, *((ANY, run) if swapped else (run, ANY)))
        kept = window(mask, ROW)
        for start, bound in itertools.product((0, 64, 2**31 - 64), (*EDGES, 67, 71, 72, 2**31 - 60)):
            point = {START: start, ANY: bound}
            wanted = [row for row in range(8) if evaluate(mask, point | {ROW: row})]
            assert list(range(evaluate(kept.start, point), evaluate(kept.end, point))) == wanted
            found += 0 < len(wanted) < 8
    assert found


def test_the_slots_of_a_page_share_its_number():
    position = a.add(a.add(START, GROUP), ROW)
    for page in (16, 48):
        assert not a.binary("divsi", position, page).deps & ROWS
        assert split(a.binary("remsi", position, page), ROWS)[1] is ROW
    assert a.binary("divsi", a.add(a.mul(ANY, 16), ROW), 16).deps & ROWS, "a negative position rounds the other way"


def test_the_slots_of_a_page_that_may_be_negative_share_two_quotients():
    start = a.mul(ANY, 64)
    assert len({a.binary("divsi", a.add(start, slot), 64) for slot in range(64)}) == 2
    for op, page, slot, size in itertools.product(
        ("divsi", "remsi"), (-3, -1, 0, 2), range(64), (16, 64, 128, -64, 24)
    ):
        x = a.binary(op, a.add(start, slot), size)
        quotient = int((position := page * 64 + slot) / size)
        assert evaluate(x, {ANY: page}) == (quotient if op == "divsi" else position - quotient * size)
