"""Creates ops."""

from __future__ import annotations

from collections.abc import Sequence

from .core import Block, Op, Value
from .syntax import quote
from .types import bit_width, element_type, shape_of, tensor_type, with_element
from .views import Constant, For


class Builder:
    """Appends ops with one location to a block. A builder's own block is detached: splice its `ops` where they go."""

    def __init__(self, loc: str, block: Block | None = None) -> None:
        self.loc = loc
        self.block = block or Block()

    @property
    def ops(self) -> list[Op]:
        return self.block.ops

    def op(self, name: str, operands: Sequence[Value] = (), types: Sequence[str] = (), **properties: str) -> Op:
        op = Op(name, list(operands), properties, loc=self.loc)
        for type in types:
            op.add_result(type)
        return self.block.append(op)

    def value(self, name: str, operands: Sequence[Value], type: str, **properties: str) -> Value:
        return self.op(name, operands, [type], **properties).result

    def arith(self, name: str, x: Value, y: Value) -> Value:
        """An op of the `arith` dialect whose result has the type of its operands."""
        return self.value(f"arith.{name}", [x, y], x.type)

    def constant(self, number: int, type: str) -> Value:
        """An integer, or a tensor filled with it. For a float type, `number` is the bit pattern."""
        element = element_type(type)
        if element == "i1":
            literal = "true" if number else "false"
        else:
            literal = str(number) if element.startswith("i") else hex(number % (1 << bit_width(element)))
        if tensor_type(type):
            literal = f"dense<{literal}>"
        return self.value("arith.constant", [], type, value=literal if type == "i1" else f"{literal} : {type}")

    def ceiling(self, x: Value, y: Value) -> Value:
        """`x / y` rounded up. Neither may be negative, so their sum fits without a sign."""
        return self.arith("divui", self.arith("addi", x, self.arith("subi", y, self.constant(1, y.type))), y)

    def trips(self, start: Value, end: Value, step: Value) -> Value:
        """The number of iterations of a loop with these signed bounds."""
        return self.ceiling(self.arith("subi", self.arith("maxsi", end, start), start), step)

    def if_runs(self, loop: For, types: Sequence[str]) -> Op:
        """A branch on whether the loop has any iteration. The caller gives it its arms."""
        less = "6 : i64" if loop.is_unsigned else "2 : i64"
        return self.op("scf.if", [self.value("arith.cmpi", loop.bounds[:2], "i1", predicate=less)], types)

    def resize(self, x: Value, element: str) -> Value:
        """A signed integer, or a tensor of them, at another width."""
        if bit_width(x.type) == bit_width(element):
            return x
        name = "arith.extsi" if bit_width(x.type) < bit_width(element) else "arith.trunci"
        return self.value(name, [x], with_element(x.type, element))

    def filled(self, constant: Constant, type: str) -> Value:
        """The same number in every element of another shape."""
        literal = f"dense<{constant.literal}>" if shape_of(type) else constant.literal
        return self.value("arith.constant", [], type, value=f"{literal} : {type}")

    def intrinsic(self, name: str, args: Sequence[Value], *result: str) -> Op:
        sizes = {"op_bundle_sizes": "array<i32>", "operandSegmentSizes": f"array<i32: {len(args)}, 0>"}
        return self.op("llvm.call_intrinsic", args, result, intrin=quote(name), **sizes)

    def replace(self, op: Op, value: Value) -> None:
        """Put these ops in place of `op`. `value` takes over its result, so that no user has to change."""
        assert value.op is not None
        value.op.results, op.result.owner = op.results, value.op
        op.replace_with(self.ops)

    def region(self, op: Op, *argument_types: str) -> Builder:
        """Give `op` one more region, and return a builder for it."""
        block = Block()
        for type in argument_types:
            block.add_argument(type, self.loc)
        op.add_region(block)
        return Builder(self.loc, block)
