"""Turns one element of a tensor into a scalar expression of its coordinates and the loop iteration."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from ..ir import Block, Op, Value, bit_width, element_type, pointee, shape_of
from ..ir.views import Access, Constant, For, Load, hints
from ..symbolic import algebra as a
from ..symbolic.expr import (
    COORDINATES,
    ITERATIONS,
    MEMORY,
    Expr,
    Hint,
    KnownBits,
    Leaf,
    node,
    trailing_zeros,
    type_range,
    walk,
)
from ..symbolic.linear import difference
from ..symbolic.vectors import step_in_group
from .effects import Effects, is_volatile, may_write
from .scalars import element_bytes, leaf, sources
from .storages import argument_pairs

Coordinates = tuple[Expr, ...]
REREADS = ("tt.gather", "tt.reshape")
"""Ops that pick elements of a loaded tile, and so can be a load themselves."""
_HINTS = ("divisibility", "contiguity", "constancy")
_TRANSPARENT = ("ttg.convert_layout", "tt.bitcast", "tt.int_to_ptr")
_LONGEST_CHAIN = 4
"""Of dependent index loads. Each is fetched an iteration before the next, so the code grows with the square of this."""
_MOST_STEPS = 10_000
"""The most elements that are traced for one value. Tensors that are rearranged and combined again and again have
exponentially many behind each of theirs."""


class UntraceableError(Exception):
    """A value cannot be computed at the tracer's anchor. The message says which kind of value."""


@dataclass(frozen=True)
class Read:
    """Where one element of a load, store or atomic is, and whether it is accessed."""

    op: Op
    address: Expr
    mask: Expr


def scalar_type(type: str) -> str:
    return "i64" if pointee(type) else element_type(type)


