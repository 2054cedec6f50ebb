"""Vector ALU instructions: the arithmetic table under every encoding (VOP3 modifiers, SDWA, DPP, true16, VOPD)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..formats import DTYPES, FLOATS, Array
from ..operation import Operation
from ..wave import Wave
from .arithmetic import OPERATIONS, Arithmetic, float_class, float_comparison, saturate
from .crosslane import Dpp
from .decoder import Context, Decoder, Operand, Read, Run, Write, build, instruction, with_signs

_SDWA_FIELDS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (2, 16), **{f"BYTE_{n}": (n, 8) for n in range(4)}}


class Lanewise:
    """The sources and destination of one instruction, with its encoding's selections applied."""

    def __init__(self, d: Decoder, operands: list[Operand], kinds: tuple[str, ...]) -> None:
        self.d = d
        *halves, self.result_half = d.numbers("op_sel", len(operands) + 1)[: len(operands) + 1]
        self.sources = [
            self._sdwa_source(operand, kind, position)
            if d.encoding == "_sdwa"
            else d.source(operand, kind, 2 * half if DTYPES[kind].itemsize == 2 else 0)
            for position, (operand, kind, half) in enumerate(zip(operands, kinds, halves, strict=True))
        ]
        self.dpp = Dpp(d) if d.encoding == "_dpp" else None
        if self.dpp:
            d.operation.together = False
            self.sources[0] = self.dpp.source(self.sources[0])

    def _sdwa_source(self, operand: Operand, kind: str, position: int) -> Read:
        byte, bits = _SDWA_FIELDS[self.d.modifiers.pop(f"src{position}_sel", "DWORD")]
        dtype = DTYPES[kind]
        if not operand.file and bits == 32:
            return self.d.source(operand, kind)
        field = self.d.raw_source(operand, f"{'i' if 'sext' in operand.wrappers else 'u'}{bits}", byte)
        return with_signs(lambda w: field(w).astype(f"u{dtype.itemsize}").view(dtype), kind, operand.wrappers)

    def result(self, kind: str, keeps_other_half: bool = False) -> Write:
        d, target = self.d, self.d.operands[0]
        if d.encoding == "_sdwa":
            write = self._sdwa_result(kind)
        elif DTYPES[kind].itemsize != 2:
            write = d.result(target, kind)
        elif d.machine.gfx9 and not keeps_other_half:
            write = self._placed(kind, 0, 16, "UNUSED_PAD")
        else:
            write = d.result(target, kind, 2 * self.result_half)
        return self.dpp.result(write) if self.dpp else write

    def _sdwa_result(self, kind: str) -> Write:
        byte, bits = _SDWA_FIELDS[self.d.modifiers.pop("dst_sel", "DWORD")]
        return self._placed(kind, byte, bits, self.d.modifiers.pop("dst_unused", "UNUSED_PRESERVE"))

    def _placed(self, kind: str, byte: int, bits: int, unused: str) -> Write:
        dtype, preserve = DTYPES[kind], unused == "UNUSED_PRESERVE"
        unsigned, field = DTYPES[f"u{8 * dtype.itemsize}"], DTYPES[f"{'i' if unused == 'UNUSED_SEXT' else 'u'}{bits}"]
        write = self.d.result(self.d.operands[0], f"u{bits}" if preserve else "u32", byte if preserve else 0)
        shift = 0 if preserve else 8 * byte

        def place(w: Wave, value: Array) -> None:
            value = value.astype(dtype, copy=False).view(unsigned).astype(field, copy=False)
            write(w, value.astype(np.uint32) << shift if shift else value)

        return place


