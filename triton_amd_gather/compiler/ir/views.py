"""Typed views of the ops that the passes touch. `Load.of(op)` is None for any other op."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from .core import Block, Module, Op, Value
from .syntax import dictionary, parse_dictionary, split_list, unquote
from .types import element_type

V = TypeVar("V", bound="View")


@dataclass(frozen=True)
class View:
    op: Op
    NAMES: ClassVar[tuple[str, ...]]

    @classmethod
    def of(cls: type[V], op: Op | None) -> V | None:
        return cls(op) if op is not None and op.name in cls.NAMES else None

    @classmethod
    def at_top(cls: type[V], loop: Op) -> list[V]:
        """Those in a loop's body that no branch or inner loop holds."""
        return list(filter(None, map(cls.of, loop.body.ops)))

    @classmethod
    def inside(cls: type[V], outer: Op) -> Iterator[V]:
        return (cls(op) for op in outer.nested() if op.name in cls.NAMES)


class Constant(View):
    NAMES = ("arith.constant",)

    @property
    def literal(self) -> str:
        """Without its type. For a tensor with one value in every element, that value."""
        return self.op.properties["value"].partition(" : ")[0].removeprefix("dense<").removesuffix(">")

    @property
    def integer(self) -> int | None:
        if self.literal in ("true", "false"):
            return int(self.literal == "true")
        return int(self.literal) if self.literal.removeprefix("-").isdecimal() else None

    @property
    def float32(self) -> float:
        """NaN if it is of another type, or its elements differ. MLIR writes some floats as their bits."""
        if element_type(self.op.result.type) != "f32" or self.literal.startswith(("[", '"')):
            return math.nan
        is_bits = self.literal.startswith("0x")
        return float(struct.unpack(">f", int(self.literal, 16).to_bytes(4, "big"))[0] if is_bits else self.literal)

    @property
    def is_zero(self) -> bool:
        """Whether every bit is."""
        return self.literal in ("0", "0.000000e+00")


class Access(View):
    """A load, store or atomic through pointers."""

    NAMES: ClassVar[tuple[str, ...]] = ("tt.load", "tt.store", "tt.atomic_rmw")

    @property
    def pointer(self) -> Value:
        return self.op.operands[0]

    @property
    def tile(self) -> Value:
        """What is read or written."""
        return self.op.result if Load.of(self.op) else self.op.operands[1]

    @property
    def mask(self) -> Value | None:
        return next(iter(self.op.operand_groups()[1] if Load.of(self.op) else self.op.operands[2:]), None)


_CACHE_MODIFIERS = ("", "", "ca", "cg", "wb", "cs", "wt", "cv")


class Load(Access):
    NAMES = ("tt.load",)

    @property
    def other(self) -> Value | None:
        return next(iter(self.op.operand_groups()[2]), None)

    def set_mask(self, mask: Value, other: Value | None) -> None:
        self.op.operands[1:] = [mask, *filter(None, [other])]
        self.op.properties["operandSegmentSizes"] = f"array<i32: 1, 1, {int(other is not None)}>"

    @property
    def cache_modifier(self) -> str:
        """Triton 3.8 numbers the modifier, and 3.9 names it inside a cache policy."""
        if self.op.get("cache"):
            return _CACHE_MODIFIERS[self.op.integer("cache")]
        words = (self.op.get("cachePolicy") or "").replace(",", " ").replace(">", " ").split()
        return next((word for word in words if word in _CACHE_MODIFIERS), "")

    @property
    def is_volatile(self) -> bool:
        """`volatile=True` or `.cv`: the load must read memory at its own place in the program."""
        return self.op.get("isVolatile") == "true" or self.cache_modifier == "cv"


class Store(Access):
    NAMES = ("tt.store",)


class Atomic(Access):
    NAMES = ("tt.atomic_rmw",)

    @property
    def is_relaxed(self) -> bool:
        """Whether it orders no other access."""
        return self.op.integer("sem") == 1


_E2M1 = 4
"""Its number in Triton's `ScaleDotElemType`."""


