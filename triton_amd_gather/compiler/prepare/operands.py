"""Dequantizes a matrix operand in the operand's own layout.

Stock does that in the layout of the loads, and then passes the result through LDS. In a ring the loaded tiles lie in
LDS already, so each lane can read its own part of them, and the second trip is saved.
"""

from ..analysis.consumers import wave_bytes
from ..ir import Builder, Module, Op, bit_width, shape_of
from ..ir.encodings import BlockedEncoding, OperandEncoding, encoding_of
from ..ir.types import byte_size, layout_of
from ..ir.views import Dot, Load
from ..pipeline.relayout import is_computed, recomputed


def compute_in_place(loop: Op, module: Module, waves: int) -> None:
    conversions = (x.op for dot in Dot.inside(loop) for x in (dot.a, dot.b) if x.op)
    for op in dict.fromkeys(op for op in conversions if op.name == "ttg.convert_layout" and op.block is loop.body):
        source, result = op.operands[0], op.result
        is_trip = isinstance(encoding_of(source, module), BlockedEncoding)
        is_trip &= isinstance(encoding_of(result, module), OperandEncoding)
        # Waves that share a part of the operand each repeat the arithmetic. For two that costs less than the trip.
        is_shared_out = wave_bytes(result, module, waves) * waves <= 2 * byte_size(result.type)
        is_free = source.op is not None and source.op.name == "tt.bitcast" and Load.of(source.op.operands[0].op)
        if is_trip and (is_shared_out or is_free) and not Load.of(source.op) and _comes_from_loads(op, loop):
            _compute_anew(op, module)
    # Triton would pass an operand's mask through a buffer, which cannot hold single bits.
    for op in [op for op in loop.nested() if op.name == "ttg.convert_layout" and bit_width(op.result.type) == 1]:
        if isinstance(encoding_of(op.result, module), OperandEncoding):
            _compute_anew(op, module)


def _compute_anew(conversion: Op, module: Module) -> None:
    builder, layout = Builder(conversion.loc), module.expand(layout_of(conversion.result.type))
    builder.replace(conversion, recomputed(builder, conversion.operands[0], layout, {}))


def _comes_from_loads(conversion: Op, loop: Op) -> bool:
    """Whether each element is arithmetic on constants and on the loop's own loads, of which one is a whole tile.

    Nothing else may need what is computed from that tile, or it would be computed twice.
    """
    (value,), users = conversion.operands, loop.users()
    seen, stack = {value}, [value]
    while stack:
        op = stack.pop().op
        if op is None or (not is_computed(op) and not (Load.of(op) and op.block is loop.body)):
            return False
        fresh = [x for x in op.operands if shape_of(x.type) and x not in seen and not Load.of(op)]
        seen.update(fresh)
        stack += fresh
    moved = {conversion, *(x.op for x in seen)}
    tiles = [x for x in seen if Load.of(x.op) and shape_of(x.type) == shape_of(value.type)]
    stack = [op.result for tile in tiles for op in users[tile] if op in moved]
    for x in stack:
        if not moved.issuperset(users[x]):
            return False
        stack += (op.result for op in users[x] if op is not conversion and op.result not in stack)
    return bool(tiles)
