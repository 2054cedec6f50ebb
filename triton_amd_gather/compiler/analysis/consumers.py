"""What reads a loaded tile."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..ir import Module, Op, Value, bit_width, shape_of
from ..ir.encodings import OperandEncoding, encoding_of
from ..ir.views import Dot
from .access import nonzero_other

Users = Mapping[Value, list[Op]]
_ELEMENTWISE = ("arith.", "math.", "tt.fp_to_fp", "tt.bitcast", "tt.clampf", "tt.precise_", "ttg.convert_layout")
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
    dot = next(filter(None, map(Dot.of, loop.body.ops)), None)
    found = []
    for operand in dot.factors if dot else ():
        op = operand.op
        while op is not None and op.block is loop.body and only_rearranges(op):
            op = op.operands[0].op
        if op in tiles and op is not None and op.block is loop.body:
            found.append(operand)
    return found


def operand_bytes(operand: Value, module: Module) -> int:
    """How much of a dot's operand one wave holds, at most."""
    shape, layout = list(shape_of(operand.type)), encoding_of(operand, module)
    if isinstance(layout, OperandEncoding):
        side = layout.side
        shape[side] = max(shape[side] // layout.parent.waves[side], layout.parent.instruction[side])
    return math.prod(shape) * bit_width(operand.type) // 8


def feeds_dot(tile: Value, users: Users) -> bool:
    """Whether the tile becomes a matrix operand or its scale, through casts, arithmetic or branches."""
    seen, stack = {tile}, [tile]
    while stack:
        value = stack.pop()
        for op in users.get(value, ()):
            if dot := Dot.of(op):
                if value is not dot.accumulator:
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
        if isinstance(layout := encoding_of(value, module), OperandEncoding):
            found[Reader(axis == 1 - layout.side, layout.parent.instruction[layout.side], layout.k_width)] = None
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
                operands = operands[1:] if nonzero_other(op) else []
            needed.update(operand.op for operand in operands if operand.op)
    return needed