def with_output_modifiers(d: Decoder, entry: Arithmetic) -> Arithmetic:
    scale, clamp = d.number("mul", 1) / d.number("div", 1), d.flag("clamp")
    function, kind = entry.function, entry.result
    if scale == 1 and not clamp:
        return entry

    def scaled(*values: Array) -> Any:
        result = function(*values).astype(DTYPES[kind]) * scale
        return np.fmin(np.fmax(result, 0), 1) if clamp else result

    def saturating(*values: Array) -> Any:
        return saturate(function(*(value.astype(np.int64) for value in values)), kind)

    if kind not in FLOATS and (kind[1:] == "64" or set(entry.sources) & set(FLOATS)):
        raise UnsupportedError(f"clamp on {d.name} is not modelled")
    return Arithmetic(kind, entry.sources, scaled if kind in FLOATS else saturating)


def _apply(entry: Arithmetic, sources: list[Read], write: Write) -> Run:
    function = entry.function
    if entry.result in FLOATS and len(sources) == 2:
        a, b = sources
        return lambda w: write(w, entry.evaluate(w, [a(w), b(w)]))
    if entry.result in FLOATS:
        return lambda w: write(w, entry.evaluate(w, [source(w) for source in sources]))
    if len(sources) == 1:
        (a,) = sources
        return lambda w: write(w, function(a(w)))
    if len(sources) == 2:
        a, b = sources
        return lambda w: write(w, function(a(w), b(w)))
    a, b, c = sources
    return lambda w: write(w, function(a(w), b(w), c(w)))


def _lanewise(d: Decoder, entry: Arithmetic) -> Run:
    operands = d.operands[1:]
    if len(operands) < len(entry.sources):
        operands.append(d.operands[0])
    lanewise = Lanewise(d, operands, entry.sources)
    # On gfx9 a 16-bit result clears the high half, unless the instruction has op_sel (LLVM's zeroesHigh16BitsOfDest).
    has_op_sel = (len(d.operands) == 4 and "legacy" not in d.name and "k_" not in d.name) or d.name in (
        "v_add_i16",
        "v_sub_i16",
    )
    return _apply(with_output_modifiers(d, entry), lanewise.sources, lanewise.result(entry.result, has_op_sel))


@instruction(f"v_({'|'.join(OPERATIONS)})", "valu", together=True)
def arithmetic(d: Decoder, name: str) -> Run:
    d.operation.together = not name.startswith("mbcnt")
    return _lanewise(d, OPERATIONS[name])


@instruction(r"v_bitop([23])_b(16|32)", "valu", together=True)
def truth_table(d: Decoder, inputs: str, bits: str) -> Run:
    """Bit 4a + 2b + c of the table is the result. With two inputs, c is zero."""
    table, count = d.number("bitop3"), int(inputs)
    outputs = [table >> (row << 3 - count) & 1 for row in range(1 << count)]
    # The same function as an XOR of ANDs, which needs few array operations.
    terms = [
        [n for n in range(count) if row >> count - 1 - n & 1]
        for row in range(1 << count)
        if sum(outputs[part] for part in range(row + 1) if part & row == part) % 2
    ]

    def function(*values: Array) -> Any:
        products = [functools.reduce(np.bitwise_and, [values[n] for n in term]) for term in terms if term]
        result = functools.reduce(np.bitwise_xor, products) if products else values[0] & 0
        return ~result if outputs[0] else result

    return _lanewise(d, Arithmetic(f"u{bits}", (f"u{bits}",) * count, function))


@instruction(r"v_cndmask_b(16|32)", "valu", together=True)
def select(d: Decoder, bits: str) -> Run:
    kind = f"u{bits}"
    lanewise = Lanewise(d, d.operands[1:3], (kind, kind))
    (off, on), write = lanewise.sources, lanewise.result(kind)
    condition = d.lane_mask(d.operands[3] if len(d.operands) > 3 else d.vcc)
    return lambda w: write(w, np.where(condition(w), on(w), off(w)))


