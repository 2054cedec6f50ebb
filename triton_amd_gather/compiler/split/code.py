"""Shorthand for the Triton IR that a split adds."""

import math
from collections.abc import Iterable, Sequence

from ..ir import Builder, TensorType, Value, element_type, shape_of
from ..ir.types import with_element

MINUS_INFINITY, NAN, ONE = 0xFF800000, 0x7FC00000, 0x3F800000
"""As the bits of a float32."""
SCRATCH = "!tt.ptr<f32>"
"""Most results are of this type, and Triton has no buffer instructions for a pointer that has been cast."""
_EQUAL, _LESS = "0 : i64", "2 : i64"
_ABOVE, _ORDERED = "2 : i64", "7 : i64"
"""The predicates `ogt` and `ord` of `arith.cmpf`."""


class Code(Builder):
    def grid(self, name: str, axis: int) -> Value:
        return self.value(name, [], "i32", axis=f"{axis} : i32")

    def is_below(self, x: Value, y: Value) -> Value:
        return self.value("arith.cmpi", [x, y], with_element(x.type, "i1"), predicate=_LESS)

    def is_a_number(self, x: Value) -> Value:
        return self.value("arith.cmpf", [x, x], with_element(x.type, "i1"), predicate=_ORDERED)

    def exceeds_minus_infinity(self, x: Value) -> Value:
        lowest = self.constant(MINUS_INFINITY, x.type)
        return self.value("arith.cmpf", [x, lowest], with_element(x.type, "i1"), predicate=_ABOVE)

    def select(self, condition: Value, x: Value, y: Value) -> Value:
        return self.value("arith.select", [condition, x, y], x.type)

    def is_at(self, position: Value, like: str, axis: int | None) -> Value:
        """For each element of that shape, whether it is at this position along `axis`. With no axis, all are at 0."""
        own = self.constant(0, with_element(like, "i32")) if axis is None else self.index(shape_of(like), axis)
        return self.value("arith.cmpi", [own, self.spread(position, like)], with_element(like, "i1"), predicate=_EQUAL)

    def spread(self, scalar: Value, like: str) -> Value:
        """`scalar` in each element of that shape."""
        return self.value("tt.splat", [scalar], with_element(like, scalar.type)) if shape_of(like) else scalar

    def advance(self, pointer: Value, size: int, times: Value | None = None) -> Value:
        """Move a pointer into the scratch on by `size` bytes, once or so many times."""
        words = self.constant(size // 4, "i32")
        return self.value("tt.addptr", [pointer, self.arith("muli", times, words) if times else words], pointer.type)

    def widen(self, x: Value, axes: Iterable[int], shape: Sequence[int]) -> Value:
        """`x` with these further dimensions, along which it repeats to fill `shape`."""
        if not (sizes := list(shape_of(x.type))):
            return self.spread(x, of_shape(shape, x.type))
        for axis in axes:
            sizes.insert(axis, 1)
            x = self.value("tt.expand_dims", [x], of_shape(sizes, x.type), axis=f"{axis} : i32")
        return self.value("tt.broadcast", [x], of_shape(shape, x.type))

    def index(self, shape: Sequence[int], axis: int) -> Value:
        """Each element's position along `axis`."""
        size = shape[axis]
        line = self.value("tt.make_range", [], of_shape([size], "i32"), start="0 : i32", end=f"{size} : i32")
        return self.widen(line, (other for other in range(len(shape)) if other != axis), shape)

    def reshape(self, x: Value, type: str) -> Value:
        """Only dimensions of size 1 may come or go."""
        if x.type == type or not shape_of(x.type):
            return self.spread(x, type) if x.type != type else x
        return self.value("tt.reshape" if shape_of(type) else "tt.unsplat", [x], type)

    def pointers(self, address: Value, type: str, start: Value | None = None, first_stride: int = 0) -> Value:
        """To the elements of a value that lies in row-major order, `start` elements after `address`."""
        shape = shape_of(type)
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        address = self.value("tt.bitcast", [address], f"!tt.ptr<{element_type(type)}>")
        result = self.spread(self.value("tt.addptr", [address, start], address.type) if start else address, type)
        for axis, stride in enumerate([first_stride, *strides[1:]] if first_stride else strides):
            index = self.index(shape, axis)
            offsets = self.arith("muli", index, self.constant(stride, index.type))
            result = self.value("tt.addptr", [result, offsets], result.type)
        return result

    def load(self, pointers: Value, mask: Value, other: Value) -> Value:
        return self.value("tt.load", [pointers, mask, other], other.type, operandSegmentSizes="array<i32: 1, 1, 1>")

    def store(self, pointers: Value, value: Value, condition: Value) -> None:
        self.op("tt.store", [pointers, value, self.spread(condition, value.type)])

    def fold(self, name: str, x: Value, axis: int) -> Value:
        """Reduce one dimension with the op of this name."""
        element, shape = element_type(x.type), [size for n, size in enumerate(shape_of(x.type)) if n != axis]
        op = self.op("tt.reduce", [x], [of_shape(shape, element)], axis=f"{axis} : i32")
        body = self.region(op, element, element)
        body.op("tt.reduce.return", [body.value(name, body.block.args, element)])
        return op.result


def of_shape(shape: Sequence[int], like: str) -> str:
    """The type of this shape with the elements of `like`. With no shape it is a scalar."""
    return str(TensorType(tuple(shape), element_type(like))) if shape else element_type(like)
