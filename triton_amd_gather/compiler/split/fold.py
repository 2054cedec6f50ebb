"""The code that takes the place of a loop in a merge kernel."""

import math
from collections.abc import Mapping

from ..analysis.partials import Reduction
from ..ir import Value, bit_width, element_type, shape_of
from ..ir.types import byte_size
from ..ir.views import Constant
from ..planning.layout import log2
from .code import MINUS_INFINITY, NAN, ONE, Code, of_shape
from .plan import size_of

_LANE_BYTES, _MOST_AT_ONCE = 576, 32
"""A merge loads this much for each lane before it waits, and at most so many parts."""
_SHAPING = ("tt.splat", "tt.unsplat", "tt.broadcast", "tt.expand_dims", "tt.reshape", "tt.trans")


def no_maximum(reduction: Reduction, place: int) -> int:
    """The bits of a maximum over no iterations. In a loop that may skip some, that differs from one over masks."""
    return MINUS_INFINITY if reduction.maxima[place].block is reduction.loop.op.body else NAN


class Fold:
    """Merges the parts of one loop. With a `row`, it merges only that row, and lets it stand for all."""

    def __init__(self, reduction: Reduction, row: Value | None, threads: int) -> None:
        self.reduction, self.loop, self.row = reduction, reduction.loop, row
        self.first_axis = 1 if row else 0
        self.types: dict[int, str] = {}
        """The type in which each result is merged. A maximum has only the dimensions along which it varies."""
        for place in reduction.updates:
            type = self.loop.carried[place].type
            shape = [size for size in shape_of(type)[self.first_axis :] if size > 1 or place in reduction.sums]
            self.types[place] = of_shape(shape, type)
        size = sum(map(byte_size, self.types.values()))
        self.height = min(1 << log2(max(_LANE_BYTES * threads // size, 1)), _MOST_AT_ONCE)

    def of_parts(self, code: Code, first: Value, stride: int, count: Value) -> dict[int, Value]:
        """A loop over the `count` parts that had work, which takes a stack of them at a time."""
        places, types = list(self.types), list(self.types.values())
        bounds = code.constant(0, "i32"), count, code.constant(self.height, "i32")
        loop = code.op("scf.for", [*bounds, *(self.initial(code, place) for place in places)], types)
        body = Code(code.loc, code.region(loop, "i32", *types).block)
        counter, *carried = body.block.args
        at, left, stacks = body.advance(first, stride, counter), body.arith("subi", count, counter), {}
        for place in places:
            stacks[place] = self.load(body, place, at, stride, left)
            at = body.advance(at, size_of(self.loop.carried[place]))
        following = self.take_in(body, dict(zip(places, carried, strict=True)), stacks)
        body.op("scf.yield", [following[place] for place in places])
        return {place: self.restored(code, place, result) for place, result in zip(places, loop.results, strict=True)}

    def nothing(self, code: Code, place: int, type: str) -> Value:
        return code.constant(no_maximum(self.reduction, place) if place in self.reduction.maxima else 0, type)

    def combiner(self, place: int) -> str:
        if place in self.reduction.maxima:
            return self.reduction.maxima[place].name
        return "arith.addi" if element_type(self.types[place]).startswith("i") else "arith.addf"

    def initial(self, code: Code, place: int) -> Value:
        value, type = self.loop.initial[place], self.types[place]
        if constant := Constant.of(value.op):
            return code.filled(constant, type)
        if self.row:
            own = code.select(code.is_at(self.row, value.type, 0), value, self.nothing(code, place, value.type))
            value = code.fold(self.combiner(place), own, 0)
        return code.reshape(value, type)

    def restored(self, code: Code, place: int, result: Value) -> Value:
        """A merged result, in the shape that the loop's own has."""
        type = self.loop.carried[place].type
        shape = shape_of(type)
        result = code.reshape(result, of_shape(shape[self.first_axis :], type))
        return code.widen(result, range(self.first_axis), shape)

    def load(self, code: Code, place: int, at: Value, stride: int, left: Value) -> Value:
        """A stack of one result from each part. Past the last part it holds what changes nothing."""
        type, inner = self.types[place], shape_of(self.types[place])
        nothing = self.nothing(code, place, of_shape((self.height, *inner), type))
        start = code.arith("muli", self.row, code.constant(math.prod(inner), "i32")) if self.row else None
        pointers = code.pointers(at, nothing.type, start, first_stride=stride * 8 // bit_width(type))
        is_there = code.is_below(code.index((self.height, *inner), 0), code.spread(left, nothing.type))
        return code.load(pointers, is_there, nothing)

    def take_in(self, code: Code, state: Mapping[int, Value], stacks: Mapping[int, Value]) -> dict[int, Value]:
        """Take in some parts as the loop takes in a tile. The source's own ops give the new maximum and the decays."""
        following, of_state, of_stack = {}, dict[Value, Value](), dict[Value, Value]()
        has_run = {}
        for place, raising in self.reduction.maxima.items():
            highest = code.fold(raising.name, stacks[place], 0)
            raised = code.value(raising.name, [state[place], highest], highest.type)
            if no_maximum(self.reduction, place) == NAN:
                has_run[place] = code.is_a_number(highest)
            of_state |= {self.loop.carried[place]: state[place], raising.result: raised}
            of_stack[self.loop.carried[place]] = stacks[place]
            of_stack[raising.result] = code.widen(raised, [0], shape_of(stacks[place].type))
            following[place] = self.repeat(code, self.reduction.updates[place], of_state, raised.type)
            if place in has_run:
                following[place] = code.select(has_run[place], following[place], state[place])
        for place, decay in self.reduction.sums.items():
            total, terms, add = state[place], stacks[place], self.combiner(place)
            if decay:
                varying = [axis - self.first_axis for axis in decay.axes if axis >= self.first_axis]
                others = [axis for axis in range(len(shape_of(total.type))) if axis not in varying]
                factor = self.repeat(code, decay.value, of_state, state[decay.maximum].type)
                factors = self.repeat(code, decay.value, of_stack, stacks[decay.maximum].type)
                has_weight = code.exceeds_minus_infinity(stacks[decay.maximum])
                factors = code.select(has_weight, factors, code.constant(0, factors.type))
                if decay.maximum in has_run:
                    factor = code.select(has_run[decay.maximum], factor, code.constant(ONE, factor.type))
                total = code.arith("mulf", total, code.widen(factor, others, shape_of(total.type)))
                terms = code.arith("mulf", terms, code.widen(factors, [n + 1 for n in others], shape_of(terms.type)))
            following[place] = code.value(add, [total, code.fold(add, terms, 0)], total.type)
        return following

    def repeat(self, code: Code, value: Value, values: dict[Value, Value], like: str) -> Value:
        """Compute a function of a maximum once more, from these `values` and element by element in that shape."""
        op, type = value.op, of_shape(shape_of(like), value.type)
        if value in values:
            return values[value]
        if constant := Constant.of(op):
            return code.filled(constant, type)
        if not self.loop.op.defines(value) and not shape_of(value.type):
            return code.spread(value, like)
        assert op is not None, "the proof has shown that it depends only on a maximum and on scalars"
        operands = {x: self.repeat(code, x, values, like) for x in op.operands}
        if op.name in _SHAPING:
            return operands[op.operands[0]]
        values[value] = code.block.append(op.clone(operands)).result
        values[value].type = type
        return values[value]