class Tracer:
    """Traces values as they can be computed just before `anchor`.

    If `anchor` is a loop, values inside it become functions of `iteration`, so that any iteration's can be computed
    ahead of time. Otherwise the anchor's own operands are at hand, and what cannot be recomputed is read from them.
    """

    def __init__(self, anchor: Op, effects: Effects, trusts_hints: bool = False) -> None:
        self.anchor, self.effects, self.trusts_hints = anchor, effects, trusts_hints
        self.around = set(anchor.ancestors())
        self.visible = {block for op in (anchor, *self.around) for block in _region_of(op)}
        self.memo: dict[tuple[Value, Coordinates], Expr] = {}
        self.unfinished: set[Value] = set()
        self.closed_forms: dict[tuple[Value, Coordinates, frozenset[Block]], Expr] = {}
        """Of the values that loops carry. Unlike `memo`, this outlives the tracing of another value's update."""
        self.depth = self.steps = 0
        self.writes = [op for op in anchor.nested() if may_write(op)] if For.of(anchor) else []
        self.disjoint: set[tuple[int, int]] = set()
        """The launch's arguments whose storages must not overlap, for what was traced to be computed ahead."""
        if loop := For.of(anchor):
            type = loop.counter.type
            self.iteration = a.variable("iteration", ITERATIONS, type_range(type)[1] - 1, type)
            self.live = a.variable("live", ITERATIONS, 1, "i1")
            """Whether the loop runs as far as `iteration`."""
            start, end, step = (self.element(bound) for bound in loop.bounds)
            whole = a.binary("divui", a.sub(a.sub(end, start), 1), step if step.low > 0 else _nonzero(step))
            self.trips = a.select(a.compare("slt", start, end), a.add(whole, 1), 0)

    @cached_property
    def trusting(self) -> Tracer:
        """A tracer that believes `tl.multiple_of` and its kin. Its expressions choose vector widths, and never run.

        Stock uses hints for no more than that, so kernels with loose ones work there, and have to work here.
        """
        has_hints = any(f"tt.{name}" in op.attributes for op in self.effects.position for name in _HINTS)
        return Tracer(self.anchor, self.effects, trusts_hints=True) if has_hints else self

    def element(self, value: Value, at: Coordinates = ()) -> Expr:
        at = tuple(a.const(0) if size == 1 else x for size, x in zip(shape_of(value.type), at, strict=True))
        if (value, at) not in self.memo:
            try:
                self.memo[value, at] = self._hinted(value, at, self._counted(value, at))
            except UntraceableError:
                if value.block not in self.visible or not scalar_type(value.type).startswith("i"):
                    raise
                if sum(size > 1 for size in shape_of(value.type)) > 1:
                    raise
                self.memo[value, at] = self._hinted(value, at, self._as_it_is(value, at))
        return self.memo[value, at]

    def read(self, op: Op, at: Coordinates) -> Read:
        """What element `at` of a memory op touches. For one of REREADS, that is an element of the load under it."""
        if op.name in REREADS:
            source = loaded_by(op.operands[0])
            assert source is not None
            if op.name == "tt.gather":
                axis, index = op.integer("axis"), a.resize(self.element(op.operands[1], at), "i32", signed=False)
                # An index outside the tile gives any value, but reads no memory outside it.
                index = a.low_bits(index, trailing_zeros(shape_of(source.result.type)[axis]))
                read = self.read(source, (*at[:axis], index, *at[axis + 1 :]))
            else:
                read = self.read(source, _source_coordinates(op, at))
            return Read(source, read.address, a.all_of(read.mask, self._reached(op)))
        access = Access(op)
        condition = self.element(access.mask, at) if access.mask else a.TRUE
        return Read(op, self.element(access.pointer, at), a.all_of(condition, self._reached(op)))

    def overtaken_by(self, load: Op) -> Op | None:
        """A write in the loop that `load` must not run ahead of. If there is none, this notes what that assumes."""
        for write in self.writes:
            if (pairs := argument_pairs(load, write)) is None:
                return write
            self.disjoint |= pairs
        return None

    def _reached(self, op: Op) -> Expr:
        """The conditions of the branches between the anchor and `op`."""
        conditions = []
        for inner, outer in zip((op, *op.ancestors()), op.ancestors(), strict=False):
            if outer is self.anchor or outer in self.around:
                break
            if outer.name != "scf.if":
                raise UntraceableError("a value of an inner loop")
            condition = self.element(outer.operands[0])
            conditions.append(condition if inner.block is outer.body else a.negate(condition))
        return a.all_of(*conditions)

    def _as_it_is(self, value: Value, at: Coordinates) -> Expr:
        if not at:
            return node("value", scalar_type(value.type), data=leaf(value, self.trusts_hints))
        return node("table", scalar_type(value.type), (a.total(at, "i32"),), Leaf(value))

    def _counted(self, value: Value, at: Coordinates) -> Expr:
        self.steps = self.steps + 1 if self.depth else 0
        if self.steps > _MOST_STEPS:
            raise UntraceableError(f"more than {_MOST_STEPS} operations")
        self.depth += 1
        try:
            return self._trace(value, at)
        finally:
            self.depth -= 1

    def _trace(self, value: Value, at: Coordinates) -> Expr:
        type, op = scalar_type(value.type), value.op
        if not type.startswith("i"):
            raise UntraceableError("floating-point arithmetic")
        if op is None:
            return self._argument(value, at)
        name, operands = op.name.removeprefix("arith."), op.operands
        if name in a.BINARY:
            x, y = (self.element(operand, at) for operand in operands)
            # The division may run for an iteration or a branch that the source skips.
            return a.binary(name, x, _nonzero(y) if name[:3] in ("div", "rem") and y.low <= 0 else y)
        match name:
            case "constant" if (number := Constant(op).integer) is not None:
                return a.const(number, type)
            case "cmpi":
                return a.compare(a.PREDICATES[op.integer("predicate")], *(self.element(x, at) for x in operands))
            case "select":
                return a.select(*(self.element(x, at if shape_of(x.type) else ()) for x in operands))
            case "extsi" | "extui" | "trunci":
                return a.resize(self.element(operands[0], at), type, name != "extui")
            case "tt.addptr":
                pointer, offset = (self.element(operand, at) for operand in operands)
                return a.add(pointer, a.mul(a.resize(offset, "i64"), element_bytes(value.type)))
            case "tt.ptr_to_int":
                return _without_provenance(self.element(operands[0], at))
            case "tt.split":
                return self.element(operands[0], (*at, a.const(value.index)))
            case "tt.join":
                first, second = (self.element(operand, at[:-1]) for operand in operands)
                return a.select(a.compare("eq", at[-1], 0), first, second)
            case "tt.make_range":
                return a.add(at[0], op.integer("start"))
            case "tt.load" if at or value.block not in self.visible:
                return self.loaded(op, at)
            case "scf.if" if at or value.block not in self.visible:
                return a.select(self.element(operands[0]), *(self.element(x, at) for x in sources(value)))
        source_at = _source_coordinates(op, at)
        return self.element(operands[0], source_at)

    def loaded(self, op: Op, at: Coordinates = ()) -> Expr:
        """The bits of an element that `op` loads."""
        inside = self.anchor in op.ancestors()
        if is_volatile(op) or (not inside and self.effects.written_between(op, self.anchor)):
            raise UntraceableError("a load that cannot be repeated")
        if inside and self.overtaken_by(op):
            raise UntraceableError("a load that a store in the loop may alias")
        read, type = self.read(op, at), f"i{bit_width(op.result.type)}"
        runs = a.TRUE
        if inside:
            moves = (read.address.deps | read.mask.deps) & ITERATIONS
            runs = self.live if moves else a.compare("sgt", self.trips, 0)
        loaded = a.load(type, a.given(read.address, read.mask), a.all_of(read.mask, runs))
        if _chain_length(loaded) > _LONGEST_CHAIN:
            raise UntraceableError(f"a chain of more than {_LONGEST_CHAIN} dependent loads")
        other = nonzero_other(op)
        return a.select(read.mask, loaded, self.element(other, at) if other else 0)

    def _argument(self, value: Value, at: Coordinates) -> Expr:
        """A loop's induction variable, or a value that it carries."""
        loop = value.block.parent
        if loop is None or loop.name != "scf.for" or (loop is not self.anchor and loop not in self.around):
            raise UntraceableError("a value that a `while` loop or an inner loop carries")
        start, end, step = map(self.element, For(loop).bounds)
        if value.index == 0:
            here = a.add(start, a.mul(self.iteration, step)) if loop is self.anchor else self._as_it_is(value, ())
            facts = KnownBits(start.low, max(end.high - 1 >> here.zeros << here.zeros, start.low))
            # A loop that counts down is written `start - i + end`, whose constants must be free to cancel.
            return node("assume", here.type, (here,), facts) if start.low >= 0 else here
        if value in self.unfinished:
            return node("carried", scalar_type(value.type), at, Leaf(value))
        key = value, at, frozenset(self.visible)
        form = self.closed_forms.get(key) or self._closed_form(value, at, loop)
        return form if _is_recursive(form) else self.closed_forms.setdefault(key, form)

    def _closed_form(self, value: Value, at: Coordinates, loop: Op) -> Expr:
        """A value that `loop` carries, as a function of how often the loop has run."""
        first, following = sources(value)
        initial = self.element(first, at)
        update, itself = self._update(value, following, at)
        increment = difference(update, itself)
        if self._is_fixed(increment, loop):
            count = self.iteration if loop is self.anchor else self._trips_so_far(loop)
            return a.add(initial, a.mul(a.resize(count, initial.type, signed=False), increment))
        if loop is self.anchor and not _is_recursive(update):
            return self._previous(update, initial)
        if loop is self.anchor and not _is_recursive(increment) and not increment.deps & COORDINATES:
            return a.add(initial, node("running", initial.type, (self._previous(increment, 0),)))
        raise UntraceableError("a value that the loop carries, and changes other than by adding one number to it")

    def _previous(self, x: Expr, first: Expr | int) -> Expr:
        """`x` as the iteration before computed it, or `first` if there is none."""
        later = a.compare("sgt", self.iteration, 0)
        before = {self.iteration: a.binary("maxsi", a.sub(self.iteration, 1), 0), self.live: a.all_of(self.live, later)}
        return a.select(later, a.substitute(x, before), first)

    def _update(self, value: Value, following: Value, at: Coordinates) -> tuple[Expr, Expr]:
        """The next value of a carried one, in terms of a placeholder for the present one."""
        memo, visible, self.memo = self.memo, self.visible, dict(self.memo)
        self.unfinished.add(value)
        # What an outer loop yields comes after the anchor, so nothing in that loop is at hand.
        loop = value.block.parent
        assert loop is not None
        self.visible = {block for op in (loop, *loop.ancestors()) for block in _region_of(op)}
        try:
            self.memo.pop((value, at), None)
            return self.element(following, at), self._argument(value, at)
        finally:
            self.unfinished.remove(value)
            self.memo, self.visible = memo, visible

    def _is_fixed(self, increment: Expr, loop: Op) -> bool:
        if increment.deps & ITERATIONS or (loop is not self.anchor and increment.deps & MEMORY):
            return False
        return not any(isinstance(x.data, Leaf) and loop.defines(x.data.value) for x in walk([increment]))

    def _trips_so_far(self, loop: Op) -> Expr:
        start, _, step = map(self.element, For(loop).bounds)
        return a.binary("divui", a.sub(self.element(For(loop).counter), start), step)

    def _hinted(self, value: Value, at: Coordinates, x: Expr) -> Expr:
        """`x` with what `tl.multiple_of` and its kin promise about `value`."""
        if not self.trusts_hints or value.op is None or not value.op.attributes or x.op == "const":
            return x
        divisors, runs, repeats = (hints(value, f"tt.{name}") for name in _HINTS)
        if not at and divisors:
            zeros = trailing_zeros(divisors[0])
            if pointee(value.type):
                return node("hint", x.type, (x, a.const(0)), Hint(zeros, 0))
            return node("assume", x.type, (x,), KnownBits(*type_range(x.type), zeros))
        unit = element_bytes(value.type) if pointee(value.type) else 1
        for axis, along in enumerate(at if divisors or runs or repeats else ()):
            if along.op == "var" and along.deps & COORDINATES:
                divisor, run, repeat = (n[axis % len(n)] if n else 1 for n in (divisors, runs, repeats))
                # Triton's divisibility speaks only of the first element of each contiguous run.
                contiguous = run > 1 or step_in_group(x, along, 2) == unit
                if not contiguous and any(y.op == "table" for y in walk([x], along.deps)):
                    divisor = 1  # Triton may see runs in a value that we only read
                hint = Hint(trailing_zeros(divisor), unit * contiguous, run, repeat)
                x = node("hint", x.type, (x, along), hint)
        return x


