"""Ways to keep LLVM from fusing a product into a sum."""

from .builder import Builder
from .core import Value
from .syntax import quote
from .types import element_type, shape_of


def fenced(builder: Builder, value: Value, differs_by_lane: bool) -> Value:
    """LLVM's own fence costs no register, but is miscompiled on a value that all lanes share."""
    if differs_by_lane:
        return external(builder, f"llvm.arithmetic.fence.{element_type(value.type)}", value)
    return hidden(builder, value, "v")


def external(builder: Builder, function: str, value: Value) -> Value:
    """One of LLVM's functions of each element."""
    names = {"libname": '""', "libpath": '""', "symbol": quote(function)}
    return builder.value("tt.extern_elementwise", [value], value.type, **names, pure="true")


def unfused(builder: Builder, value: Value, before: Builder) -> Value:
    """A float32 product gets a zero added that LLVM cannot see, at no cost. `before` builds ahead of the loop."""
    if not (product := value.op) or product.name != "arith.mulf" or element_type(value.type) != "f32":
        return fenced(builder, value, differs_by_lane=False)
    type, zero = value.type, hidden(before, before.constant(1 << 31, "f32"), "s")
    zeros = before.value("tt.splat", [zero], type) if shape_of(type) else zero
    return builder.value("math.fma", [*product.operands, zeros], type)


def hidden(builder: Builder, value: Value, registers: str) -> Value:
    """`value` in a vector or a scalar register, which LLVM cannot look into."""
    empty = {"asm_string": '""', "constraints": f'"={registers},0"', "packed_element": "1 : i32"}
    return builder.value("tt.elementwise_inline_asm", [value], value.type, **empty, pure="true")