class Dot(View):
    NAMES = ("tt.dot", "tt.dot_scaled")

    @property
    def a(self) -> Value:
        return self.op.operands[0]

    @property
    def b(self) -> Value:
        return self.op.operands[1]

    @property
    def accumulator(self) -> Value:
        return self.op.operands[2]

    @property
    def scales(self) -> tuple[Value | None, Value | None]:
        """Of A and of B."""
        a, b = self.op.operand_groups()[3:] or ([], [])
        return next(iter(a), None), next(iter(b), None)

    def is_packed(self, side: int) -> bool:
        """Whether each byte of A, or of B, holds two 4-bit numbers."""
        return (self.op.get(("a_elem_type", "b_elem_type")[side]) or "").startswith(f"{_E2M1} ")

    @property
    def factors(self) -> list[Value]:
        """A, B and their scales."""
        return [self.a, self.b, *filter(None, self.scales)]


class For(View):
    NAMES = ("scf.for",)

    @property
    def bounds(self) -> list[Value]:
        """Start, end and step."""
        return self.op.operands[:3]

    @property
    def counter(self) -> Value:
        return self.op.body.args[0]

    @property
    def initial(self) -> list[Value]:
        """These, `carried`, `yielded` and the op's results correspond."""
        return self.op.operands[3:]

    @property
    def carried(self) -> list[Value]:
        return self.op.body.args[1:]

    @property
    def yielded(self) -> list[Value]:
        return self.op.body.ops[-1].operands

    @property
    def is_unsigned(self) -> bool:
        return self.op.get("unsignedCmp") is not None

    @property
    def stages(self) -> int | None:
        """The `num_stages` of `tl.range`."""
        return self.op.integer("tt.num_stages") if self.op.get("tt.num_stages") else None

    def carry(self, initial: Value) -> Value:
        """Carry one more value, and return it as the body sees it. The caller yields the next."""
        self.op.operands.append(initial)
        self.op.add_result(initial.type)
        return self.op.body.add_argument(initial.type, self.op.loc)


class Function(View):
    NAMES = ("tt.func",)

    @property
    def name(self) -> str:
        return unquote(self.op.properties["sym_name"])

    @property
    def is_kernel(self) -> bool:
        return self.op.get("sym_visibility") != '"private"'

    @property
    def blocks(self) -> list[Block]:
        return self.op.regions[0]

    def argument_attributes(self) -> list[dict[str, str]]:
        listed = split_list((self.op.get("arg_attrs") or "[]")[1:-1]) or ["{}"] * len(self.op.body.args)
        return [parse_dictionary(text[1:-1]) for text in listed]

    def add_argument(self, type: str, attributes: dict[str, str]) -> Value:
        """Only for a function that returns nothing."""
        self.set_argument_attributes([*self.argument_attributes(), attributes])
        argument = self.op.body.add_argument(type, self.op.loc)
        self.op.properties["function_type"] = f"({', '.join(arg.type for arg in self.op.body.args)}) -> ()"
        return argument

    def set_argument_attributes(self, attributes: list[dict[str, str]]) -> None:
        self.op.properties["arg_attrs"] = f"[{', '.join(map(dictionary, attributes))}]"


def kernel_of(module: Module) -> Function:
    return next(function for function in map(Function, module.functions()) if function.is_kernel)


def returns_early(module: Module) -> bool:
    """Whether the kernel has a `return` before its end."""
    return len(kernel_of(module).blocks) > 1


def intrinsic(op: Op) -> str | None:
    """The name of the LLVM intrinsic that `op` calls."""
    return unquote(op.properties["intrin"]) if op.name == "llvm.call_intrinsic" else None


def hints(value: Value, name: str) -> list[int]:
    """The numbers of a hint such as `tt.divisibility`: one, or one for each dimension. Empty if there is none."""
    if isinstance(value.owner, Op):
        text = value.owner.attributes.get(name, "")
    elif (function := Function.of(value.owner.parent)) and value.owner is function.op.body:
        text = function.argument_attributes()[value.index].get(name, "")
    else:
        return []
    return [int(number) for number in split_list(text.partition(":")[0].removeprefix("dense<").strip("[]> "))]
