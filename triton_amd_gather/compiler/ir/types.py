"""Questions about types, which the IR keeps as text."""

import math
import re
from dataclasses import dataclass, replace
from functools import lru_cache

from .syntax import split_list

_TENSOR = re.compile(r"tensor<((?:\d+x)*)(.*)>")
_POINTER = re.compile(r"!tt\.ptr<([^,]*)(?:,.*)?>")
_VECTOR = re.compile(r"vector<(\d+)x(.*)>")
_WIDTH = re.compile(r"(?:[su]?i|b?f)(\d+)")


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    element: str
    encoding: str | None = None

    def __str__(self) -> str:
        dimensions = "".join(f"{size}x" for size in self.shape)
        return f"tensor<{dimensions}{self.element}{', ' + self.encoding if self.encoding else ''}>"


@lru_cache(maxsize=4096)
def tensor_type(type: str) -> TensorType | None:
    """The parts of a tensor type, or None for any other type."""
    match = _TENSOR.fullmatch(type)
    if match is None:
        return None
    return TensorType(tuple(int(size) for size in match[1].split("x")[:-1]), *split_list(match[2]))


@dataclass(frozen=True)
class BufferType:
    """A buffer in LDS, or a view of one."""

    tile: TensorType

    def __str__(self) -> str:
        return f"!ttg.memdesc{str(self.tile).removeprefix('tensor')[:-1]}, #ttg.shared_memory, mutable>"


def buffer_type(type: str) -> BufferType | None:
    tile = _described(type, "!ttg.memdesc<")
    return BufferType(tile) if tile else None


def descriptor_block(type: str) -> TensorType | None:
    """The block of a tensor descriptor, or None for any other type."""
    return _described(type, "!tt.tensordesc<")


def _described(type: str, start: str) -> TensorType | None:
    if not type.startswith(start):
        return None
    inner = ", ".join(split_list(type[len(start) : -1])[:2])
    return tensor_type(inner) or tensor_type(f"tensor<{inner}>")


def shape_of(type: str) -> tuple[int, ...]:
    """A tensor's shape. A scalar has none."""
    tensor = tensor_type(type)
    return tensor.shape if tensor else ()


def layout_of(type: str) -> str:
    """The layout of a tensor that has one."""
    tensor = tensor_type(type)
    assert tensor and tensor.encoding
    return tensor.encoding


def with_layout(type: str, layout: str) -> str:
    """A scalar has none, and stays as it is."""
    tensor = tensor_type(type)
    return str(replace(tensor, encoding=layout)) if tensor else type


def element_type(type: str) -> str:
    tensor = tensor_type(type)
    return tensor.element if tensor else type


def with_element(type: str, element: str) -> str:
    """A type of the same shape and layout."""
    tensor = tensor_type(type)
    return str(replace(tensor, element=element)) if tensor else element


def byte_size(type: str) -> int:
    """Of a scalar, or of a whole tensor."""
    return math.prod(shape_of(type)) * bit_width(type) // 8


def pointee(type: str) -> str | None:
    """What a pointer, or a tensor of pointers, points to."""
    match = _POINTER.fullmatch(element_type(type))
    return match[1] if match else None


@lru_cache(maxsize=4096)
def bit_width(type: str) -> int:
    """The bits in a scalar or a vector, or in one element of a tensor."""
    if pointee(type):
        return 64
    if vector := _VECTOR.fullmatch(type):
        return int(vector[1]) * bit_width(vector[2])
    match = _WIDTH.match(element_type(type))
    if match is None:
        raise ValueError(f"{type} has no bit width")
    return int(match[1])
