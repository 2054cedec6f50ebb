"""Rounds a dot's operands to bfloat16 in fewer instructions, where the chip has none for that.

Rounding adds just under half a unit to the bits, and keeps their upper half. Stock spends over half of its instructions
on NaN, which that sum would turn into zero if the upper eight bits of its payload were all set. Arithmetic passes a
payload on or makes a short one, so it is enough to shorten those of the few scales that a tile is multiplied by.
"""

import math

from ..analysis.consumers import Users
from ..ir import Builder, Module, Op, Value, bit_width, element_type
from ..ir.types import with_element
from ..ir.views import Constant, Dot, For

_QUIET_NAN = 0x7FC00000
_ARITHMETIC = ("arith.mulf", "arith.addf", "arith.subf", "arith.negf", "math.fma")
_WIDENING = ("arith.extf", "tt.fp_to_fp")
_MOVING = ("tt.trans", "tt.reshape", "ttg.convert_layout", "ttg.local_alloc", "ttg.local_load")
_REPEATING = ("tt.splat", "tt.broadcast")
_DEEPEST = 6

Scales = list[tuple[Op, int]]
"""Operands that repeat a few numbers of any payload."""


def round_operands(module: Module) -> None:
    users = module.op.users()
    for op in [op for op in module.op.nested() if op.name == "arith.truncf" and any(map(For.of, op.ancestors()))]:
        (source,) = op.operands
        is_wanted = (element_type(source.type), element_type(op.result.type)) == ("f32", "bf16")
        if is_wanted and _is_operand(op.result, users):
            scales = _scales(source, _DEEPEST)
            if scales is not None or _is_quiet(source):
                _round(op, scales)


def _is_operand(value: Value, users: Users) -> bool:
    """Whether only dots use it, so that nothing sees which NaN it holds."""
    return all(Dot.of(op) or (op.name in _MOVING and _is_operand(op.result, users)) for op in users.get(value, ()))


def _is_quiet(value: Value) -> bool:
    """Whether the upper half of a NaN in it is a NaN too."""
    op = value.op
    if op is not None and op.name == "arith.select":
        return all(_is_quiet(x) or _scales(x, 0) == [] for x in op.operands[1:])
    return op is not None and op.name in ("math.exp", "math.exp2")


def _scales(value: Value, depth: int) -> Scales | None:
    """Where a long payload could enter `value`. None if it could anywhere."""
    op = value.op
    if op is None:
        return None
    if constant := Constant.of(op):
        return None if math.isnan(constant.float32) else []
    if op.name in ("arith.sitofp", "arith.uitofp"):
        return []
    if op.name in _WIDENING:  # An 8-bit NaN becomes the usual one: see data_types.h of AMD's emulator.
        return [] if element_type(op.operands[0].type) == "bf16" or bit_width(op.operands[0].type) == 8 else None
    if op.name not in _ARITHMETIC or not depth:
        return None
    found: Scales = []
    for place, operand in enumerate(op.operands):
        inner = _scales(operand, depth - 1)
        if inner is None and not _repeats(operand):
            return None
        found += [(op, place)] if inner is None else inner
    return found


def _repeats(value: Value) -> bool:
    op = value.op
    keeps_repeats = op is not None and op.name in (*_WIDENING, "tt.reshape", "tt.trans")
    return op is not None and (op.name in _REPEATING or (keeps_repeats and _repeats(op.operands[0])))


def _round(op: Op, scales: Scales | None) -> None:
    """Without `scales`, each element is tested. LLVM tests only once what a lane holds several times."""
    for user, place in scales or ():
        builder, scale = Builder(user.loc), user.operands[place]
        choices = [_is_number(builder, scale), scale, builder.constant(_QUIET_NAN, scale.type)]
        user.operands[place] = builder.value("arith.select", choices, scale.type)
        user.replace_with([*builder.ops, user])
    builder, (source,) = Builder(op.loc), op.operands
    type = with_element(source.type, "i32")
    bits, sixteen = builder.value("tt.bitcast", [source], type), builder.constant(16, type)
    is_odd = builder.arith("andi", builder.arith("shrui", bits, sixteen), builder.constant(1, type))
    rounded = builder.arith("addi", builder.arith("addi", bits, is_odd), builder.constant(0x7FFF, type))
    if scales is None:
        rounded = builder.value("arith.select", [_is_number(builder, source), rounded, bits], type)
    upper = builder.resize(builder.arith("shrui", rounded, sixteen), "i16")
    builder.replace(op, builder.value("tt.bitcast", [upper], op.result.type))


def _is_number(builder: Builder, value: Value) -> Value:
    return builder.value("arith.cmpf", [value, value], with_element(value.type, "i1"), predicate="7 : i64")  # ord
