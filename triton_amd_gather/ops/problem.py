"""One fused matmul, on real or fake tensors, and its meaning in plain torch."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

KERNEL_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

Negative = Literal["wraps", "fails", "skips"]
"""What a negative index does: it counts from the end, is an error, or in an operand stands for a row of zeros."""


class Operand(NamedTuple):
    """`table`, or the rows `table[index]` of a matrix, perhaps transposed. A 2-D index gives a batch of matrices."""

    table: Tensor
    index: Tensor | None = None  # type: ignore[assignment]
    transposed: bool = False
    negative: Negative = "wraps"

    @property
    def shape(self) -> tuple[int, ...]:
        *batch, rows, columns = self.table.shape if self.index is None else (*self.index.shape, self.table.shape[1])
        return (*batch, columns, rows) if self.transposed else (*batch, rows, columns)

    def value(self) -> Tensor:
        rows = self.table if self.index is None else self.table[self.index]
        if self.index is not None and self.negative == "skips":
            rows = rows.masked_fill(self.index[..., None] < 0, 0)
        return rows.mT if self.transposed else rows

    def keeping(self, keep: Tensor) -> "Operand":
        """With zeros for the gathered rows where `keep` is false. An index that was out of range stays so."""
        assert self.index is not None and self.negative != "skips"
        count, index = self.table.shape[0], self.index.long()
        if self.negative == "wraps":
            index = torch.where(index < 0, index + count, index)
        index = index.masked_fill(index < 0, count).masked_fill(~keep.reshape(index.shape), -1)
        return self._replace(index=index, negative="skips")


class Scatter(NamedTuple):
    """Row `i` of a result goes to row `index[i]` of a copy of the matrix `dest`."""

    dest: Tensor
    index: Tensor
    accumulate: bool = False
    negative: Negative = "wraps"

    def of(self, rows: Tensor) -> Tensor:
        rows = rows.flatten(0, -2).to(self.dest.dtype)
        return self.dest.index_put((self.index,), rows, self.accumulate).contiguous()


def matmul_by_groups(left: Tensor, right: Tensor, offsets: Tensor) -> Tensor:
    """`torch._grouped_mm` of a matrix, for any type and strides, and with zeros past the last offset."""
    ends = offsets.clamp(min=0).tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    if right.dim() == 2:
        result = left.new_zeros(len(groups), left.shape[0], right.shape[1])
        for number, group in enumerate(groups):
            result[number] = left[:, group] @ right[group]
    else:
        result = left.new_zeros(left.shape[0], right.shape[2])
        for number, group in enumerate(groups):
            result[group] = left[group] @ right[number]
    return result


class Problem(NamedTuple):
    """`(left @ right + bias) * scale`, on its own or scattered. The operands are cast to `dtype` first."""

    left: Operand
    right: Operand
    dtype: torch.dtype
    offsets: Tensor | None = None
    """Where each group ends, as in `torch._grouped_mm`: along the rows if `right` is a batch, or else along the sum."""
    bias: Operand | None = None
    """A table that broadcasts, rows picked by a 1-D index, or `[groups, 1, n]` for groups of rows."""
    scale: Tensor | None = None
    """1-D, with a factor for each row of the result."""
    scatter: Scatter | None = None
    partial: bool = False
    """Whether the result is part of a sum, and so stays in float32."""
    keep: Tensor | None = None
    """1-D, and false for each row of the result that is set to zero, after the bias and the scale."""

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n, k."""
        return self.left.shape[-2], self.right.shape[-1], self.left.shape[-1]

    @property
    def grouping(self) -> str:
        """What is cut into groups: "none", the "batch" of a `bmm`, the "rows" or the "depth" of the sum."""
        if self.offsets is None:
            return "batch" if len(self.left.shape) == 3 else "none"
        return "rows" if len(self.right.shape) == 3 else "depth"

    @property
    def groups(self) -> int:
        if self.offsets is None:
            return self.left.shape[0] if self.grouping == "batch" else 1
        return self.offsets.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the product, before any scatter."""
        m, n, _ = self.sizes
        return (m, n) if self.grouping in ("none", "rows") else (self.groups, m, n)

    @property
    def gathered(self) -> list[Operand]:
        return [operand for operand in (self.left, self.right) if operand.index is not None]

    def empty_result(self) -> Tensor:
        if self.scatter:
            return self.scatter.dest.new_empty(self.scatter.dest.shape)
        return self.left.table.new_empty(self.shape, dtype=torch.float32 if self.partial else self.dtype)

    def in_two_steps(self, run: "Callable[[Problem], Tensor]") -> Tensor:
        """With the scatter left to torch."""
        assert self.scatter
        return self.scatter.of(run(self._replace(scatter=None, partial=self.scatter.dest.dtype != self.dtype)))

    def unfused(self, grouped: Callable[..., Tensor] = matmul_by_groups) -> Tensor:
        left, right = self.left.value().to(self.dtype), self.right.value().to(self.dtype)
        result = left @ right if self.offsets is None else grouped(left, right, self.offsets)
        if self.bias:
            bias = self.bias.value()
            if self.offsets is not None and self.grouping == "rows" and bias.dim() == 3:
                bias = torch.cat([bias[:, 0], bias.new_zeros(1, bias.shape[2])])[group_of_rows(self.offsets, len(left))]
            result = result + (bias if self.bias.index is None else bias.view(result.shape))
        if self.scale is not None:
            result = result * self.scale.view(*result.shape[:-1], 1)
        if self.keep is not None:
            result = result.where(self.keep.view(*result.shape[:-1], 1), 0)
        return self.scatter.of(result) if self.scatter else result.to(torch.float32 if self.partial else self.dtype)


def group_of_rows(offsets: Tensor, rows: int) -> Tensor:
    """A row past the last offset is in one more group."""
    return (torch.arange(rows, device=offsets.device)[:, None] >= offsets).sum(1)