@instruction(r"v_cmp(x?)_([a-z]+)_([iuf](?:16|32|64))", "valu", together=True)
def compare(d: Decoder, to_exec: str, relation: str, kind: str) -> Run:
    test = float_class if relation == "class" else float_comparison(relation)
    second = kind if relation != "class" else "u16" if kind == "f16" else "u32"
    lanewise = Lanewise(d, d.operands[-2:], (kind, second))
    (a, b), dpp = lanewise.sources, lanewise.dpp
    writes = [d.scalar_result(target) for target in d.operands[:-2] + [d.exec] * bool(to_exec)]

    def run(w: Wave) -> None:
        flags = test(a(w), b(w))
        if dpp:  # a lane that DPP switches off compares false
            flags &= dpp.writes(w)
        for write in writes:
            w.put_flags(write, flags)

    return run


def _with_flag(d: Decoder, kinds: tuple[str, ...], result: str, function: Callable[..., tuple[Any, Any]]) -> Run:
    """An instruction with a second, one-bit result, and perhaps a one-bit last source."""
    lanewise = Lanewise(d, d.operands[2 : 2 + len(kinds)], kinds)
    sources = lanewise.sources + [d.lane_mask(operand) for operand in d.operands[2 + len(kinds) :]]
    write, write_flags = lanewise.result(result), d.scalar_result(d.operands[1])

    def run(w: Wave) -> None:
        value, flags = function(*[source(w) for source in sources])
        write(w, value)
        w.put_flags(write_flags, flags)

    return run


@instruction(r"v_(add|sub)[cb]?(rev)?_co(?:_ci)?_u32", "valu", together=True)
def with_carry(d: Decoder, action: str, reverse: str | None) -> Run:
    clamp = d.flag("clamp")

    def function(a: Array, b: Array, carry: Any = 0) -> tuple[Any, Any]:
        a, b = (b, a) if reverse else (a, b)
        total = a.astype(np.int64) + b + carry if action == "add" else a.astype(np.int64) - b - carry
        return total.clip(0, 0xFFFFFFFF) if clamp else total, total >> 32 != 0

    return _with_flag(d, ("u32", "u32"), "u32", function)


@instruction(r"v_mad(?:_co)?_([iu])64_[iu]32", "valu", together=True)
def wide_multiply_add(d: Decoder, sign: str) -> Run:
    def function(a: Array, b: Array, c: Array) -> tuple[Any, Any]:
        product = a.astype(c.dtype) * b
        total = product + c
        carry = total.view(np.uint64) < c.view(np.uint64)
        return total, carry if sign == "u" else carry ^ (product < 0) ^ (c < 0)

    return _with_flag(d, (f"{sign}32", f"{sign}32", f"{sign}64"), f"{sign}64", function)


@instruction(r"v_div_scale_(f32|f64)", "valu", together=True)
def divide_scale(d: Decoder, kind: str) -> Run:
    return _with_flag(d, (kind,) * 3, kind, lambda value, *_: (value, np.zeros(len(value), bool)))


@instruction(r"v_swap_b(16|32)", "valu", together=True)
def swap(d: Decoder, bits: str) -> Run:
    read_a, read_b = (d.source(operand, f"u{bits}") for operand in d.operands)
    write_a, write_b = (d.result(operand, f"u{bits}") for operand in d.operands)

    def run(w: Wave) -> None:
        a = read_a(w).copy()
        write_a(w, read_b(w))
        write_b(w, a)

    return run


def dual(operation: Operation, context: Context) -> Run:
    """VOPD: two instructions that both read before either writes."""
    halves = []
    for text in operation.instruction.text.split("::"):
        half = Operation(operation.instruction)
        decoder = Decoder(text.strip().replace("v_dual_", "v_"), half, context)
        halves.append((build(decoder), half, decoder))
        operation.reads |= half.reads
        operation.writes |= half.writes
    operation.kind = "valu"
    (first, x, decoder), (second, y, _) = halves
    operation.together = x.together and y.together
    if not x.writes & y.reads:
        return lambda w: (first(w), second(w))
    number = decoder.block(decoder.operands[0], "u32")

    def run(w: Wave) -> None:
        target = w.v[number]
        old = target.copy()
        first(w)
        new, target[...] = target.copy(), old
        second(w)
        target[...] = new

    return run
