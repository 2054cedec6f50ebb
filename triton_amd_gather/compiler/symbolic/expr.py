"""Scalar integer expressions, interned so that equal expressions are one object.

An expression stands for one element of a tensor, as a function of that element's coordinates. Arithmetic wraps at the
type's width, as in the IR, and pointers are 64-bit byte addresses. Build expressions with `algebra`, which simplifies.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from ..ir import Value, bit_width

# What an expression depends on: bits of `Expr.deps`.
ROWS = 1
COLUMNS = 2
ITERATIONS = 4
THREADS = 8
MEMORY = 16
"""Read from memory, element by element."""
STEPS = 32
"""A variable of generated code that changes as the kernel runs, such as a ring slot."""
WAVES = 64
"""The same in all lanes of a wave, unless it also depends on THREADS."""
COORDINATES = ROWS | COLUMNS


@dataclass(frozen=True)
class KnownBits:
    """A signed range, and a number of low bits that are zero."""

    low: int
    high: int
    zeros: int = 0


@dataclass(frozen=True)
class Leaf:
    """An IR value that generated code reads as it is."""

    value: Value
    zeros: int = 0
    low: int | None = None
    small: bool = False
    """A pointer argument whose whole storage is under 2 GiB."""
    high: int | None = None


@dataclass(frozen=True)
class Hint:
    """`tl.multiple_of`, `tl.max_contiguous` and `tl.max_constancy` along one coordinate."""

    zeros: int
    step: int
    """The distance between neighbours in a contiguous run, or 0 if there are no such runs."""
    contiguous: int = 1
    constant: int = 1


@dataclass(eq=False, frozen=True)
class Expr:
    """`op` is an `arith` op's name without the dialect, or one of:

    const (data: the number); var (name, deps, KnownBits); value (Leaf); table (Leaf; args: position);
    load (args: address, mask): an index, undefined where masked; with an alignment as its data, a part of a tile,
    zero where masked; assume (KnownBits; args: x); hint (Hint; args: x, coordinate);
    hold (args: x; kept from a tile's issue until its use); running (args: x; its sum over the iterations so far);
    lasting (args: a condition that holds for all full tiles);
    call (intrinsic name); vector; pointer (address space); opaque (args: a constant that LLVM must not see).
    """

    op: str
    type: str
    args: tuple[Expr, ...]
    data: Any
    deps: int
    low: int
    high: int
    zeros: int

    @property
    def bits(self) -> int:
        return bit_width(self.type)

    @property
    def constant(self) -> int | None:
        return self.data if self.op == "const" else None

    @property
    def cannot_wrap(self) -> bool:
        """Whether the last operation cannot overflow. One that may is given its type's whole range."""
        low, high = type_range(self.type)
        return self.low > low or self.high < high >> self.zeros << self.zeros

    def __repr__(self) -> str:
        if self.op in ("const", "var"):
            return str(self.data if self.op == "const" else self.data[0])
        return f"{self.op}({', '.join(map(repr, self.args))})"


def type_range(type: str) -> tuple[int, int]:
    """The signed range of an integer type. A boolean counts as 0 or 1."""
    if type == "i1" or not type.startswith("i"):
        return 0, 1
    half = 1 << int(type[1:]) - 1
    return -half, half - 1


def trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else 64


_ACROSS_LANES = ("readlane", "readfirstlane", "ballot")
_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_lock = threading.Lock()  # Triton can compile in several threads.


def node(op: str, type: str, args: tuple[Expr, ...] = (), data: Any = None) -> Expr:
    """The one expression with these parts, unsimplified."""
    key = (op, type, args, data)
    with _lock:
        found = _interned.get(key)
        if found is None:
            deps = data[1] if op == "var" else MEMORY if op in ("load", "table") else 0
            deps |= ITERATIONS | MEMORY if op == "running" else 0
            for arg in args:
                deps |= arg.deps
            if op == "call" and data.endswith(_ACROSS_LANES):
                deps = deps & ~THREADS | WAVES
            least, most = type_range(type)
            low, high = _range(op, args, data) or (least, most)
            if low < least or high > most:
                low, high = least, most
            zeros = min(_zeros(op, args, data), most.bit_length())
            found = _interned[key] = Expr(op, type, args, data, deps, low, high >> zeros << zeros, zeros)
        return found


def _zeros(op: str, args: tuple[Expr, ...], data: Any) -> int:
    match op:
        case "const":
            return trailing_zeros(data)
        case "var":
            return int(data[2].zeros)
        case "value":
            return int(data.zeros)
        case "assume":
            return max(args[0].zeros, int(data.zeros))
        case "hint":
            along_run = args[1].zeros + trailing_zeros(data.step) if data.step else data.zeros
            return max(args[0].zeros, min(int(data.zeros), along_run))
        case "addi" | "subi" | "ori" | "xori" | "remsi" | "remui" | "minsi" | "maxsi" | "minui" | "maxui":
            return min(args[0].zeros, args[1].zeros)
        case "muli":
            return args[0].zeros + args[1].zeros
        case "andi":
            return max(args[0].zeros, args[1].zeros)
        case "running" | "shli" | "extsi" | "extui" | "trunci":
            return args[0].zeros
        case "select":
            return min(args[1].zeros, args[2].zeros)
        case "shrsi" | "shrui" if args[1].op == "const":
            return max(args[0].zeros - args[1].low, 0)
        case "divsi" | "divui" if args[1].op == "const" and args[1].low == 1 << args[1].zeros:
            return max(args[0].zeros - args[1].zeros, 0)
    return 0


def _range(op: str, args: tuple[Expr, ...], data: Any) -> tuple[int, int] | None:
    """The range of the exact result, which may not fit the type."""
    match op, args:
        case "const", _:
            return data, data
        case "var", _:
            return data[2].low, data[2].high
        case "value", _ if data.low is not None:
            return data.low, data.high or type_range(data.value.type)[1]
        case "assume", (x,):
            return max(x.low, data.low), min(x.high, data.high)
        case "hint" | "trunci", (x, *_):
            return x.low, x.high
        case "extsi", (x,):
            return (-1, 0) if x.type == "i1" else (x.low, x.high)
        case "extui", (x,):
            return (x.low, x.high) if x.low >= 0 else (0, (1 << x.bits) - 1)
        case "select", (_, x, y):
            return min(x.low, y.low), max(x.high, y.high)
        case "addi", (x, y):
            return x.low + y.low, x.high + y.high
        case "subi", (x, y):
            return x.low - y.high, x.high - y.low
        case "muli", (x, y):
            corners = [a * b for a in (x.low, x.high) for b in (y.low, y.high)]
            return min(corners), max(corners)
        case "minsi", (x, y):
            return min(x.low, y.low), min(x.high, y.high)
        case "maxsi", (x, y):
            return max(x.low, y.low), max(x.high, y.high)
        case "andi" | "minui", (x, y) if max(x.low, y.low) >= 0:
            return 0, min(z.high for z in (x, y) if z.low >= 0)
        case "ori" | "xori", (x, y) if min(x.low, y.low) >= 0:
            return 0, (1 << max(x.high, y.high).bit_length()) - 1
        case "shrsi", (x, y) if y.low == y.high >= 0:
            return x.low >> y.low, x.high >> y.low
        case "shrui", (x, y) if y.low == y.high >= 0 and x.low >= 0:
            return x.low >> y.low, x.high >> y.low
        case "divsi", (x, y) if y.low > 0:
            return min(x.low // y.low, 0), max(x.high // y.low, 0)
        case "remsi", (x, y) if y.low > 0:
            return (0 if x.low >= 0 else 1 - y.high), y.high - 1
        case "remui", (x, y) if y.low > 0:
            return 0, y.high - 1
    return None


def walk(roots: Iterable[Expr], deps: int = 0) -> Iterator[Expr]:
    """Every expression under `roots` once, operands first. With `deps`, only those that depend on one of them."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen and (not deps or expr.deps & deps):
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((arg, False) for arg in reversed(expr.args))
