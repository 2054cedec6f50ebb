"""Gathers of whole rows, and how one becomes an operand of a matmul."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..compat.torch.inductor_graphs import in_backward, size_hint, value_of
from ..ops.problem import KERNEL_DTYPES, Negative, Operand
from . import nodes
from .nodes import aten, equal


@dataclass(frozen=True)
class Gather:
    """`node` reads whole rows of `table`."""

    node: Node
    table: Node
    indices: tuple[Node | None, ...]
    """As in `table[indices]`."""
    dim: int | None = None
    """That of `torch.gather`, whose one index has an entry for each element."""
    via: Node | int | None = None
    """The rows are first picked by this index, or repeated so many times. Then `indices` apply."""


def _rearranged(table: Node) -> tuple[Node, Node | int] | None:
    """If a matrix exists only to be gathered from, and is rows of another: that one, and which rows."""
    if len(table.users) != 1 or value_of(table).dim() != 2:
        return None
    if (inner := _as_plain_gather(table)) and inner.dim is None and value_of(inner.table).dim() == 2:
        return (inner.table, inner.indices[0]) if nodes.is_index(inner.indices[0]) else None
    source = table
    while nodes.keeps_order(source):
        source = source.args[0]
    if source.target is aten.expand.default and value_of(source).dim() == 3:  # as `repeat_interleave` has it
        base, (rows, times, width) = source.args[0], value_of(source).shape
        while nodes.keeps_order(base) and value_of(base).dim() != 2:
            base = base.args[0]
        shapes = (tuple(value.shape) for value in value_of((source.args[0], base, table)))
        wanted = (rows, 1, width), (rows, width), (rows * times, width)
        return (base, times) if all(map(equal, shapes, wanted)) else None
    return None


def as_gather(node: Node) -> Gather | None:
    gather = _as_plain_gather(node)
    if gather and gather.dim is None and (rearranged := _rearranged(gather.table)):
        return replace(gather, table=rearranged[0], via=rearranged[1])
    return gather


def _as_plain_gather(node: Node) -> Gather | None:
    args: Any = node.args
    if node.target is aten.embedding.default:
        return Gather(node, args[0], (args[1],))
    if node.target in (aten.index.Tensor, aten._unsafe_index.Tensor):
        indices = list(args[1])
        while indices[-1] is None:
            indices.pop()
        used = sum(1 if i is None or nodes.is_index(i) else value_of(i).dim() for i in indices)  # A mask may use more.
        return Gather(node, args[0], tuple(indices)) if used < value_of(args[0]).dim() else None
    if node.target is aten.gather.default and (rank := value_of(args[0]).dim()) > 1:
        whole = args[1] % rank < rank - 1 and nodes.names_whole_rows(args[2], args[0])
        return Gather(node, args[0], (args[2],), args[1] % rank) if whole else None
    return None


def gathered_from(table: Node) -> int:
    """How many elements all the row gathers from `table` are likely to read."""
    return sum(size_hint(value_of(user).numel()) for user in table.users if as_gather(user))


class Rows(NamedTuple):
    """A gather as a matmul reads it. It holds nodes in a graph, and tensors when the replacement is traced."""

    table: Any
    indices: tuple[Any, ...]
    dim: int | None
    via: Any
    split: int
    """The dimensions of `table` from this one on make a row."""
    shape: tuple[Any, ...]
    """Of the operand, less the length of a row."""
    transposed: bool
    negative: Negative
    cast: torch.dtype | None
    """The type to give the whole table first, where that is less work than to cast rows in each tile."""
    factors: Any = None
    """One for each row, which the kernel applies to that row of the product."""
    masks: tuple[nodes.Mask, ...] = ()

    def operand(self) -> Operand:
        table, [index, *others] = self.table, self.indices
        leading, count = table.shape[: self.split], math.prod(table.shape[: self.split])
        if self.dim is not None:
            index = index[..., 0]
        if self.via is not None:
            index = self.via[index] if isinstance(self.via, Tensor) else index // self.via
        if others or self.split > 1:
            # The same gather, from a table of row numbers. Inductor computes it with no such table.
            numbers = torch.arange(count, device=table.device).view(leading)
            index = aten.index(numbers, self.indices) if self.dim is None else numbers.gather(self.dim, index)
        table = table if table.dim() == 2 else table.view(count, math.prod(table.shape[self.split :]))
        rows = Operand(table.to(self.cast or table.dtype), index.reshape(self.shape), self.transposed, self.negative)
        return rows.keeping(nodes.kept(self.masks)) if self.masks else rows


def operand(source: Rows | Tensor) -> Operand:
    return source.operand() if isinstance(source, Rows) else Operand(source)


def factors(source: Rows | Tensor) -> Tensor | None:
    return source.factors.flatten() if isinstance(source, Rows) and source.factors is not None else None


class Path(NamedTuple):
    """The views and casts between `source` and a matmul."""

    source: Node
    steps: tuple[Node, ...]
    """From `source` on."""
    factors: Node | None = None
    """Of the step that scales each row, if there is one."""
    masks: tuple[nodes.Mask, ...] = ()


def path_to(node: Node, dtype: torch.dtype, may_scale: bool = False, may_mask: bool = False) -> Path:
    """The kernel rounds only once, to `dtype`, so the path has no cast that rounds otherwise."""
    steps, factors, width = list[Node](), None, tuple(value_of(node).shape[-1:])
    while True:
        masked = nodes.masked_rows(node) if may_mask else None
        is_exact = nodes.is_cast(node) and value_of(node).dtype in (dtype, torch.float32)
        scaled = nodes.scaled_rows(node) if may_scale and factors is None else None
        if is_exact or nodes.keeps_order(node) or nodes.transposes(node):
            source = node.args[0]
        elif scaled and equal(tuple(value_of(node).shape[-1:]), width):
            source, factors = scaled
        elif masked:
            source = masked[0]
        else:
            break
        steps.insert(0, node)
        node = source
    masks = _masks_of_rows(steps)
    if masks is None or (factors is not None and any(map(nodes.transposes, steps))):
        return path_to(steps[-1], dtype)
    return Path(node, tuple(steps), factors, masks)


def _masks_of_rows(steps: list[Node]) -> tuple[nodes.Mask, ...] | None:
    """None if a step masks other rows than those that the matmul takes, before it transposes them."""
    upright = list(itertools.takewhile(lambda step: not nodes.transposes(step), steps))
    masks = {step: masked[1] for step in steps if (masked := nodes.masked_rows(step))}
    if masks and sum(map(nodes.transposes, steps)) > 1:
        return None
    alike = all(step in upright and equal(*(v.shape[-1] for v in value_of((step, upright[-1])))) for step in masks)
    return tuple(masks.values()) if alike else None


def is_transposed(path: Path) -> bool | None:
    """None if a view mixes rows and columns after they were swapped."""
    transposed = False
    for step in path.steps:
        if nodes.transposes(step):
            transposed = not transposed
        elif transposed and not equal(*(tuple(value.shape[-2:]) for value in value_of((step.args[0], step)))):
            return None
    return transposed


def _split(gather: Gather, width: int) -> int | None:
    """Where the table's shape divides into rows of `width` elements, if it can be viewed as such rows."""
    table = value_of(gather.table)
    shape, strides = tuple(table.shape), table.stride()
    first = len(gather.indices) if gather.dim is None else len(shape) - 1
    split = next((d for d in range(first, len(shape)) if equal(math.prod(shape[d:]), width)), None)
    merged = (d for d in range(1, len(shape)) if d != split)
    viewable = all(equal(strides[d - 1], shape[d] * strides[d]) or equal(shape[d - 1], 1) for d in merged)
    return split if viewable else None


