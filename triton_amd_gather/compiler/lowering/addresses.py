"""Splits row addresses into what a loop changes and what it does not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from ..analysis.access import RowAccess
from ..symbolic import algebra as a
from ..symbolic.bounds import window
from ..symbolic.code import call, opaque, pointer
from ..symbolic.expr import COORDINATES, ITERATIONS, MEMORY, ROWS, THREADS, WAVES, Expr, node, walk
from ..symbolic.linear import base_and_offset, difference, is_small, narrow, split

BUFFER_REACH = 1 << 31
_BUFFER_FLAGS = 7 << 12 | 4 << 15
"""A raw buffer's format field must be valid, though untyped loads ignore it."""


@dataclass(frozen=True)
class Address:
    """`base + offset + advance` in bytes. For a small table the last two are 32-bit, and wrap as they are summed."""

    base: Expr
    offset: Expr
    advance: Expr
    """Shared by the whole tile, and zero in the loop's first iteration."""


def take_apart(address: Expr, hoist: bool, wide: bool = False) -> Address:
    """With `hoist`, `offset` is that of the first iteration, if all the tile's elements advance alike."""
    base, offset = base_and_offset(address)
    if is_small(base) and not wide:
        offset = narrow(offset)
    fixed, moving = split(offset, ITERATIONS)
    if not hoist or moving.deps & (COORDINATES | MEMORY) or moving.constant == 0:
        return Address(base, a.add(fixed, moving), a.const(0, offset.type))
    iterations = {x: 0 for x in walk([moving]) if x.op == "var"}
    first = a.substitute(moving, iterations)
    return Address(base, a.add(fixed, first), difference(moving, first))


def from_first_element(access: RowAccess) -> tuple[Expr, Expr] | None:
    """The address of a tile's first element, and 32-bit offsets from there, if those are within a buffer's reach.

    The mask must keep that element if it keeps any, or its address could be anything.
    """
    first, offset = split(access.address, COORDINATES)
    if offset.low < 0 or offset.high >= BUFFER_REACH or access.mask_on(COORDINATES) is not a.TRUE:
        return None
    kept = window(access.mask_on(ROWS), access.row), access.kept_columns
    starts = (a.substitute(offset, {access.row: 0, access.column: 0}), *(k and k.start for k in kept))
    return (first, narrow(offset)) if all(start and start.constant == 0 for start in starts) else None


def near(base: Expr, offset: Expr) -> Expr:
    """The address at a 32-bit offset, which is not negative, from a base that all lanes share."""
    return node("near", "i64", (in_scalar_registers(base), offset))


def from_one_register(offset: Expr) -> Expr:
    """A 32-bit offset as a lane's part plus a step that all share. The loads of a tile often differ only in the step.

    LLVM would keep the sum of the two in a register for each load, for as long as the loop runs.
    """
    step, own = split(offset, THREADS | WAVES | ITERATIONS)
    return a.add(opaque(own), step) if own.deps & THREADS and step.op != "const" else offset


def in_scalar_registers(address: Expr) -> Expr:
    """An address that all lanes share. If one was loaded into their own registers, LLVM would loop over the lanes."""
    if not address.deps & MEMORY:
        return address
    words = (a.resize(a.shift_right(address, shift), "i32") for shift in (0, 32))
    low, high = (a.resize(call("amdgcn.readfirstlane", "i32", word), "i64", signed=False) for word in words)
    return a.binary("ori", low, a.binary("shli", high, 32))


def lowest_base(access: RowAccess, neighbours: Sequence[RowAccess]) -> Expr:
    """The lowest base among the tiles that read at the same offsets as `access`, such as K and V.

    No valid offset is below minus this. Tiles that take their bias from it share all their index arithmetic.
    """
    offset = base_and_offset(access.address)[1]
    alike = (base_and_offset(other.address) for other in neighbours if other.mask is access.mask)
    return reduce(lambda x, y: a.binary("minui", x, y), (base for base, rest in alike if rest is offset))


def bias(lowest: Expr, reach: int, unit: int) -> Expr:
    """How far to lower a base so that signed offsets become unsigned, without passing address zero."""
    return a.binary("andi", a.binary("minui", lowest, reach), -unit)


def buffer(base: Expr, records: Expr) -> Expr:
    """A gfx9 buffer resource. A lane whose offset is `records` or more touches no memory, and gets zeros."""
    args = (pointer(base, 1), a.const(0, "i16"), a.resize(records, "i64", signed=False), a.const(_BUFFER_FLAGS))
    return call("amdgcn.make.buffer.rsrc", "!llvm.ptr<8>", *args)


def buffer_load(load: Expr) -> Expr | None:
    """A masked load from a small table, or from `near` a base, as a buffer load: that needs no branch."""
    address, mask = load.args
    is_near = address.op == "near"
    base, offset = (address.args[0], a.resize(address.args[1], "i64")) if is_near else base_and_offset(address)
    if not (is_near or is_small(base)) or load.bits < 8 or (load.data or 4) < min(load.bits // 8, 4):
        return None
    base_bias, end = a.const(0, "i64") if is_near else bias(base, BUFFER_REACH, 1), a.const(-load.bits // 8)
    fixed, moving = split(a.add(narrow(offset), a.resize(base_bias, "i32")), ITERATIONS)
    # What is the same for the whole tile, and known to lie in a scalar register, empties the buffer instead.
    own = [term for term in a.conjuncts(mask) if term.deps & (THREADS | WAVES | MEMORY)]
    shared = a.all_of(*(term for term in a.conjuncts(mask) if term not in own))
    resource = buffer(a.sub(base, base_bias), a.select(shared, end, 0))
    args = (resource, a.select(a.all_of(*own), a.add(fixed, moving), end), a.const(0), a.const(0))
    return call("amdgcn.raw.ptr.buffer.load", load.type, *args)
