"""What LDS and global instructions share: the shape of their data, and the atomic operations."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..formats import DTYPES, Array
from ..wave import Wave
from .arithmetic import fmax, fmin
from .decoder import Decoder, Operand, Read

_GFX9_NAMES = {
    "ubyte": "u8", "sbyte": "i8", "byte": "b8", "ushort": "u16", "sshort": "i16", "short": "b16",
    "dword": "b32", "dwordx2": "b64", "dwordx3": "b96", "dwordx4": "b128",
}  # fmt: skip
DATA = rf"((?:d16_(?:hi_)?)?(?:{'|'.join(_GFX9_NAMES)}|[biu]\d+)(?:_d16(?:_hi)?)?)"

# Takes the lanes that were served (None for all) and their raw items.
Deliver = Callable[[Wave, Array | None, Array], None]


class Data:
    """The data of a load or store, from the end of its name."""

    def __init__(self, name: str) -> None:
        core = re.sub(r"_?d16_?(hi_?)?", "", name)
        core = _GFX9_NAMES.get(core, core)
        self.size, self.signed = int(core[1:]) // 8, core[0] == "i"
        self.half = None if "d16" not in name else 2 if "hi" in name else 0

    def source(self, d: Decoder, operand: Operand) -> Read:
        number = d.view(operand, f"raw{self.size}", self.half or 0)
        return lambda w: w.v[number]

    def destination(self, d: Decoder, operand: Operand, byte: int = 0) -> Deliver:
        narrow = DTYPES[f"{'i' if self.signed else 'u'}{8 * self.size}"] if self.size < 4 else None
        half = self.half if operand.half is None else operand.half
        whole = Operand("v", operand.index, operand.count)
        number = d.view(whole, "u32" if narrow else f"raw{self.size}", byte, write=True)

        def deliver(w: Wave, lanes: Array | None, items: Array) -> None:
            if narrow:
                items = items.view(narrow)
                if half is not None:  # with SRAM ECC, which these targets have, the other half is not kept
                    items = items.astype(np.uint16).astype(np.uint32) << 8 * half
            w.v[number][... if lanes is None else lanes] = items

        return deliver


_ATOMICS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "rsub": lambda old, x: x - old, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "min": np.minimum, "max": np.maximum, "swap": lambda old, x: x,
    "inc": lambda old, x: np.where(old >= x, 0, old + 1),
    "dec": lambda old, x: np.where((old == 0) | (old > x), x, old - 1),
    "cmpswap": lambda old, new, expected: np.where(old == expected, new, old),
}  # fmt: skip


class Atomic:
    """A read-modify-write, from the part of its name after `atomic_` or `ds_`."""

    def __init__(self, name: str) -> None:
        match = re.fullmatch(r"(pk_)?([su](?=m))?([a-z]+)(?:_num)?(?:_(x2|[biuf]\d+|bf16))?", name)
        if match is None or match[3] not in _ATOMICS:
            raise UnsupportedError(f"the atomic {name} is not modelled")
        packed, sign, self.action, kind = match.groups()
        if kind in (None, "x2"):
            kind = f"{'i' if sign == 's' else 'u'}{64 if kind else 32}"
        self.dtype = DTYPES[kind]
        self.size = self.dtype.itemsize * (2 if packed else 1)
        self.function = _ATOMICS[self.action]
        if kind[0] == "f":
            self.function = {"min": fmin, "max": fmax}.get(self.action, self.function)

    def apply(self, memory: Array, offsets: Array, operands: list[Array]) -> Array:
        """Update raw items of `memory` lane by lane, and return what each lane found."""
        found, waiting = np.empty(len(offsets), memory.dtype), np.arange(len(offsets))
        while len(waiting):
            first = np.unique(offsets[waiting], return_index=True)[1]
            lanes = waiting[first]
            old = found[lanes] = memory[offsets[lanes]]
            new = self.function(old.view(self.dtype), *(operand[lanes].view(self.dtype) for operand in operands))
            memory[offsets[lanes]] = new.astype(self.dtype).view(memory.dtype)
            waiting = np.delete(waiting, first)
        return found