def as_rows(gather: Gather, shape: tuple[Any, ...], transposed: bool, dtype: torch.dtype) -> Rows | str:
    """`gather` as an operand of that shape and type, or why it cannot be one."""
    table, indices = value_of(gather.table), [index for index in gather.indices if index is not None]
    if table.dtype not in KERNEL_DTYPES:
        return f"the kernel takes float16, bfloat16 and float32, not {table.dtype}"
    if not all(map(nodes.is_index, indices)):
        return "a boolean mask picks the rows; index with `mask.nonzero(as_tuple=True)` instead"
    if elsewhere := [index.device for index in value_of(indices) if index.device != table.device]:
        return f"the index is on {elsewhere[0]}; move it to {table.device}"
    *batch, height, width = shape
    if transposed:
        height, width = width, height
    if any(equal(size, 0) for size in (*table.shape, *shape)):
        return "there is nothing to multiply"
    if (split := _split(gather, width)) is None:
        return "the table cannot be viewed as the rows that the matmul takes"
    cast = dtype if dtype.itemsize < table.dtype.itemsize and not _is_sparse(gather) else None
    negative = nodes.negative(gather.node.args[0] if isinstance(gather.via, Node) else gather.node)
    picked = gather.table, gather.indices, gather.dim, gather.via
    return Rows(*picked, split, (*batch, height), transposed, negative, cast)


def _is_sparse(gather: Gather, share: int = 1) -> bool:
    gathered = max(gathered_from(gather.table), size_hint(value_of(gather.node).numel()))
    return size_hint(value_of(gather.table).numel()) > share * gathered


def backward_reads(gather: Gather) -> bool:
    """Whether the backward graph needs rows that the forward graph gathers."""
    return not in_backward(gather.node) and any(map(in_backward, nodes.readers(gather.node)))


def is_lost_before_backward(gather: Gather) -> bool:
    needed = [node for node in (gather.table, gather.via, *gather.indices) if isinstance(node, Node)]
    needed += [source for step in nodes.carriers(gather.node) for source in step.all_input_nodes]  # factors and masks
    return backward_reads(gather) and any(map(nodes.is_overwritten, needed))


def table_costs_more(gather: Gather) -> str | None:
    """The kernel needs the whole table in memory, and a backward graph that gathers again keeps it there."""
    root = nodes.root_of(gather.table)
    others = (user for user in nodes.readers(root) if not as_gather(user) and in_backward(user) == in_backward(root))
    if _is_sparse(gather) and nodes.is_elementwise(root) and not any(others):
        return "the whole table would have to be computed, in place of the rows that are gathered"
    if _is_sparse(gather, 2) and backward_reads(gather) and root.op != "placeholder":
        return "the backward graph would keep the whole table alive, in place of a few of its rows"
    return None
