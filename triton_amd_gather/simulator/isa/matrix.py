"""MFMA and WMMA. Layouts follow AMD's matrix instruction calculator and its rocjitsu emulator.

A lane holds one row of A, or one column of B. The groups of lanes that hold the same row take turns along k.

As in rocjitsu, an element's value does not depend on its row or column. numpy's fp32 product does on some processors,
so each instruction sums in fp64 and rounds once.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..errors import UnsupportedError
from ..formats import DTYPES, Array, bits_of, unpack, values_of
from ..wave import Wave
from .arithmetic import saturate
from .decoder import Decoder, Operand, Read, Run, instruction

_FORMAT_CODES = ("fp8", "bf8", "fp6", "bf6", "fp4")
_SCALE_FORMATS = {"MATRIX_SCALE_FMT_E8": "e8m0", "MATRIX_SCALE_FMT_E4M3": "fp8"}


def _factor(d: Decoder, operand: Operand, kind: str, rows: int, depth: int, blocks: int = 1, turn: int = 0) -> Read:
    """Reads A or B as [wave, block, row, k].

    `turn` is how many k a lane group holds in a row; by default all of its own.
    """
    stored = {"xf32": "f32"}.get(kind, kind)
    groups, bits = d.lanes // (rows * blocks), bits_of(stored)
    each = depth // groups
    turn = min(turn or each, each)
    turn_bytes, shape = turn * bits // 8, (-1, blocks, rows, depth)
    axes = (0, d.lanes, 0), (blocks, rows, 0), (rows, 1, 0), (each // turn, 0, turn_bytes), (groups, rows * blocks, 0)
    number = d.view(operand, f"raw{turn_bytes}", 0, axes)
    if kind == "xf32":  # keeps ten bits of mantissa
        return lambda w: (w.v[number].copy().view(np.uint32) & 0xFFFFE000).view(np.float32).astype(float).reshape(shape)
    if stored in ("f32", "f64", "i8", "u8"):
        dtype = DTYPES[stored]
        return lambda w: w.v[number].copy().view(dtype).astype(float, copy=False).reshape(shape)
    decode = _decoder(kind, d.machine.fnuz, shape)
    return lambda w: decode(w.v[number].tobytes())


@functools.cache
def _decoder(kind: str, fnuz: bool, shape: tuple[int, ...]) -> Callable[[bytes], Array]:
    with np.errstate(invalid="ignore"):
        values, bits = values_of(kind, fnuz).astype(float), bits_of(kind)
    unit = DTYPES["u16" if bits == 16 else "u8"]

    @functools.lru_cache(maxsize=32)  # a fragment serves several instructions in a row
    def decode(data: bytes) -> Array:
        fields = np.frombuffer(data, unit)
        return values.take(fields if bits >= 8 else unpack(fields, bits)).reshape(shape)

    return decode


@functools.cache
def _result_order(lanes: int, result: str, side: int, blocks: int) -> Array:
    """For each lane and element of an accumulator, its place in the flattened [block, row, column] product."""
    lane, element = np.arange(lanes)[:, None], np.arange(blocks * side * side // lanes)
    column, group, groups = lane % side, lane // side, lanes // side
    if side == 4:
        block, row = (group % 4, group // 4) if result == "f64" else (group, element)
    else:
        run = 8 if lanes == 32 else 1 if result == "f64" else 4  # consecutive rows in one lane
        block, within = np.divmod(element, side // groups)
        row = (within // run * groups + group) * run + within % run
    return np.asarray((block * side + row) * side + column).ravel()


def _accumulate(d: Decoder, a: Read, b: Read, result: str, start: str, side: int, blocks: int = 1) -> Run:
    """D = A B + C, whatever EXEC holds."""
    order, dtype, start_dtype = _result_order(d.lanes, result, side, blocks), DTYPES[result], DTYPES[start]
    raw = f"raw{4 * d.operands[0].count}"
    target, raw_dtype = d.view(d.operands[0], raw, write=True), DTYPES[raw]
    in_registers = d.operands[3].file == "v"
    addend = d.source(d.operands[3], f"raw{4 * d.operands[3].count}" if in_registers else start)
    integer, clamp = result == "i32", d.flag("clamp")

    def run(w: Wave) -> None:
        total = (a(w) @ b(w).swapaxes(2, 3)).reshape(-1, len(order)).take(order, 1).reshape(w.lanes, -1)
        total += addend(w).copy().view(start_dtype).reshape(w.lanes, -1) if in_registers else addend(w)[:, None]
        if integer:
            total = saturate(total, "i32") if clamp else total.astype(np.int64)
        w.v[target][...] = total.astype(dtype, copy=False).ravel().view(raw_dtype)
        w.count_matrix()

    return run


def _scaled(factor: Read, scales: Read) -> Read:
    """`scales` gives [wave, row, block of k]."""

    def read(w: Wave) -> Array:
        values, scale = factor(w), scales(w)
        return np.asarray((values.reshape(*scale.shape, -1) * scale[..., None]).reshape(values.shape))

    return read


@instruction(
    r"v_mfma_(f32|i32|f64)_(\d+)x\d+x(\d+)(?:_\d+b)?_?(f16|bf16|f32|xf32|f64|i8|[fb][pf]8_[fb][pf]8)(?:_1k)?",
    "matrix",
    together=True,
)
def mfma(d: Decoder, result: str, side: str, k: str, kinds: str) -> Run:
    rows, depth = int(side), int(k)
    blocks = d.operands[0].count * 4 // DTYPES[result].itemsize * d.lanes // rows**2
    a, b = (
        _factor(d, operand, kind, rows, depth, blocks)
        for operand, kind in zip(d.operands[1:3], kinds.split("_") * 2, strict=False)
    )
    # cbsz and abid give one block of A to a group of blocks; blgp rearranges the lanes of B.
    group, chosen, pattern = 1 << d.number("cbsz"), d.number("abid"), d.number("blgp")
    if group > 1 and blocks > 1:
        a = _of_blocks(a, np.arange(blocks) // group * group + chosen)
    if pattern:
        lane = np.arange(blocks) * rows
        if rows * blocks != d.lanes or (rows == 32 and pattern > 2):
            raise UnsupportedError(f"blgp:{pattern} on {d.name} is not modelled")
        origin = {1: lane % 32, 2: lane % 32 + 32, 3: (lane + 16) % 64}.get(pattern, lane % 16 + 16 * (pattern - 4))
        b = _of_blocks(b, origin // rows)
    return _accumulate(d, a, b, result, result, rows, blocks)


def _of_blocks(factor: Read, blocks: Array) -> Read:
    return lambda w: factor(w).take(blocks, 1)


def _mfma_scales(d: Decoder, operand: Operand, byte: int, rows: int) -> Read:
    """Each lane holds the scale of one row for 32 k. An inline float constant gives its exponent."""
    read, powers = d.raw_source(operand, "u32"), values_of("e8m0")
    shift, groups = 23 if "." in operand.text else 8 * byte, d.lanes // rows
    return lambda w: powers.take(read(w) >> shift & 255).reshape(-1, groups, rows).swapaxes(1, 2)


@instruction(r"v_mfma_(scale_)?f32_(\d+)x\d+x(\d+)_f8f6f4", "matrix", together=True)
def mfma_any_format(d: Decoder, scaled: str | None, side: str, k: str) -> Run:
    rows, depth, factors = int(side), int(k), []
    low, high = d.numbers("op_sel", 2), d.numbers("op_sel_hi", 2)
    for n, field in enumerate(("cbsz", "blgp")):
        kind = _FORMAT_CODES[d.number(field)]
        factor = _factor(d, d.operands[1 + n], kind, rows, depth, turn=16 if bits_of(kind) == 8 else 32)
        if scaled:
            factor = _scaled(factor, _mfma_scales(d, d.operands[4 + n], low[n] + 2 * high[n], rows))
        factors.append(factor)
    return _accumulate(d, factors[0], factors[1], "f32", "f32", rows)


@instruction(
    r"v_wmma_(f32|f16|bf16|bf16f32|i32|f64)_16x16x(\d+)_(f16|bf16|f32|f64|iu8|[fb][pf]8_[fb][pf]8)",
    "matrix",
    together=True,
)
def wmma(d: Decoder, result: str, k: str, kinds: str) -> Run:
    d.ignore("matrix_a_reuse", "matrix_b_reuse")
    names = kinds.split("_") * 2
    if kinds == "iu8":
        names = ["i8" if signed else "u8" for signed in d.numbers("neg_lo", 2)]
    a, b = (_factor(d, d.operands[1 + n], names[n], 16, int(k), turn=8) for n in (0, 1))
    result, start = ("bf16", "f32") if result == "bf16f32" else (result, result)
    return _accumulate(d, a, b, result, start, 16)


def _wmma_scales(d: Decoder, operand: Operand, side: str, count: int, rows: int) -> Read:
    """A lane's bytes are the scales of one row, and a modifier picks the half of the wave that holds them."""
    first = 16 * (d.modifiers.pop(f"matrix_{side}_scale", "") == "MATRIX_SCALE_ROW1") * (rows == 16)
    name = d.modifiers.pop(f"matrix_{side}_scale_fmt", "MATRIX_SCALE_FMT_E8")
    if name not in _SCALE_FORMATS:
        raise UnsupportedError(f"the scale format {name} is not modelled")
    values, read = values_of(_SCALE_FORMATS[name]), d.raw_source(operand, f"u{8 * count}")
    if operand.file != "v":  # a scalar's low byte serves every k, and the constant 0 means no scaling
        unscaled = operand.text == "0"
        return lambda w: (np.ones(w.lanes) if unscaled else values[read(w) & 255])[::32, None, None]
    return lambda w: values.take(read(w).copy().view(np.uint8).reshape(-1, 32, count)[:, first : first + rows])


