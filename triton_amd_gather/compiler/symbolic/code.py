"""The code that a lowering writes: a few statements over scalar expressions, run by every thread.

It says nothing of when it runs. The pipeline binds `SLOT` and the loop's iteration, and emits it once for each place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from ..ir import bit_width
from ..targets import Target
from . import algebra as a
from .expr import STEPS, THREADS, Expr, KnownBits, node

SLOT = a.variable("slot", STEPS, 63)
"""The ring buffer that a tile goes to."""

IS_FULL = a.variable("is full", STEPS, 1, "i1")
"""Whether this is the loop over the full tiles. See `pipeline/full_tiles.py`."""

Counter = Literal["tensor", "async", "vector"]


@dataclass(frozen=True)
class Call:
    intrinsic: str
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class Write:
    """To LDS."""

    address: Expr
    data: Expr


@dataclass(frozen=True)
class Move:
    """Copies `size` bytes from global memory to LDS, through a register."""

    source: Expr
    destination: Expr
    size: int


@dataclass(frozen=True)
class If:
    condition: Expr
    then: Sequence[Statement]
    otherwise: Sequence[Statement] = ()
    is_guard: bool = False
    """Whether `otherwise` does the same work as `then`, slowly, whatever the condition."""


@dataclass(frozen=True)
class Repeat:
    """Runs `body` for each value of `counter`, from 0 to its highest."""

    counter: Expr
    body: Sequence[Statement]


Statement = Call | Write | Move | If | Repeat


@dataclass(frozen=True)
class Transfer:
    """The code that moves one tile."""

    issue: Sequence[Statement]
    finish: Sequence[Statement]
    """Runs after this wave's wait, and before the barrier that shows the tile to the other waves."""
    counter: Counter | None
    count: int
    """How many instructions on that counter every wave issues at least."""


NO_REORDERING = Call("llvm.amdgcn.sched.barrier", (a.const(0),))
BARE_BARRIER = Call("llvm.amdgcn.s.barrier", ())
LOADS_IN_ORDER = Call("llvm.amdgcn.sched.barrier", (a.const(0x78F),))
"""The mask lets every kind of instruction cross but those that access global memory."""