def loaded_by(value: Value) -> Op | None:
    """The load that gives `value`, in whatever layout."""
    load = Load.of(before_conversions(value).op)
    return load.op if load else None


def nonzero_other(op: Op) -> Value | None:
    other = load.other if (load := Load.of(op)) else None
    constant = Constant.of(before_conversions(other).op) if other else None
    return None if constant and constant.is_zero else other


def before_conversions(value: Value) -> Value:
    while value.op is not None and value.op.name == "ttg.convert_layout":
        value = value.op.operands[0]
    return value


def _region_of(op: Op) -> list[Block]:
    parent = op.block.parent
    return [block for region in (parent.regions if parent else []) if op.block in region for block in region]


def _without_provenance(address: Expr) -> Expr:
    """An integer may be moved to any other storage, so it does not keep the reach of the pointer that it was."""

    def rule(old: Expr, new: Expr) -> Expr:
        if old.op == "value" and old.data.small:
            return node("value", old.type, data=replace(old.data, small=False))
        return old if old.op == "load" else new

    return a.rewrite([address], rule)[0]


def _is_recursive(x: Expr) -> bool:
    return any(y.op == "carried" for y in walk([x]))


def _chain_length(x: Expr) -> int:
    lengths: dict[Expr, int] = {}
    for y in walk([x], MEMORY):
        lengths[y] = (y.op == "load") + max((lengths.get(arg, 0) for arg in y.args), default=0)
    return lengths.get(x, 0)


