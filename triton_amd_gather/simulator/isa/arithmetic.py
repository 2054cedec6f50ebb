"""The table of lane-wise operations. Each takes and returns arrays with one element for each lane."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..formats import DTYPES, Array
from ..wave import Wave
from .control import FP16_OVERFLOW_BIT, ROUNDING_BITS

Function = Callable[..., Any]
U32, I32, U64, I64, F32, F64 = np.uint32, np.int32, np.uint64, np.int64, np.float32, np.float64
_TOWARD_ZERO = 3
_SPECIAL_MODES = ROUNDING_BITS | FP16_OVERFLOW_BIT


@dataclass(frozen=True)
class Arithmetic:
    """The result is cast to its type when it is written. A source beyond the operands is the old destination."""

    result: str
    sources: tuple[str, ...]
    function: Function

    def evaluate(self, w: Wave, values: list[Array]) -> Any:
        if w.mode & _SPECIAL_MODES and self.result in ("f16", "f32", "f64"):
            return self._in_mode(w.mode, values)
        return self.function(*values)

    def _in_mode(self, mode: int, values: list[Array]) -> Array:
        rounding = mode & 3 if self.result == "f32" else mode >> 2 & 3
        if rounding and (rounding != _TOWARD_ZERO or self.result == "f64"):
            raise UnsupportedError("of the directed rounding modes, only fp16 and fp32 toward zero are modelled")
        exact = self.function(*(value.astype(F64) if value.dtype.kind == "f" else value for value in values))
        result = toward_zero(exact, self.result) if rounding else exact.astype(DTYPES[self.result])
        if mode & FP16_OVERFLOW_BIT and self.result == "f16":
            return np.where(np.isfinite(exact), np.clip(result, -65504, 65504), result)
        return result


OPERATIONS: dict[str, Arithmetic] = {}


def define(names: str, signature: str, function: Function) -> None:
    result, *sources = signature.split()
    for name in names.split():
        OPERATIONS[name] = Arithmetic(result, tuple(sources), function)


def same(value: Array) -> Array:
    return value


def toward_zero(exact: Array, kind: str) -> Array:
    nearest = exact.astype(DTYPES[kind])
    return np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, nearest.dtype.type(0)), nearest)


def join_halves(low: Array, high: Array) -> Array:
    return np.asarray(low.view(np.uint16) | high.view(np.uint16).astype(U32) << 16)


def saturate(value: Array, kind: str) -> Array:
    """Truncate to an integer type, clamping; NaN becomes zero."""
    low, high = _limits(kind)
    wide = value.astype(F64)
    wide[wide != wide] = 0
    return np.asarray(np.minimum(np.maximum(wide, low), high).astype(DTYPES[kind]))


@functools.cache
def _limits(kind: str) -> tuple[float, float]:
    return float(np.iinfo(DTYPES[kind]).min), float(np.iinfo(DTYPES[kind]).max)


def fma(a: Array, b: Array, c: Array) -> Array:
    if a.dtype != F64:
        return np.asarray(a.astype(F64) * b + c)
    # Dekker's exact product and Knuth's exact sum stand in for the wider type that a double lacks.
    (a_high, a_low), (b_high, b_low) = _split(a), _split(b)
    product = a * b
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part) + product_error
    return np.where(np.isfinite(error) & (error != 0), total + error, total)


def _split(value: Array) -> tuple[Array, Array]:
    high = (value.view(U64) + U64(1 << 26) & ~U64((1 << 27) - 1)).view(F64)
    return high, value - high


def _ordered(pick: Function, zeros: Function) -> Function:
    """min or max, with -0 below +0."""

    def function(a: Array, b: Array) -> Array:
        result, tied = pick(a, b), a == b
        if np.count_nonzero(tied):
            bits = f"u{a.itemsize}"
            return np.where(tied, zeros(a.view(bits), b.view(bits)).view(a.dtype), result)
        return np.asarray(result)

    return function


fmin, fmax = _ordered(np.fmin, np.bitwise_or), _ordered(np.fmax, np.bitwise_and)
_minimum, _maximum = _ordered(np.minimum, np.bitwise_or), _ordered(np.maximum, np.bitwise_and)


def _chain(first: Function, second: Function) -> Function:
    return lambda a, b, c: second(first(a, b), c)


def _swapped(function: Function) -> Function:
    return lambda a, b: function(b, a)


def _flush(value: Array) -> Array:
    return np.asarray(value * (np.abs(value) >= 2.0**-126))


def _transcendental(function: Function, kind: str) -> Function:
    """Correctly rounded, where the hardware is within one unit. The fp32 forms flush denormals."""
    if kind == "f32":
        return lambda a: _flush(function(_flush(a.astype(F64))))
    return lambda a: function(a.astype(F64))


def float_comparison(relation: str) -> Function:
    plain: dict[str, Function] = {
        "lt": np.less, "eq": np.equal, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
        "lg": lambda a, b: (a < b) | (a > b), "o": lambda a, b: (a == a) & (b == b),
        "u": lambda a, b: (a != a) | (b != b), "f": lambda a, b: np.zeros(a.shape, bool),
        "t": lambda a, b: np.ones(a.shape, bool), "tru": lambda a, b: np.ones(a.shape, bool), "ne": np.not_equal,
    }  # fmt: skip
    if relation in plain:
        return plain[relation]
    if relation[0] == "n" and relation[1:] in plain:
        return lambda a, b: ~plain[relation[1:]](a, b)
    raise UnsupportedError(f"the comparison {relation} is not modelled")


def float_class(value: Array, classes: Array) -> Array:
    """Bits 0 to 9 are: signalling NaN, quiet NaN, -inf, -normal, -denormal, -0, +0, +denormal, +normal, +inf."""
    info, size = np.finfo(value.dtype), np.abs(value)
    rank = (size > 0).astype(I32) + (size >= info.tiny) + np.isinf(value)
    quiet = (value.view(f"u{value.itemsize}") >> info.nmant - 1 & 1).astype(I32)
    bit = np.where(np.isnan(value), quiet, np.where(np.signbit(value), 5 - rank, 6 + rank))
    return np.asarray(classes >> bit.astype(U32) & 1 != 0)


def _median(a: Array, b: Array, c: Array) -> Array:
    middle = fmax(fmin(a, b), fmin(fmax(a, b), c))
    return np.asarray(np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), fmin(fmin(a, b), c), middle))


def _define_floats(t: str) -> None:
    unary, binary, ternary = f"{t} {t}", f"{t} {t} {t}", f"{t} {t} {t} {t}"
    define(f"add_{t}", binary, np.add)
    define(f"sub_{t}", binary, np.subtract)
    define(f"subrev_{t}", binary, _swapped(np.subtract))
    define(f"mul_{t}", binary, np.multiply)
    define(f"mul_legacy_{t} mul_dx9_zero_{t}", binary, lambda a, b: np.where((a == 0) | (b == 0), 0, a * b))
    define(f"fma_{t} fmac_{t} fmaak_{t} fmamk_{t}", ternary, fma)
    define(f"mad_{t} mac_{t} madak_{t} madmk_{t}", ternary, lambda a, b, c: a * b + c)
    for suffix, low, high in (("", fmin, fmax), ("imum", _minimum, _maximum)):
        for num in ("", "_num"):
            define(f"min{suffix}{num}_{t}", binary, low)
            define(f"max{suffix}{num}_{t}", binary, high)
            define(f"min{suffix}3{num}_{t}", ternary, _chain(low, low))
            define(f"max{suffix}3{num}_{t}", ternary, _chain(high, high))
            define(f"min{suffix}max{suffix}{num}_{t}", ternary, _chain(low, high))
            define(f"max{suffix}min{suffix}{num}_{t}", ternary, _chain(high, low))
    define(f"med3_{t} med3_num_{t}", ternary, _median)
    for name, function in {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "rndne": np.rint}.items():
        define(f"{name}_{t}", unary, function)
    define(f"fract_{t}", unary, lambda a: np.minimum(a - np.floor(a), np.nextafter(a.dtype.type(1), a.dtype.type(0))))
    transcendentals: dict[str, Function] = {
        "exp": np.exp2, "log": np.log2, "sqrt": np.sqrt, "rcp": np.reciprocal, "rcp_iflag": np.reciprocal,
        "rsq": lambda a: 1 / np.sqrt(a), "tanh": np.tanh,
        "sin": lambda turns: np.sin(2 * np.pi * np.fmod(turns, 1)),
        "cos": lambda turns: np.cos(2 * np.pi * np.fmod(turns, 1)),
    }  # fmt: skip
    for name, action in transcendentals.items():
        define(f"{name}_{t}", unary, _transcendental(action, t))
    exponent = "i16" if t == "f16" else "i32"
    define(f"ldexp_{t}", f"{unary} {exponent}", lambda a, n: np.ldexp(a.astype(F64), n))
    define(f"frexp_mant_{t}", unary, lambda a: np.frexp(a)[0])
    define(f"frexp_exp_{exponent}_{t}", f"{exponent} {t}", lambda a: np.where(np.isfinite(a), np.frexp(a)[1], 0))
    # div_scale, div_fmas and div_fixup only occur together, and give the correctly rounded quotient. The last step
    # has both operands, so it divides, and the others need not scale.
    define(f"div_fmas_{t}", ternary, fma)
    define(f"div_fixup_{t}", ternary, lambda estimate, denominator, numerator: numerator / denominator)


def _define_integers(t: str) -> None:
    bits = int(t[1:])
    binary, ternary, last = f"{t} {t} {t}", f"{t} {t} {t} {t}", bits - 1
    define(f"add_{t} add_nc_{t}", binary, np.add)
    define(f"sub_{t} sub_nc_{t}", binary, np.subtract)
    define(f"subrev_{t} subrev_nc_{t}", binary, _swapped(np.subtract))
    define(f"mul_lo_{t} mul_{t}", binary, np.multiply)
    define(f"mad_{t} mad_legacy_{t}", ternary, lambda a, b, c: a * b + c)
    define(f"min_{t}", binary, np.minimum)
    define(f"max_{t}", binary, np.maximum)
    define(f"min3_{t}", ternary, _chain(np.minimum, np.minimum))
    define(f"max3_{t}", ternary, _chain(np.maximum, np.maximum))
    define(f"minmax_{t}", ternary, _chain(np.minimum, np.maximum))
    define(f"maxmin_{t}", ternary, _chain(np.maximum, np.minimum))
    define(f"add_min_{t}", ternary, _chain(np.add, np.minimum))
    define(f"add_max_{t}", ternary, _chain(np.add, np.maximum))
    define(f"med3_{t}", ternary, lambda a, b, c: np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))
    shift = f"{t} {t[0]}{min(bits, 32)} {t}"
    define(f"ashrrev_{t}" if t[0] == "i" else f"lshrrev_b{bits}", shift, lambda n, a: a >> (n & last))
    if t[0] == "u":
        define(f"lshlrev_b{bits}", shift, lambda n, a: a << (n & last))
        define(f"mov_b{bits}", f"{t} {t}", same)
        define(f"not_b{bits}", f"{t} {t}", np.invert)
        define(f"and_b{bits}", binary, np.bitwise_and)
        define(f"or_b{bits}", binary, np.bitwise_or)
        define(f"xor_b{bits}", binary, np.bitwise_xor)
        define(f"xnor_b{bits}", binary, lambda a, b: ~(a ^ b))


def _define_products(s: str, wide: Any) -> None:
    t, long = f"{s}32", f"{s}64"

    def times24(a: Array, b: Array) -> Any:
        return (a << 8 >> 8).astype(wide) * (b << 8 >> 8)

    define(f"mul_hi_{t}", f"{t} {t} {t}", lambda a, b: a.astype(wide) * b >> 32)
    define(f"mul_{t}_{s}24", f"{t} {t} {t}", times24)
    define(f"mul_hi_{t}_{s}24", f"{t} {t} {t}", lambda a, b: times24(a, b) >> 32)
    define(f"mad_{t}_{s}24", f"{t} {t} {t} {t}", lambda a, b, c: times24(a, b) + c)
    define(f"mad_{t}_{s}16", f"{t} {s}16 {s}16 {t}", lambda a, b, c: a.astype(wide) * b + c)
    define(f"mad_nc_{long}_{t}", f"{long} {t} {t} {long}", lambda a, b, c: a.astype(wide) * b + c)


def _signed_field(a: Array, at: Array, width: Array) -> Array:
    width = width & 31
    return np.where(width == 0, 0, a >> (at & 31) << (32 - width & 31) >> (32 - width & 31))


def _bit_length(a: Array) -> Any:
    return np.frexp(a.astype(F64))[1]


def _bits(a: Array) -> Array:
    return np.unpackbits(np.ascontiguousarray(a).view(np.uint8), bitorder="little").reshape(-1, 32)


def _count_bits(a: Array) -> Any:
    return _bits(a).sum(1, dtype=U32)


def _permute_bytes(high: Array, low: Array, selectors: Array) -> Array:
    """Selectors 0-7 pick a byte, 8-11 spread a half's sign, 12 gives 0x00 and anything higher 0xff."""
    picks, uses_signs = _byte_picks(selectors.tobytes())
    choices = np.empty((len(low), 4), U32)
    choices[:, 0], choices[:, 1], choices[:, 3] = low, high, 0xFF00
    table = choices.view(np.uint8)
    if uses_signs:
        table[:, 8:12] = table[:, 1:8:2].view(np.int8) >> 7
    return table.take(picks).view(U32)


