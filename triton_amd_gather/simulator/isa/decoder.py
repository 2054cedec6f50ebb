"""Turns an instruction's operands into functions that read and write a wave, and finds its builder in the tables."""

import functools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..assembly import CODE_DISTANCE, split_operands
from ..errors import UnsupportedError
from ..formats import DTYPES, FLOATS, Array
from ..machines import Machine
from ..memory import CONSTANT_BASE, PRIVATE_APERTURE, SHARED_APERTURE
from ..operation import VGPR_BIT, Operation
from ..registers import EACH_LANE, constant_slot, view_slot
from ..wave import EXEC, M0, NULL, TTMP, VCC, Wave

Run = Callable[[Wave], object]
Read = Callable[[Wave], Array]
Write = Callable[[Wave, Array], None]
Builder = Callable[..., Run]

_NAMED = {
    "vcc": (VCC, 2), "vcc_lo": (VCC, 1), "vcc_hi": (VCC + 1, 1), "m0": (M0, 1), "null": (NULL, 1),
    "exec": (EXEC, 2), "exec_lo": (EXEC, 1), "exec_hi": (EXEC + 1, 1),
    "flat_scratch": (102, 2), "flat_scratch_lo": (102, 1), "flat_scratch_hi": (103, 1),
}  # fmt: skip
_APERTURES = {
    "src_shared_base": SHARED_APERTURE,
    "src_private_base": PRIVATE_APERTURE,
    "src_flat_scratch_base_lo": PRIVATE_APERTURE & 0xFFFFFFFF,
    "src_flat_scratch_base_hi": PRIVATE_APERTURE >> 32,
}
_REGISTER = re.compile(r"(v|a|s|ttmp)(?:(\d+)|\[(\d+):(\d+)\])(?:\.([lh]))?")
_WRAPPER = re.compile(r"(neg|abs|sext|lit|lit64)\((.*)\)")


@dataclass(frozen=True, slots=True)
class Operand:
    file: str  # "v", "s", or "" for a constant
    index: int = 0
    count: int = 1
    half: int | None = None  # byte offset of a true16 operand
    text: str = ""
    wrappers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Context:
    machine: Machine
    labels: dict[str, int]
    symbols: dict[str, int]
    accum_offset: int  # gfx9 keeps its accumulation registers after the ordinary ones, in one file
    vgprs: int
    operands: dict[str, Operand] = field(default_factory=dict)  # those parsed so far


def constant_bits(operand: Operand, kind: str) -> int:
    """An inline constant or literal as an operand of type `kind` sees it."""
    text, wide = operand.text, DTYPES[kind].itemsize == 8
    if text in _APERTURES:
        return _APERTURES[text]
    try:
        if "." in text:
            encoding = kind if kind in FLOATS else "f64" if wide else "f32"
            return int.from_bytes(np.array(float(text), DTYPES[encoding]).tobytes(), "little")
        value = int(text, 0)
    except ValueError:
        raise UnsupportedError(f"the operand {text} is not modelled") from None
    if kind == "f64" and text.startswith("0x") and value < 2**32 and "lit64" not in operand.wrappers:
        return value << 32  # a 32-bit literal is the high half of a double
    return value % (2**64 if wide else 2**32)


@functools.cache
def _name_and_encoding(opcode: str) -> tuple[str, str]:
    suffix = re.search(r"(_e32|_e64)?(_dpp|_sdwa)?$", opcode)
    assert suffix is not None
    return opcode[: suffix.start()], suffix[2] or ""