def _stacked(d: Decoder, operand: Operand) -> Read:
    """32 rows of fp4 are two fragments of 16, one after the other in the registers."""
    halves = [replace(operand, index=operand.index + 8 * n, count=8) for n in (0, 1)]
    low, high = (_factor(d, half, "fp4", 16, 128, turn=32) for half in halves)
    return lambda w: np.concatenate([low(w), high(w)], 1)


@instruction(r"v_wmma_(?:scale(16|)_)?f32_(16|32)x16x128_(f8f6f4|f4)", "matrix", together=True)
def wmma_any_format(d: Decoder, scale_block: str | None, height: str, formats: str) -> Run:
    d.ignore("matrix_a_reuse", "matrix_b_reuse")
    factors = []
    for operand, side, rows in zip(d.operands[1:3], "ab", (int(height), 16), strict=True):
        kind = "fp4" if formats == "f4" else d.modifiers.pop(f"matrix_{side}_fmt", "FP8")[-3:].lower()
        turn = 16 if bits_of(kind) == 8 else 32
        factor = _stacked(d, operand) if rows == 32 else _factor(d, operand, kind, 16, 128, turn=turn)
        if scale_block is not None:
            scales = d.operands[4 if side == "a" else 5]
            factor = _scaled(factor, _wmma_scales(d, scales, side, 8 if scale_block else 4, rows))
        factors.append(factor)
    return _accumulate(d, factors[0], factors[1], "f32", "f32", 16, int(height) // 16)