@functools.lru_cache(maxsize=256)
def _byte_picks(selectors: bytes) -> tuple[Array, bool]:
    picks = np.minimum(np.frombuffer(selectors, np.uint8), 13)
    return picks + np.arange(len(picks)) // 4 * 16, bool((picks // 4 == 2).any())


def _count_below(first: int) -> Function:
    def function(mask: Array, start: Array) -> Any:
        below = (1 << np.clip(np.arange(len(mask)) - first, 0, 32)) - 1
        return _count_bits(mask & below.astype(U32)) + start

    return function


@functools.cache
def _two_over_pi(bits: int) -> int:
    """That many bits of the fraction, by Machin's formula."""
    one = 1 << bits + 64
    fifth, small = (
        sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4)) for x in (5, 239)
    )
    return int((2 * one << bits) // (16 * fifth - 4 * small))


def _segment_of_two_over_pi(values: Array, segments: Array) -> Array:
    """53 bits of 2/pi, from further along for a larger argument of sin or cos."""
    exponents = (values.view(U64) >> 52 & 2047).astype(I64)
    shifts = (segments & 31) * 53 + np.maximum(exponents - 1077, 0)
    bits = [float((_two_over_pi(1201) << shift) >> 1201 - 53 & 2**53 - 1) for shift in shifts.tolist()]
    return np.asarray(np.ldexp(bits, 128 * (exponents >= 1968) - 53 - shifts))


def _byte_distance(a: Array, b: Array, start: Array) -> Any:
    first, second = (value.copy().view(np.uint8).reshape(-1, 4).astype(I32) for value in (a, b))
    return np.abs(first - second).sum(1) + start


for _kind in ("f16", "bf16", "f32", "f64"):
    _define_floats(_kind)
for _kind in ("u16", "i16", "u32", "i32", "u64", "i64"):
    _define_integers(_kind)
_define_products("u", U64)
_define_products("i", I64)

_THREE = "u32 u32 u32 u32"
define("accvgpr_read_b32 accvgpr_write_b32 accvgpr_mov_b32", "u32 u32", same)
define("add3_u32", _THREE, _chain(np.add, np.add))
define("or3_b32", _THREE, _chain(np.bitwise_or, np.bitwise_or))
define("xor3_b32", _THREE, _chain(np.bitwise_xor, np.bitwise_xor))
define("and_or_b32", _THREE, _chain(np.bitwise_and, np.bitwise_or))
define("xad_u32", _THREE, _chain(np.bitwise_xor, np.add))
define("lshl_add_u32", _THREE, lambda a, n, c: (a << (n & 31)) + c)
define("lshl_or_b32", _THREE, lambda a, n, c: a << (n & 31) | c)
define("add_lshl_u32", _THREE, lambda a, b, n: a + b << (n & 31))
define("lshl_add_u64", "u64 u64 u32 u64", lambda a, n, c: (a << (n & 7)) + c)
define("bfe_u32", _THREE, lambda a, at, width: a >> (at & 31) & (U32(1) << (width & 31)) - 1)
define("bfe_i32", "i32 i32 i32 i32", _signed_field)
define("bfi_b32", _THREE, lambda mask, a, b: mask & a | ~mask & b)
define("bfm_b32", "u32 u32 u32", lambda width, at: (U32(1) << (width & 31)) - 1 << (at & 31))
define("alignbit_b32", _THREE, lambda high, low, n: (high.astype(U64) << 32 | low) >> (n & 31))
define("alignbyte_b32", _THREE, lambda high, low, n: (high.astype(U64) << 32 | low) >> 8 * (n & 3))
define("perm_b32", _THREE, _permute_bytes)
define("sad_u32", _THREE, lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c)
define("sad_u8", _THREE, _byte_distance)
define("sat_pk_u8_i16", "u16 u32", lambda a: saturate(a.copy().view(np.int16), "u8").view(np.uint16))
define("trig_preop_f64", "f64 f64 u32", _segment_of_two_over_pi)
define("cvt_off_f32_i4", "f32 i32", lambda a: (a << 28 >> 28) / 16)
define("bfrev_b32", "u32 u32", lambda a: np.packbits(_bits(a)[:, ::-1], bitorder="little").view(U32))
define("bcnt_u32_b32", "u32 u32 u32", lambda a, b: _count_bits(a) + b)
define("ffbh_u32 clz_i32_u32", "i32 u32", lambda a: np.where(a == 0, -1, 32 - _bit_length(a)))
define("ffbl_b32 ctz_i32_b32", "i32 u32", lambda a: _bit_length(a & -a) - 1)
define("ffbh_i32 cls_i32", "i32 i32", lambda a: np.where(a == a >> 31, -1, 32 - _bit_length(a ^ a >> 31)))
define("mbcnt_lo_u32_b32", "u32 u32 u32", _count_below(0))
define("mbcnt_hi_u32_b32", "u32 u32 u32", _count_below(32))

for _to, _froms in {
    "f64": "f32 i32 u32", "f32": "f64 f16 bf16 i32 u32", "f16": "f32 i16 u16", "i32": "i16", "u32": "u16"
}.items():  # fmt: skip
    for _from in _froms.split():
        define(f"cvt_{_to}_{_from}", f"{_to} {_from}", same)
for _name in ("i32_f32", "u32_f32", "i32_f64", "u32_f64", "i16_f16", "u16_f16"):
    define(f"cvt_{_name}", _name.replace("_", " "), functools.partial(saturate, kind=_name[:3]))
for _byte in range(4):
    define(f"cvt_f32_ubyte{_byte}", "f32 u32", lambda a, shift=8 * _byte: a >> shift & 255)
for _to, _from in (("f16", "f32"), ("bf16", "f32")):
    define(f"cvt_pk_{_to}_{_from}", "u32 f32 f32", lambda a, b, to=DTYPES[_to]: join_halves(a.astype(to), b.astype(to)))
for _to, _from in (("u16", "u32"), ("i16", "i32"), ("u16", "f32"), ("i16", "f32")):
    define(
        f"cvt_pk_{_to}_{_from}",
        f"u32 {_from} {_from}",
        lambda a, b, to=_to: join_halves(saturate(a, to), saturate(b, to)),
    )
for _to in ("i8", "u8"):
    define(
        f"ashr_pk_{_to}_i32",
        "u16 i32 i32 i32",
        lambda a, b, n, to=_to: np.stack([saturate(x >> (n & 31), to) for x in (a, b)], 1).view(np.uint16)[:, 0],
    )
define("cvt_flr_i32_f32 cvt_floor_i32_f32", "i32 f32", lambda a: saturate(np.floor(a), "i32"))
define("cvt_rpi_i32_f32 cvt_nearest_i32_f32", "i32 f32", lambda a: saturate(np.floor(a + 0.5), "i32"))
define("pack_b32_f16", "u32 f16 f16", join_halves)
define(
    "cvt_pkrtz_f16_f32 cvt_pk_rtz_f16_f32",
    "u32 f32 f32",
    lambda a, b: join_halves(toward_zero(a, "f16"), toward_zero(b, "f16")),
)
