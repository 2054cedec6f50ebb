"""Element types by their ISA names."""

import functools
from typing import Any

import ml_dtypes
import numpy as np

Array = np.ndarray[Any, Any]

DTYPES: dict[str, np.dtype[Any]] = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "ui" for size in (1, 2, 4, 8)},
    **{f"b{8 * size}": np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"raw{size}": np.dtype(f"V{size}") for size in (1, 2, 4, 8, 12, 16, 24, 32, 64, 128)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
}
FLOATS = ("f16", "bf16", "f32", "f64")

# A NaN as fp32, fp16, bf16 and OCP fp8, and as an integer too large to be a valid offset.
POISON = 0x7FFF7FFF

_NARROW = {
    "f16": (np.float16, 16),
    "bf16": (ml_dtypes.bfloat16, 16),
    "fp8": (ml_dtypes.float8_e4m3fn, 8),
    "bf8": (ml_dtypes.float8_e5m2, 8),
    "fp8_fnuz": (ml_dtypes.float8_e4m3fnuz, 8),
    "bf8_fnuz": (ml_dtypes.float8_e5m2fnuz, 8),
    "e8m0": (ml_dtypes.float8_e8m0fnu, 8),
    "fp6": (ml_dtypes.float6_e2m3fn, 6),
    "bf6": (ml_dtypes.float6_e3m2fn, 6),
    "fp4": (ml_dtypes.float4_e2m1fn, 4),
}


class Windows(dict[int, Array]):
    """Views of some bytes by size: item i of each is the `size` bytes at offset i."""

    def __init__(self, data: Array) -> None:
        self._data = data

    def __missing__(self, size: int) -> Array:
        self[size] = window = np.ndarray((max(0, len(self._data) - size + 1),), f"V{size}", self._data, 0, (1,))
        return window


def narrow_dtype(name: str, fnuz: bool = False) -> np.dtype[Any]:
    return np.dtype(_NARROW[f"{name}_fnuz" if fnuz and name in ("fp8", "bf8") else name][0])


def bits_of(name: str) -> int:
    return _NARROW[name][1] if name in _NARROW else 8 * DTYPES[name].itemsize


@functools.cache
def values_of(name: str, fnuz: bool = False) -> Array:
    """The fp32 value of every bit pattern of a narrow format."""
    dtype = narrow_dtype(name, fnuz)
    with np.errstate(invalid="ignore"):
        return np.arange(1 << bits_of(name), dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def unpack(data: Array, bits: int) -> Array:
    """Split the bytes of the last axis into fields of `bits` bits, lowest first."""
    if bits == 8:
        return data
    if bits == 4:
        return np.stack([data & 15, data >> 4], -1).reshape(*data.shape[:-1], -1)
    fields = np.unpackbits(data, -1, bitorder="little").reshape(*data.shape[:-1], -1, bits)
    return np.packbits(fields, -1, bitorder="little")[..., 0]


def pack(fields: Array, bits: int) -> Array:
    """The inverse of `unpack`."""
    if bits == 8:
        return fields
    spread = np.unpackbits(fields[..., None], -1, count=bits, bitorder="little")
    return np.packbits(spread.reshape(*fields.shape[:-1], -1), -1, bitorder="little")
