"""Turns a launch's Python arguments into what the kernel's argument segment holds, as Triton's HIP launcher does."""

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from .abi import Argument, Embedded, Pointer
from .allocations import Storage, is_tensor, storage_of, tensor_at
from .formats import DTYPES


def pointer_to(name: str, value: Any) -> Pointer:
    """Like Triton's launcher, this takes anything with a `data_ptr()`."""
    if not hasattr(value, "data_ptr"):
        raise TypeError(f"argument {name} must be a torch tensor or have data_ptr(), not {type(value).__name__}")
    if is_tensor(value):
        address = storage_of(value).address + value.storage_offset() * value.element_size()
        last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
        return Pointer(name, _on_host(name, value), address, max(last + 1, 0) * value.element_size())
    address = value.data_ptr()
    if not address:
        return Pointer(name, Storage(0, 0), 0, 0)
    if (tensor := tensor_at(address, value)) is None:
        raise ValueError(f"argument {name} points to {address:#x}, which no live tensor holds")
    storage = _on_host(name, tensor)
    return Pointer(name, storage, address, storage.address + storage.size - address)


def _on_host(name: str, tensor: Any) -> Storage:
    if is_tensor(tensor) and tensor.device.type != "cpu":
        raise ValueError(f"argument {name} is on {tensor.device}, but the simulator needs CPU tensors")
    return storage_of(tensor)


def _address(name: str, value: Any) -> Argument:
    if value is None:
        return bytes(8)
    if isinstance(value, int):
        tensor = tensor_at(value) if value else None
        return _scalar("u64", value) if tensor is None else Pointer(name, _on_host(name, tensor), value, 0)
    pointer = pointer_to(name, value)
    return pointer if pointer.address or is_tensor(value) else bytes(8)


def _scalar(kind: str, value: Any) -> bytes:
    if kind[0] in "iu":
        size = max(int(kind[1:]) // 8, 1)
        return (int(value) % 256**size).to_bytes(size, "little")
    if kind == "bf16":  # the launcher truncates
        return struct.pack("<f", value)[2:]
    with np.errstate(over="ignore"):
        return np.array(value, DTYPES[kind.replace("fp", "f")]).tobytes()


def _tdm_descriptor(name: str, descriptor: Any, layout: dict[str, Any], waves: int) -> Embedded:
    """The descriptor of one wave's share of the block. Waves split the outermost dimensions first."""
    block, element_bits = list(layout["block_size"]), layout["elem_bits"]
    for axis, extent in enumerate(block):
        share = waves if len(block) == 1 else min(waves, 1 << extent.bit_length() - 1)
        block[axis], waves = -(-extent // share), waves // share
    fields = [(0, 1), (127, 1), (128 + 16, int(math.log2(element_bits // 8)))]
    for interval, amount in layout.get("interval_padding_pairs") or []:
        interval, amount = interval * element_bits // 32, amount * element_bits // 32
        if interval and amount:
            fields += [(128 + 20, 1), (128 + 22, int(math.log2(interval)) - 1), (128 + 25, amount - 1)]
    fields += zip((128 + 48, 128 + 80, 384, 384 + 32, 512 + 48), reversed(descriptor.shape), strict=False)
    fields += zip((128 + 112, 128 + 128, 128 + 144, 384 + 112, 512 + 80), reversed(block), strict=False)
    fields += zip((128 + 160, 128 + 208, 384 + 64, 512), reversed(descriptor.strides[:-1]), strict=False)
    bits = sum(value << position for position, value in fields)
    return Embedded(bits.to_bytes(48 if len(block) <= 2 else 80, "little"), 8, pointer_to(name, descriptor.base))


def flatten(name: str, kind: Any, value: Any, layouts: Iterator[dict[str, Any]], waves: int) -> Iterator[Argument]:
    """`kind` is the parameter's entry in Triton's signature, and `layouts` has one entry for each TDM descriptor."""
    if isinstance(kind, tuple):
        for n, (inner_kind, inner) in enumerate(zip(kind, value, strict=True)):
            yield from flatten(f"{name}[{n}]", inner_kind, inner, layouts, waves)
    elif kind.startswith("tensordesc"):
        if layout := next(layouts, None):
            yield _tdm_descriptor(name, value, layout, waves)
        else:
            yield pointer_to(name, value.base)
            yield from (_scalar("i64", number) for number in (*value.shape, *value.strides))
            yield from (_scalar("i1", flag) for flag in (value.padding == "nan", value.round_f32_to_tf32))
        yield from (_scalar("i32", number) for number in value.shape)
        yield from (_scalar("i64", number) for number in value.strides)
    elif kind.startswith("*"):
        yield _address(name, value)
    elif kind != "constexpr":
        yield _scalar(kind, value)
