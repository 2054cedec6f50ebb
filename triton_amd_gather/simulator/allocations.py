"""Finds the tensor behind a bare address, which a GPU's launcher has no need to do."""

import contextlib
import ctypes
import gc
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .formats import Array

_DEPTH = 4  # of the attributes that are searched before the whole heap is


@dataclass(frozen=True)
class Storage:
    """A tensor's whole allocation."""

    address: int
    size: int
    dtype: Any = field(default=None, compare=False)  # the tensor's, or None for the simulator's own buffers


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and issubclass(type(value), sys.modules["torch"].Tensor)


def storage_of(tensor: Any) -> Storage:
    if isinstance(tensor, np.ndarray):
        return Storage(tensor.ctypes.data, tensor.nbytes, tensor.dtype)
    storage = tensor.untyped_storage()
    return Storage(storage.data_ptr(), storage.nbytes(), tensor.dtype)


def bytes_of(storage: Storage) -> Array:
    return np.asarray((ctypes.c_uint8 * storage.size).from_address(storage.address))


def tensor_at(address: int, holder: object = None) -> Any:
    """A live tensor whose storage holds `address`, or None. An array counts if `holder` refers to it."""
    candidates = itertools.chain(_with_storage(_near(holder)), live_tensors())
    return next((tensor for tensor, storage in candidates if 0 <= address - storage.address < storage.size), None)


def live_tensors() -> Iterator[tuple[Any, Storage]]:
    """Views as plain bytes come last, as they say least about a storage's elements."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if _is_real(kind)}
    found = _with_storage(each for each in objects if type(each) in kinds)
    yield from sorted(found, key=lambda each: str(each[1].dtype) == "torch.uint8")


def _with_storage(tensors: Iterator[Any]) -> Iterator[tuple[Any, Storage]]:
    for tensor in tensors:
        with contextlib.suppress(RuntimeError):  # a sparse or functional tensor has none
            if (storage := storage_of(tensor)).address:
                yield tensor, storage


def _near(holder: object) -> Iterator[Any]:
    level = [holder]
    for _ in range(_DEPTH):
        yield from (each for each in level if _is_real(type(each)) or (type(each) is np.ndarray and each.flags.forc))
        level = [each for each in gc.get_referents(*level) if not callable(each)]


def _is_real(kind: Any) -> bool:
    """Fake tensors, and others that only stand for data, define `__torch_dispatch__`."""
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and issubclass(kind, tensor) and kind.__torch_dispatch__ is tensor.__torch_dispatch__
