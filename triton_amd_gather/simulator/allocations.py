"""Finds the tensor behind a bare address, which a GPU's launcher has no need to do."""

import contextlib
import gc
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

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


def tensor_at(address: int, holder: object = None) -> Any:
    """A live tensor whose storage holds `address`, or None. An array counts if `holder` refers to it."""
    for candidate in itertools.chain(_near(holder), _tensors()):
        with contextlib.suppress(RuntimeError):  # a sparse or functional tensor has no storage
            storage = storage_of(candidate)
            if storage.address and 0 <= address - storage.address < storage.size:
                return candidate
    return None


def _near(holder: object) -> Iterator[Any]:
    level = [holder]
    for _ in range(_DEPTH):
        yield from (each for each in level if _is_real(each) or (type(each) is np.ndarray and each.flags.forc))
        level = [each for each in gc.get_referents(*level) if not callable(each)]


def _tensors() -> Iterator[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if "__torch_dispatch__" in dir(kind)}
    yield from (each for each in objects if type(each) in kinds and _is_real(each))


def _is_real(value: object) -> bool:
    """Fake tensors, and others that only stand for data, define `__torch_dispatch__`."""
    return is_tensor(value) and type(value).__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__  # type: ignore[attr-defined]