def woven(copies: int) -> list[Call]:
    """Asks LLVM to start a third of the copies under the reads of LDS, and one after each matrix instruction."""
    matrix, memory, first = 0x8, 0x10, -(-copies // 3)
    groups = [(memory, first), *[(matrix, 1), (memory, 1)] * (copies - first)]
    return [Call("llvm.amdgcn.sched.group.barrier", (a.const(kind), a.const(n), a.const(0))) for kind, n in groups]


def priority(level: int) -> Call:
    """Of the wave, among those that could issue on its SIMD."""
    return Call("llvm.amdgcn.s.setprio", (a.const(level, "i16"),))


def expressions(statements: Sequence[Statement]) -> Iterator[Expr]:
    for statement in statements:
        match statement:
            case Call(_, args):
                yield from args
            case Write(address, data):
                yield from (address, data)
            case Move(source, destination, _):
                yield from (source, destination)
            case If(condition, then, otherwise):
                yield condition
                yield from expressions([*then, *otherwise])
            case Repeat(_, body):
                yield from expressions(body)


def calls(statements: Sequence[Statement]) -> Iterator[Call]:
    for statement in statements:
        match statement:
            case Call():
                yield statement
            case If(_, then, otherwise):
                yield from calls([*then, *otherwise])
            case Repeat(_, body):
                yield from calls(body)


def call(intrinsic: str, type: str, *args: Expr) -> Expr:
    return node("call", type, args, f"llvm.{intrinsic}")


def opaque(x: Expr) -> Expr:
    """`x` in a register, which LLVM cannot look into. A constant stays in a scalar one."""
    return node("opaque", x.type, (x,))


VECTOR_ZERO = a.binary("andi", a.variable("thread", THREADS, 1), opaque(a.const(0)))
"""A zero that stays in a vector register."""


def lasting(condition: Expr) -> Expr:
    """A condition that need not be tested where IS_FULL holds."""
    return node("lasting", "i1", (condition,))


ZEROS = "amd_gather_zeros"
"""A constant of 16 zero bytes in the kernel's binary."""


def or_zeros(address: Expr, mask: Expr) -> Expr:
    """A lane that `mask` leaves out reads ZEROS, so that a load through a 64-bit address needs no branch."""
    return a.select(mask, address, node("symbol", "i64", data=ZEROS))


def pointer(address: Expr, space: int) -> Expr:
    return node("pointer", f"!llvm.ptr<{space}>", (address,))


def vector(*elements: Expr) -> Expr:
    return node("vector", f"vector<{len(elements)}xi32>", elements)


def half_of(x: Expr, number: int) -> Expr:
    return vector(*(node("element", "i32", (x, a.const(2 * number + n))) for n in (0, 1)))


def data_type(size: int) -> str:
    """Of that many bytes in a lane's registers."""
    return f"vector<{size // 4}xi32>" if size > 4 else f"i{8 * size}"


def zeros(type: str) -> Expr:
    return vector(*[a.const(0)] * (bit_width(type) // 32)) if type.startswith("vector") else a.const(0, type)


def zero(address: Expr, size: int) -> Write:
    """Writes `size` zero bytes, from registers that LLVM sets only once."""
    return Write(address, vector(*[VECTOR_ZERO] * (size // 4)) if size > 4 else a.const(0))


def read_lane(x: Expr, lane: Expr | int) -> Expr:
    """`x` as one lane has it, in a scalar register."""
    if not x.deps & THREADS:
        return x
    if x.bits < 32:
        return a.resize(read_lane(a.resize(x, "i32"), lane), x.type)
    result = call("amdgcn.readlane", x.type, x, a.const(lane) if isinstance(lane, int) else lane)
    return node("assume", x.type, (result,), KnownBits(x.low, x.high, x.zeros))


def from_lane(x: Expr, lane: Expr) -> Expr:
    """`x` as another lane has it. Each lane may name another, and all must be active."""
    if not lane.deps & THREADS:
        return read_lane(x, lane)
    if x.bits > 32:
        low, high = (a.resize(from_lane(a.resize(a.shift_right(x, n), "i32"), lane), "i64", False) for n in (0, 32))
        result = a.binary("ori", low, a.binary("shli", high, 32))
    else:
        result = a.resize(call("amdgcn.ds.bpermute", "i32", a.mul(lane, 4), a.resize(x, "i32")), x.type)
    return node("assume", x.type, (result,), KnownBits(x.low, x.high, x.zeros))


def is_exchange(x: Expr) -> bool:
    """Whether each lane reads the value of a lane that it names, which takes a wait."""
    return x.op == "call" and x.data.endswith("bpermute")


def reads_other_lanes(x: Expr) -> bool:
    return is_exchange(x) or (x.op == "call" and x.data.endswith("readlane"))


def at_most(x: Expr, high: int) -> Expr:
    """`x`, which is known to lie between 0 and `high`."""
    return x if x.op == "const" else node("assume", x.type, (x,), KnownBits(0, high))


def ballot(condition: Expr) -> Expr:
    """One bit for each lane of a 32-lane wave."""
    return a.const(-condition.data) if condition.op == "const" else call("amdgcn.ballot", "i32", condition)


def own_bit(bits: Expr) -> Expr:
    """The inverse of `ballot`."""
    return a.const(bits.data, "i1") if bits.constant in (0, -1) else call("amdgcn.inverse.ballot", "i1", bits)


def wait(counter: Counter | Literal["load", "store", "ds"], outstanding: int) -> Call:
    if counter != "vector":
        return Call(f"llvm.amdgcn.s.wait.{counter}cnt", (a.const(outstanding, "i16"),))
    # gfx9's s_waitcnt has vmcnt in bits 15:14 and 3:0. The ones between leave the other counters alone.
    return Call("llvm.amdgcn.s.waitcnt", (a.const(outstanding >> 4 << 14 | 0xF70 | outstanding & 15),))


def wait_for_accesses(target: Target, global_too: bool) -> list[Call]:
    """Waits for this wave's ordinary LDS accesses, and for its global ones too if asked."""
    if target.has_split_waits:
        return [wait("load", 0), wait("store", 0), wait("ds", 0)] if global_too else [wait("ds", 0)]
    return [Call("llvm.amdgcn.s.waitcnt", (a.const(0x70 if global_too else 0xC07F),))]  # lgkmcnt is in bits 11:8
