"""What reads a loaded tile."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..ir import Module, Op, Value, bit_width, shape_of
from ..ir.encodings import MatrixEncoding, OperandEncoding, encoding_of
from ..ir.types import byte_size
from ..ir.views import Dot, For
from .access import RowAccess
from .tracing import loaded_by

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
    parts: int = 1
    """The waves share the tile out in this many. Those with the same part each read all of it."""
    neighbours: int = 1
    """Where the chip has no transposing read, a lane reads so many elements of a row at once."""


def is_elementwise(op: Op) -> bool:
    return op.name.startswith(_ELEMENTWISE)


def only_rearranges(op: Op) -> bool:
    return op.name == "ttg.convert_layout" or (op.name == "tt.trans" and op.integers("order") == [1, 0])


def only_user(value: Value, users: Users) -> Op | None:
    """Through changes of layout."""
    if len(users.get(value, ())) != 1 or (user := users[value][0]).operands.count(value) > 1:
        return None
    return only_user(user.result, users) if user.name == "ttg.convert_layout" else user


def computation(values: Iterable[Value], ops: Sequence[Op]) -> list[Op]:
    """Those of `ops`, which are in program order, that compute `values`."""
    needed, found = set(values), []
    for op in reversed(ops):
        if needed.intersection(op.results):
            needed.update(x for inner in (op, *op.nested()) for x in inner.operands)
            found.append(op)
    return found[::-1]


def first_operands(loop: Op, tiles: Collection[Op]) -> list[Value]:
    """The operands and scales of a loop's first dot that are one of `tiles`, in another layout or type at most."""
    dot = next(iter(Dot.at_top(loop)), None)
    found = []
    for operand in dot.factors if dot else ():
        op = operand.op
        if op is not None and op.name == "tt.bitcast":
            op = op.operands[0].op
        while op is not None and op.block is loop.body and only_rearranges(op):
            op = op.operands[0].op
        if op in tiles and op is not None and op.block is loop.body:
            found.append(operand)
    return found


def wave_bytes(value: Value, module: Module, waves: int) -> int:
    """How much of a tensor one wave holds. A matrix layout may give several waves the same part."""
    shape, layout = list(shape_of(value.type)), encoding_of(value, module)
    matrix, sides = (layout.parent, [layout.side]) if isinstance(layout, OperandEncoding) else (layout, [0, 1])
    if not isinstance(matrix, MatrixEncoding) or len(shape) != 2:
        return byte_size(value.type) // waves
    for side in sides:
        shape[side] = max(shape[side] // matrix.waves[side], matrix.instruction[side])
    return math.prod(shape) * bit_width(value.type) // 8


def goes_through_lds(op: Op, loop: Op, module: Module) -> bool:
    """Whether `op` moves a tile that the loop computes. From one matrix layout to another, that stays in registers."""
    if op.name != "ttg.convert_layout" or loaded_by(op.operands[0]) or not loop.defines(op.operands[0]):
        return False
    layouts = (encoding_of(value, module) for value in (*op.operands, op.result))
    return not all(isinstance(layout, MatrixEncoding | OperandEncoding) for layout in layouts)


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


def neighbours(operand: Value, layout: OperandEncoding) -> int:
    """How many of a lane's matrix instructions one read of LDS can serve. More than 8 bytes would gain nothing."""
    bits = bit_width(operand.type)
    return max(min(shape_of(operand.type)[layout.side] // layout.span, 64 // bits), 1) if bits < 32 else 1


def reader_of(operand: Value, column_axis: int, module: Module, repeats: tuple[int, int] = (1, 1)) -> Reader:
    """The buffer's rows lie along the operand's `column_axis`. `repeats` are those of its rows and of its columns."""
    layout = encoding_of(operand, module)
    assert isinstance(layout, OperandEncoding)
    along_row = column_axis == 1 - layout.side
    size, waves = layout.parent.instruction[layout.side], layout.parent.waves[layout.side]
    parts = min(waves, max(shape_of(operand.type)[layout.side] // size, 1))
    run = neighbours(operand, layout) if repeats == (1, 1) else 1
    return Reader(along_row, size, max(layout.k_width // repeats[along_row], 1), parts, run)


def readers(access: RowAccess, users: Users, module: Module) -> tuple[Reader, ...]:
    found: dict[Reader, None] = {}
    seen, stack = set(), [(access.op.result, access.column_axis)]
    while stack:
        value, axis = stack.pop()
        if isinstance(encoding_of(value, module), OperandEncoding):
            repeats = access.repeats[1 - access.column_axis], access.repeats[access.column_axis]
            found[reader_of(value, axis, module, repeats)] = None
            continue
        for op in users.get(value, ()):
            keeps_shape = is_elementwise(op) and bit_width(op.results[0].type) > 1
            if (keeps_shape or op.name == "tt.trans") and op not in seen and len(shape_of(op.results[0].type)) == 2:
                seen.add(op)
                stack.append((op.results[0], axis if keeps_shape else 1 - axis))
    return tuple(found)


def still_needed(loop: Op, accesses: Iterable[RowAccess]) -> set[Op]:
    """The ops in a loop that something depends on, once the `accesses` come out of LDS."""
    replaced = {access.op: access for access in accesses}
    end, carried = loop.body.ops[-1], For(loop).carried
    outside = {x for op in list(loop.ancestors())[-1].nested() for x in op.operands if x.op is loop}
    stack = [end.operands[result.index] for result in outside]
    needed = {op for op in loop.nested() if op.regions or not op.results}
    stack += (x for op in needed if op is not end for x in op.operands)
    seen: set[Value] = set()
    while stack:
        if (value := stack.pop()) in seen or not loop.defines(value):
            continue
        seen.add(value)
        if value in carried:  # Indices that the author fetches an iteration early may reach nothing but the accesses.
            stack.append(end.operands[carried.index(value)])
        elif op := value.op:
            needed.add(op)
            stack += op.operands if op not in replaced else op.operands[1:] if replaced[op].fills_afterwards else []
    return needed
