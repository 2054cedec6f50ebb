"""Conversions to and from the 8-, 6- and 4-bit float formats."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ..errors import UnsupportedError
from ..formats import DTYPES, Array, bits_of, narrow_dtype, pack, unpack, values_of
from ..wave import Wave
from .control import FP16_OVERFLOW_BIT
from .decoder import Decoder, Operand, Read, Run, instruction

_NARROW = "(fp8|bf8|fp6|bf6|fp4)"
_WIDE = "(f32|f16|bf16)"


def _scale(d: Decoder, scaled: str | None) -> Read:
    """Only the exponent of an fp32 scale counts."""
    read, powers = d.source(d.operands[-1] if scaled else d.parse("1.0"), "u32"), values_of("e8m0")
    return lambda w: powers.take(read(w) >> 23 & 255).astype(np.float64)[:, None]


def _bytes(d: Decoder, operand: Operand, byte: int, size: int) -> Read:
    if size > 4:
        number = d.block(operand, "u8")
        return lambda w: w.v[number]
    read = d.raw_source(operand, f"u{8 * size}", byte)
    return lambda w: read(w).copy().view(np.uint8).reshape(-1, size)


def _store(d: Decoder, kind: str, count: int, byte: int) -> Callable[[Wave, Array], None]:
    """Writes a [lane, count] array, `byte` bytes into the destination."""
    size = count * DTYPES[kind].itemsize
    if size >= 4:
        return d.block_result(d.operands[0], kind)
    write = d.result(d.operands[0], f"u{8 * size}", byte)
    return lambda w, values: write(w, np.ascontiguousarray(values, DTYPES[kind]).view(f"u{size}")[:, 0])


@instruction(rf"v_cvt_(scalef32_)?(?:pk(\d*)_)?{_WIDE}_{_NARROW}", "valu", together=True)
def widen(d: Decoder, scaled: str | None, packed: str | None, wide: str, narrow: str) -> Run:
    count, bits = 1 if packed is None else int(packed or 2), bits_of(narrow)
    size, select = count * bits // 8, d.numbers("op_sel", 3)
    byte = d.number("byte_sel") + size * (select[0] + (2 * select[1] if size == 1 and scaled else 0))
    if field := d.modifiers.pop("src0_sel", "").removeprefix("DWORD"):
        byte = int(field[-1]) * (2 if field.startswith("WORD") else 1)
    if d.modifiers.get("dst_sel", "DWORD") == "DWORD":
        d.ignore("dst_sel", "dst_unused")
    read, scale, values = _bytes(d, d.operands[1], byte, size), _scale(d, scaled), values_of(narrow, d.machine.fnuz)
    write = _store(d, wide, count, 2 * select[len(d.operands) - 1])
    return lambda w: write(w, values.take(unpack(read(w), bits)) * scale(w))


@instruction(rf"v_cvt_scale_pk(8|16)_{_WIDE}_{_NARROW}", "valu")
def widen_by_block_scale(d: Decoder, count: str, wide: str, narrow: str) -> Run:
    """gfx1250: lanes 0-15 hold the scale bytes for both halves of the wave (Triton's ScaledUpcastToLLVM.cpp)."""
    bits, selector, lane = bits_of(narrow), d.number("scale_sel"), np.arange(d.lanes)
    if selector not in ((0, 8) if bits == 8 else (0,)):
        raise UnsupportedError(f"scale_sel:{selector} of {d.name} is not modelled")
    shifts = (8 * (lane // 16) * (bits < 8 or selector == 8)).astype(np.uint32)
    read, scales = _bytes(d, d.operands[1], 0, int(count) * bits // 8), d.source(d.operands[2], "u32")
    values, powers, write = values_of(narrow), values_of("e8m0"), d.block_result(d.operands[0], wide)

    def run(w: Wave) -> None:
        scale = powers.take(scales(w)[lane % 16] >> shifts & 255).astype(np.float64)
        write(w, values.take(unpack(read(w), bits)) * scale[:, None])

    return run


def _encode(values: Array, narrow: str, fnuz: bool, saturating: bool, infinity_too: bool) -> Array:
    """Round to nearest even. An overflow gives NaN or infinity, unless the mode asks to saturate."""
    dtype = narrow_dtype(narrow, fnuz)
    limit = float(ml_dtypes.finfo(dtype).max)
    if bits_of(narrow) < 8 or (saturating and infinity_too):
        values = np.clip(values, -limit, limit)
    elif saturating:
        values = np.where(np.isfinite(values), np.clip(values, -limit, limit), values)
    return pack(values.astype(np.float32).astype(dtype).view(np.uint8), bits_of(narrow))


@instruction(rf"v_cvt_(scalef32_)?pk(\d*)_{_NARROW}_{_WIDE}", "valu", together=True)
def narrow_down(d: Decoder, scaled: str | None, packed: str, narrow: str, wide: str) -> Run:
    count, fnuz = int(packed or 2), d.machine.fnuz
    size, select = count * bits_of(narrow) // 8, d.numbers("op_sel", 4)
    byte = select[2] + 2 * select[3] if size == 1 else 2 * select[len(d.operands) - 1]
    if count == 2 and wide == "f32":
        sources = [d.source(operand, wide) for operand in d.operands[1:3]]
    else:
        sources = [d.source(d.operands[1], wide, n * DTYPES[wide].itemsize) for n in range(count)]
    scale, write = _scale(d, scaled), _store(d, "u8", size, byte)
    # Triton's test_typeconvert_downcast_clamping counts on this on gfx950, and excepts gfx1250.
    infinity_too = bool(scaled) and d.machine.gfx9

    def run(w: Wave) -> None:
        values = np.stack([source(w) for source in sources], 1).astype(np.float64) / scale(w)
        write(w, _encode(values, narrow, fnuz, bool(w.mode & FP16_OVERFLOW_BIT), infinity_too))

    return run