class Decoder:
    """One instruction being decoded. It notes the registers that the builder reads and writes."""

    def __init__(self, text: str, operation: Operation, context: Context) -> None:
        self.operation, self.context, self.machine = operation, context, context.machine
        self.lanes = context.machine.lanes
        opcode, self.texts, self.modifiers = split_operands(text)
        self.name, self.encoding = _name_and_encoding(opcode)
        self._operands: list[Operand] | None = None

    @property
    def operands(self) -> list[Operand]:
        if self._operands is None:
            self._operands = [self.parse(text) for text in self.texts]
        return self._operands

    def parse(self, text: str) -> Operand:
        known = self.context.operands
        return known.get(text) or known.setdefault(text, self._parse(text))

    def _parse(self, text: str, wrappers: tuple[str, ...] = ()) -> Operand:
        if ("@" in text or ".L" in text) and (distance := CODE_DISTANCE.match(text)):
            address = self._address_of(distance[1] or distance[2], text)
            return Operand("", text="0" if "@hi" in text or ">>" in text else str(address))
        if wrapper := _WRAPPER.fullmatch(text):
            return self._parse(wrapper[2], (wrapper[1], *wrappers))
        if text[0] == "|":
            return self._parse(text[1:-1], ("abs", *wrappers))
        if text[0] == "-" and not text[1].isdigit():
            return self._parse(text[1:], ("neg", *wrappers))
        if text in _NAMED:
            return Operand("s", *_NAMED[text], text=text, wrappers=wrappers)
        register = _REGISTER.fullmatch(text)
        if register is None:
            return Operand("", text=text, wrappers=wrappers)
        bank, single, first, last, half = register.groups()
        index = int(single or first) + {"a": self.context.accum_offset, "ttmp": TTMP}.get(bank, 0)
        count = 1 if single else int(last) - int(first) + 1
        file = "v" if bank in "va" else "s"
        if index + count > (self.context.vgprs if file == "v" else VGPR_BIT):
            raise UnsupportedError(f"{text} lies outside the registers that the kernel declares")
        return Operand(file, index, count, {"l": 0, "h": 2}.get(half), text, wrappers)

    def _address_of(self, name: str, text: str) -> int:
        if name in self.context.labels:
            return self.context.labels[name]
        if name not in self.context.symbols:
            raise UnsupportedError(f"the symbol {name} is not defined")
        # Of the number added to a symbol, 4 makes up for the literal's distance from the program counter.
        added = re.search(r"[+-]\d+$", text)
        return CONSTANT_BASE + self.context.symbols[name] + int(added[0] if added else 0) - 4

    def flag(self, name: str) -> bool:
        return self.modifiers.pop(name, None) is not None

    def number(self, name: str, default: int = 0) -> int:
        return int(self.modifiers.pop(name, str(default)), 0)

    def numbers(self, name: str, count: int, default: int = 0) -> list[int]:
        text = self.modifiers.pop(name, "")
        given = [int(digit) for digit in re.findall(r"\d+", text)] if text else []
        return given + [default] * (count - len(given))

    def ignore(self, *names: str) -> None:
        for name in names:
            self.modifiers.pop(name, None)

    def use(self, operand: Operand, write: bool = False, byte: int = 0, size: int | None = None) -> None:
        if operand.file and operand.text != "null":
            count = operand.count if size is None else -(-size // 4)
            registers = (1 << count) - 1 << operand.index + byte // 4 + (VGPR_BIT if operand.file == "v" else 0)
            if write:
                self.operation.writes |= registers
            else:
                self.operation.reads |= registers

    def view(self, operand: Operand, kind: str, byte: int = 0, axes: Any = None, write: bool = False) -> int:
        """The number of a view on a vector operand; by default, one element for each lane."""
        if operand.file != "v":
            raise UnsupportedError(f"{operand.text} stands where a vector register is needed")
        if axes is None:
            self.use(operand, write, byte, DTYPES[kind].itemsize)
        else:
            self.use(operand, write)
        start = 4 * operand.index + (byte if operand.half is None else operand.half + byte % 2)
        return view_slot(kind, start, axes or (EACH_LANE,))

    def block(self, operand: Operand, kind: str, write: bool = False) -> int:
        """The number of a [lane, element] view on all of a vector operand."""
        size = DTYPES[kind].itemsize
        return self.view(operand, kind, 0, (EACH_LANE, (4 * operand.count // size, 0, size)), write)

    def scalar(self, operand: Operand, kind: str = "u32") -> Callable[[Wave], int]:
        """Reads a scalar operand's bits as an unsigned integer."""
        if operand.text == "src_scc":
            return lambda w: w.scc
        if operand.file == "v":
            raise UnsupportedError(f"{operand.text} stands where a scalar is needed")
        if not operand.file or operand.text == "null":
            value = 0 if operand.file or operand.text == "off" else constant_bits(operand, kind)
            return lambda w: value
        self.use(operand)
        return _scalar_reader(operand.index, operand.count)

    def scalar_result(self, operand: Operand) -> Callable[[Wave, int], None]:
        self.use(operand, write=True)
        if operand.file != "s":
            raise UnsupportedError(f"{operand.text} stands where a scalar register is needed")
        self.operation.together &= operand.index < EXEC
        return _scalar_writer(operand.index, operand.count)

    def lane_mask(self, operand: Operand) -> Read:
        read = self.scalar(operand, "u64")
        return lambda w: w.flags(read)

    @property
    def vcc(self) -> Operand:
        return self.parse("vcc" if self.machine.gfx9 else "vcc_lo")

    @property
    def exec(self) -> Operand:
        return self.parse("exec" if self.machine.gfx9 else "exec_lo")

    def raw_source(self, operand: Operand, kind: str, byte: int = 0) -> Read:
        """Reads one element for each lane, `byte` bytes into any operand."""
        shift = 8 * byte
        if operand.file == "v":
            return _reader(self.view(operand, kind, byte))
        if not operand.file and operand.text != "src_scc":
            # gfx1250 reads a bf16 inline constant as the fp32 one (llvm/llvm-project#209861).
            encoding = "f32" if kind == "bf16" and not self.machine.gfx9 else kind
            if encoding != kind and "." in operand.text and not byte:
                warnings.warn(
                    f"LLVM miscompiled {self.operation.instruction}: gfx1250 keeps a bf16 constant in the upper half, "
                    f"so {operand.text} reads as zero here and on the hardware. Do this step in fp32",
                    RuntimeWarning,
                    stacklevel=1,
                )
            return _reader(constant_slot(kind, constant_bits(operand, encoding) >> shift))
        read = self.scalar(operand)
        return lambda w: w.spread(read, shift, kind)

    def source(self, operand: Operand, kind: str, byte: int = 0) -> Read:
        """As `raw_source`, with the operand's sign modifiers."""
        return with_signs(self.raw_source(operand, kind, byte), kind, operand.wrappers)

    def result(self, operand: Operand, kind: str, byte: int = 0) -> Write:
        """Writes one element for each active lane."""
        return _writer(self.view(operand, kind, byte, write=True))

    def block_result(self, operand: Operand, kind: str) -> Write:
        """Writes a [lane, element] array to the active lanes."""
        number = self.block(operand, kind, write=True)
        return lambda w, value: np.copyto(w.v[number], value, "unsafe", True if w.active is None else w.active[:, None])


@functools.cache
def _scalar_reader(index: int, count: int) -> Callable[[Wave], int]:
    return (lambda w: w.s[index]) if count == 1 else (lambda w: w.s[index] | w.s[index + 1] << 32)


@functools.cache
def _scalar_writer(index: int, count: int) -> Callable[[Wave, int], None]:
    def narrow(w: Wave, value: int) -> None:
        w.s[index] = value & 0xFFFFFFFF

    def wide(w: Wave, value: int) -> None:
        w.s[index], w.s[index + 1] = value & 0xFFFFFFFF, value >> 32 & 0xFFFFFFFF

    plain = narrow if count == 1 else wide

    def to_exec(w: Wave, value: int) -> None:
        plain(w, value)
        w.set_exec((w.s[EXEC] | w.s[EXEC + 1] << 32) & w.all_lanes)

    return to_exec if index >= EXEC else (lambda w, value: None) if index == NULL else plain


@functools.cache
def _reader(slot: int) -> Read:
    return lambda w: w.v[slot]


@functools.cache
def _writer(slot: int) -> Write:
    def write(w: Wave, value: Array) -> None:
        if w.active is None:
            w.v[slot][...] = value
        else:
            np.copyto(w.v[slot], value, "unsafe", w.active)

    return write


def with_signs(read: Read, kind: str, wrappers: tuple[str, ...]) -> Read:
    """Apply abs and neg, which act on the sign bit whatever the operand's type."""
    if "abs" not in wrappers and "neg" not in wrappers:
        return read
    dtype = DTYPES[kind]
    bits, sign = DTYPES[f"u{8 * dtype.itemsize}"], 1 << 8 * dtype.itemsize - 1
    keep, flip = bits.type(sign - 1 if "abs" in wrappers else 2 * sign - 1), bits.type(sign * ("neg" in wrappers))
    return lambda w: (read(w).view(bits) & keep ^ flip).view(dtype)


_BUILDERS: list[tuple[re.Pattern[str], str, bool, Builder]] = []


def instruction(pattern: str, kind: str, together: bool = False) -> Callable[[Builder], Builder]:
    """Register a builder for the opcodes that match. It is given the decoder and the pattern's groups.

    With `together`, what it returns must take a `WideWave` too.
    """

    def register(builder: Builder) -> Builder:
        _BUILDERS.append((re.compile(pattern), kind, together, builder))
        return builder

    return register


@functools.cache
def _find(name: str) -> tuple[str, bool, Builder, tuple[str, ...]]:
    for pattern, kind, together, builder in _BUILDERS:
        if match := pattern.fullmatch(name):
            return kind, together, builder, match.groups()
    raise UnsupportedError(f"unknown instruction {name}")


def build(decoder: Decoder) -> Run:
    decoder.operation.kind, decoder.operation.together, builder, groups = _find(decoder.name)
    run = builder(decoder, *groups)
    if decoder.modifiers:
        raise UnsupportedError(f"the modifier {', '.join(decoder.modifiers)} of {decoder.name} is not modelled")
    return run
