"""Rounds a dot's operands to bfloat16 in fewer instructions, where the chip has none for that.

Rounding adds just under half a unit to the bits, and keeps their upper half. Stock spends over half of its instructions
on NaN, which that sum would turn into zero if the upper eight bits of its payload were all set. Arithmetic passes a
payload on or makes a short one, so it is enough to shorten those of the few scales that a tile is multiplied by.

Two packed multiply-adds round two numbers, if those are far from the ends of float32's range. A quantized tile is,
unless one of its scales is extreme.
"""

import functools
import math

from ..analysis.consumers import Users
from ..ir import Builder, Module, Op, Value, bit_width, element_type
from ..ir.types import with_element
from ..ir.views import Constant, Dot
from ..planning.engine import CompileOptions
from .lane_code import BRANCH_ELEMENTS, Elements, in_each_lane, in_loops, is_below, lane_elements, packed, redone_if

_QUIET_NAN = 0x7FC00000
_ARITHMETIC = ("arith.mulf", "arith.addf", "arith.subf", "arith.negf", "math.fma")
_WIDENING = ("arith.extf", "tt.fp_to_fp")
_MOVING = ("tt.trans", "tt.reshape", "ttg.convert_layout", "ttg.local_alloc", "ttg.local_load")
_REPEATING = ("tt.splat", "tt.broadcast")
_FROM_INTEGERS = ("arith.sitofp", "arith.uitofp")
_DEEPEST = 6
_FEWEST = 8
"""With fewer elements in a lane, a branch costs what it saves."""
_MODERATE = 2.0**-100, 2.0**64

Scales = list[tuple[Op, int]]
"""Operands that repeat a few numbers of any payload."""


def round_operands(module: Module, options: CompileOptions) -> None:
    users = module.op.users()
    for op in in_loops(module, "arith.truncf"):
        (source,) = op.operands
        is_wanted = (element_type(source.type), element_type(op.result.type)) == ("f32", "bf16")
        if is_wanted and _is_operand(op.result, users):
            count = min(lane_elements(source, module, options), BRANCH_ELEMENTS)
            if count >= _FEWEST and (scale := _scale_of_quantized(source)):
                builder, code = Builder(op.loc), functools.partial(_rounded_by_products, options)
                bits = builder.value("tt.bitcast", [source], with_element(source.type, "i32"))
                builder.replace(op, _upper_half(builder, in_each_lane(builder, [bits, scale], count, code)))
            elif (scales := _scales(source, _DEEPEST)) is not None or _is_never_negative(source):
                _round(op, scales)


def _scale_of_quantized(value: Value) -> Value | None:
    """The scale, if `value` is its product with numbers that are 0, NaN, or between 2**-10 and 2**33 in size."""
    factors = value.op.operands if value.op and value.op.name == "arith.mulf" else []
    pairs = zip(factors, reversed(factors), strict=True)
    return next((scale for tile, scale in pairs if _repeats(scale) and (_is_whole(tile) or _is_finite_fp8(tile))), None)


def _is_whole(value: Value, may_be_sum: bool = True) -> bool:
    op = value.op
    if op and may_be_sum and op.name in ("arith.addf", "arith.subf"):
        return all(_is_whole(x, may_be_sum=False) for x in op.operands)
    if constant := Constant.of(op):
        return abs(constant.float32) <= 1 << 32 and constant.float32.is_integer()
    if op and op.name in (*_REPEATING, "tt.expand_dims", "tt.reshape"):
        return _is_whole(op.operands[0], may_be_sum)
    return op is not None and op.name in _FROM_INTEGERS and bit_width(op.operands[0].type) <= 32


def _is_finite_fp8(value: Value) -> bool:
    return value.op is not None and value.op.name in _WIDENING and "E4M3FN" in element_type(value.op.operands[0].type)


def _rounded_by_products(options: CompileOptions, builder: Builder, bits: Elements, scales: Elements) -> list[Value]:
    """65536 x - x keeps only the upper half of its second term, rounded to even. Taking that from 65536 x is exact."""

    def less_than_shifted(terms: Elements) -> list[Value]:
        negated = [builder.value("arith.negf", [x], "f32") for x in terms]
        return packed("llvm.intr.fma", builder, numbers, 65536.0, negated)

    def by_sums(arm: Builder) -> list[Value]:
        return [_plus_half(arm, arm.value("arith.bitcast", [_with_short_nan(arm, x)], "i32")) for x in numbers]

    numbers = [builder.value("arith.bitcast", [x], "f32") for x in bits]
    usual = [builder.value("arith.bitcast", [x], "i32") for x in less_than_shifted(less_than_shifted(numbers))]
    sizes = [builder.value("llvm.intr.fabs", [x], "f32") for x in scales]
    tests = [is_below(builder, *pair) for x in sizes for pair in ((x, _MODERATE[0]), (_MODERATE[1], x))]
    return redone_if(builder, functools.reduce(functools.partial(builder.arith, "ori"), tests), usual, by_sums, options)


def _is_operand(value: Value, users: Users) -> bool:
    """Whether only dots use it, so that nothing sees which NaN it holds."""
    return all(Dot.of(op) or (op.name in _MOVING and _is_operand(op.result, users)) for op in users.get(value, ()))


def _is_never_negative(value: Value) -> bool:
    """Whether only a NaN in it may have the sign bit."""
    op = value.op
    if op is not None and op.name == "arith.select":
        return all(_is_never_negative(x) or ((c := Constant.of(x.op)) and c.is_zero) for x in op.operands[1:])
    return op is not None and op.name in ("math.exp", "math.exp2")


def _scales(value: Value, depth: int) -> Scales | None:
    """Where a long payload could enter `value`. None if it could anywhere."""
    op = value.op
    if op is None:
        return None
    if constant := Constant.of(op):
        return None if math.isnan(constant.float32) else []
    if op.name in _FROM_INTEGERS:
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
    """Without `scales`, each NaN is shortened. LLVM tests only once what a lane holds several times."""
    for user, place in scales or ():
        builder = Builder(user.loc)
        user.operands[place] = _with_short_nan(builder, user.operands[place])
        user.replace_with([*builder.ops, user])
    builder, (source,) = Builder(op.loc), op.operands
    bits = builder.value("tt.bitcast", [source], with_element(source.type, "i32"))
    if scales is None:
        bits = builder.arith("minui", bits, builder.constant(_QUIET_NAN, bits.type))
    builder.replace(op, _upper_half(builder, _plus_half(builder, bits)))


def _plus_half(builder: Builder, bits: Value) -> Value:
    sixteen, one, almost_half = (builder.constant(number, bits.type) for number in (16, 1, 0x7FFF))
    is_odd = builder.arith("andi", builder.arith("shrui", bits, sixteen), one)
    return builder.arith("addi", builder.arith("addi", bits, is_odd), almost_half)


def _upper_half(builder: Builder, bits: Value) -> Value:
    upper = builder.resize(builder.arith("shrui", bits, builder.constant(16, bits.type)), "i16")
    return builder.value("tt.bitcast", [upper], with_element(bits.type, "bf16"))


def _with_short_nan(builder: Builder, value: Value) -> Value:
    is_number = builder.value("arith.cmpf", [value, value], with_element(value.type, "i1"), predicate="7 : i64")  # ord
    return builder.value("arith.select", [is_number, value, builder.constant(_QUIET_NAN, value.type)], value.type)
