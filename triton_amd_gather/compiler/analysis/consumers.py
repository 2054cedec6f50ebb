"""What reads a loaded tile."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..ir import Module, Op, Value, bit_width, shape_of
from .access import nonzero_other

Users = Mapping[Value, list[Op]]
DOTS = ("tt.dot", "tt.dot_scaled")
_ELEMENTWISE = ("arith.", "math.", "tt.fp_to_fp", "tt.bitcast", "tt.clampf", "tt.precise_", "ttg.convert_layout")
_OPERAND = re.compile(r"dot_op<\{opIdx = (\d), .*instrShape = \[(\d+), (\d+).*kWidth = (\d+)")
_RESHAPING = ("tt.trans", "tt.reshape", "tt.broadcast", "tt.expand_dims", "tt.join", "tt.split", "ttg.fp4_to_fp")


@dataclass(frozen=True)
class Reader:
    """How a matrix instruction's operand comes out of LDS."""

    along_row: bool
    """Whether the reduction runs along the tile's contiguous dimension. If not, reads transpose."""
    size: int
    """The instruction's M or N: that many lanes take one row or column each."""
    k_width: int
    """The elements along the reduction that a lane holds in a run."""


def is_elementwise(op: Op) -> bool:
    return op.name.startswith(_ELEMENTWISE)


def only_rearranges(op: Op) -> bool:
    return op.name == "ttg.convert_layout" or (op.name == "tt.trans" and op.integers("order") == [1, 0])


def first_operands(loop: Op, tiles: Collection[Op]) -> list[Value]:
    """The operands and scales of a loop's first dot that are one of `tiles`, in another layout at most."""
    dot = next((op for op in loop.body.ops if op.name in DOTS), None)
    found = []
    for operand in (*dot.operands[:2], *dot.operands[3:]) if dot else ():
        op = operand.op
        while op is not None and op.block is loop.body and only_rearranges(op):
            op = op.operands[0].op
        if op in tiles and op is not None and op.block is loop.body:
            found.append(operand)
    return found


def operand_bytes(operand: Value, module: Module) -> int:
    """How much of a dot's operand one wave holds, at most."""
    type = module.expand(operand.type)
    if (layout := _OPERAND.search(type)) is None:
        return math.prod(shape_of(type)) * bit_width(type) // 8
    side, shape = int(layout[1]), shape_of(type)
    if counts := re.search(r"warpsPerCTA = \[(\d+), (\d+)", type):
        waves = int(counts[1 + side])
    else:  # WMMA lists a basis for each bit of the wave's number
        bases = re.findall(r"\[(\d+), (\d+)\]", type.partition("warp = ")[2].partition("}")[0])
        waves = 1 << sum(basis[side] != "0" for basis in bases)
    return max(shape[side] // waves, int(layout[2 + side])) * shape[1 - side] * bit_width(type) // 8


def feeds_dot(tile: Value, users: Users) -> bool:
    """Whether the tile becomes a matrix operand or its scale, through casts, arithmetic or branches."""
    seen, stack = {tile}, [tile]
    while stack:
        value = stack.pop()
        for op in users.get(value, ()):
            if op.name in DOTS:
                if value is not op.operands[2]:
                    return True
            elif is_elementwise(op) or op.name.startswith((*_RESHAPING, "amdg.scaled_upcast", "ttg.local_")):
                stack.extend(set(op.results) - seen)
            elif op.name == "scf.yield" and op.block.parent is not None and op.block.parent.name == "scf.if":
                stack.extend({op.block.parent.results[op.operands.index(value)]} - seen)
            seen.update(stack)
    return False


def readers(tile: Value, column_axis: int, users: Users, module: Module) -> tuple[Reader, ...]:
    found: dict[Reader, None] = {}
    seen, stack = set(), [(tile, column_axis)]
    while stack:
        value, axis = stack.pop()
        type = module.expand(value.type)
        operand = _OPERAND.search(type)
        if operand:
            side = int(operand[1])
            found[Reader(axis == 1 - side, int(operand[2 + side]), int(operand[4]))] = None
            continue
        for op in users.get(value, ()):
            keeps_shape = is_elementwise(op) and bit_width(op.results[0].type) > 1
            if (keeps_shape or op.name == "tt.trans") and op not in seen and len(shape_of(op.results[0].type)) == 2:
                seen.add(op)
                stack.append((op.results[0], axis if keeps_shape else 1 - axis))
    return tuple(found)


def still_needed(loop: Op, replaced: Collection[Op]) -> set[Op]:
    """The ops in a loop that something depends on, once the `replaced` loads come out of LDS."""
    needed: set[Op] = set()
    for op in reversed(list(loop.nested())):
        if op in needed or op.regions or not op.results:
            needed.add(op)
            operands = op.operands
            if op in replaced:  # the mask is needed only to select a non-zero `other`
                operands = operands[1:] if op.name == "tt.load" and nonzero_other(op) else []
            needed.update(operand.op for operand in operands if operand.op)
    return needed
