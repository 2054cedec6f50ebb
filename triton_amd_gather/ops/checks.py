"""The argument checks that the operators share."""

from typing import Any

import torch
from torch import Tensor

from .problem import Scatter

_INTEGERS = ("index", "dest_index", "offsets")


class Checks:
    def __init__(self, op: str, input: Tensor, **others: Tensor | None) -> None:
        """Checks each tensor's device and type."""
        self.op = op
        for name, tensor in others.items():
            if tensor is None:
                continue
            if tensor.device != input.device:
                raise ValueError(f"{op}: {name} is on {tensor.device}, but input is on {input.device}")
            if name in _INTEGERS and tensor.dtype not in (torch.int32, torch.int64):
                raise TypeError(f"{op}: {name} must be int32 or int64, not {tensor.dtype}")
            alike = (input.dtype, torch.float32) if name == "scale" else (input.dtype,)
            if name not in _INTEGERS and tensor.dtype not in alike:
                raise TypeError(f"{op}: {name} is {tensor.dtype}, but input is {input.dtype}")
        self.shape("input", input, (None, None), "[rows, K]")

    def shape(self, name: str, tensor: Tensor | None, shape: tuple[Any, ...], meaning: str) -> None:
        """None in `shape` stands for any size."""
        if tensor is None:
            return

        def message() -> str:
            return f"{self.op}: {name} must have the shape {meaning}, not {list(tensor.shape)}"

        torch._check_value(tensor.dim() == len(shape), message)
        for size, wanted in zip(tensor.shape, shape, strict=True):
            torch._check_value(wanted is None or size == wanted, message)

    def scatter(
        self, dest: Tensor | None, dest_index: Tensor | None, accumulate: bool, rows: tuple[int, ...], n: int
    ) -> Scatter | None:
        if (dest is None) != (dest_index is None) or (accumulate and dest is None):
            raise ValueError(f"{self.op}: dest and dest_index go together, and accumulate needs both")
        if dest is None or dest_index is None:
            return None
        self.shape("dest", dest, (None, n), f"[rows, N = {n}]")
        self.shape("dest_index", dest_index, rows, f"of index, {list(rows)}")
        return Scatter(dest, dest_index.flatten(), accumulate)