def _nonzero(x: Expr) -> Expr:
    # The replacement keeps the divisor's alignment, which decides how wide a vector may be.
    return a.select(a.compare("eq", x, 0), a.const(1 << min(x.zeros, x.bits - 2), x.type), x)


def _source_coordinates(op: Op, at: Coordinates) -> Coordinates:
    """Where element `at` of an op that only moves elements comes from."""
    source = shape_of(op.operands[0].type) if op.operands else ()
    if op.name in _TRANSPARENT or op.name == "tt.broadcast":
        return at
    if op.name == "tt.splat":
        return ()
    if op.name == "tt.expand_dims":
        axis = op.integer("axis")
        return at[:axis] + at[axis + 1 :]
    if op.name == "tt.trans":
        order = op.integers("order")
        return tuple(at[order.index(axis)] for axis in range(len(at)))
    if op.name == "tt.reshape" and op.get("allow_reorder") is None:
        shape = shape_of(op.result.type)
        flat = a.total((a.mul(x, math.prod(shape[axis + 1 :])) for axis, x in enumerate(at)), "i32")
        strides = (math.prod(source[axis + 1 :]) for axis in range(len(source)))
        return tuple(a.binary("remui", a.binary("divui", flat, s), n) for s, n in zip(strides, source, strict=True))
    raise UntraceableError(f"the result of `{op.name}`")
