"""Finds a row gather that feeds a matmul, and the scatter after it, in an ATen graph. Nothing is edited here."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..compat.torch.inductor_graphs import (
    in_backward,
    is_view,
    mutates_inputs_afterwards,
    size_hint,
    value_of,
    written_as,
)
from ..ops.problem import KERNEL_DTYPES

aten = torch.ops.aten

MATMULS = (aten.mm.default, aten.addmm.default)
_SAME_ORDER = {
    aten.view, aten._unsafe_view, aten.reshape, aten.squeeze, aten.unsqueeze, aten.alias, aten.clone, aten.expand,
}  # fmt: skip
_LIKE_POINTWISE = {torch.ops.prims.convert_element_type, aten.cat, aten.constant_pad_nd}
_REJECT_NEGATIVES = {aten.index_select, aten.embedding, aten.index_add, aten.index_add_, aten.index_copy,
                     aten.index_copy_, aten.embedding_dense_backward}  # fmt: skip


@dataclass(frozen=True)
class Rows:
    """Whole rows of `tensor`, which `node` reads or writes."""

    node: Node
    tensor: Node
    index: Node
    accumulate: bool = False

    @property
    def wraps(self) -> bool:
        """Decomposition turns the ops that reject a negative index into those that count it from the end."""
        return not {written_as(self.node), _packet(self.node)} & _REJECT_NEGATIVES


@dataclass(frozen=True)
class Match:
    gather: Rows
    views: tuple[Node, ...]
    """Between the gather and the matmul."""
    matmul: Node
    weight: Node
    bias: Node | None
    bias_add: Node | None
    """The node that adds the bias, unless the matmul does."""
    scatter: Rows | None
    backward_users: bool
    """Whether the backward graph reads the gathered rows too."""


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _equal(a: Any, b: Any) -> bool:
    return statically_known_true(sym_eq(a, b))


def _keeps_order(node: Node) -> bool:
    """Whether `node` has the elements of its first argument, in the same order."""
    if _packet(node) not in _SAME_ORDER:
        return False
    before, after = value_of((node.args[0], node))
    return before.dtype == after.dtype and _equal(before.numel(), after.numel())


def _row_index(indices: Any) -> Node | None:
    first, *rest = indices
    is_integer = first is not None and value_of(first).dtype in (torch.int32, torch.int64)
    return first if is_integer and not any(rest) else None


def _as_gather(node: Node) -> Rows | None:
    args: Any = node.args
    if node.target is aten.embedding.default:
        return Rows(node, args[0], args[1])
    if node.target in (aten.index.Tensor, aten._unsafe_index.Tensor) and (index := _row_index(args[1])):
        return Rows(node, args[0], index)
    return None


def _as_scatter(node: Node, source: Node) -> Rows | None:
    """`node`, if it writes each row of `source` to one row of a contiguous matrix."""
    args: Any = node.args
    if node.target in (aten.index_put.default, aten._unsafe_index_put.default) and (index := _row_index(args[1])):
        rows, values = Rows(node, args[0], index, args[3] if len(args) > 3 else False), args[2]
    elif node.target is aten.index_add.default and args[1] in (0, -2) and node.kwargs.get("alpha", 1) == 1:
        rows, values = Rows(node, args[0], args[2], True), args[3]  # bfloat16's is not decomposed
    else:
        return None
    dest, index, product, result = value_of((rows.tensor, rows.index, source, node))
    alike = dest.dtype == product.dtype and dest.device == index.device == product.device
    if values is not source or rows.tensor is source or not alike or dest.dim() != 2:
        return None
    contiguous = _equal(result.stride(), (dest.shape[1], 1))
    return rows if contiguous and _equal(tuple(product.shape), (*index.shape, dest.shape[1])) else None


def _as_bias(node: Node, source: Node, columns: int) -> Node | None:
    """The vector that `node` adds to each row of `source`."""
    others = [argument for argument in node.args if argument is not source]
    if node.target is not aten.add.Tensor or node.kwargs or len(others) != 1 or not isinstance(others[0], Node):
        return None
    bias, product = value_of((others[0], source))
    if not isinstance(bias, torch.Tensor) or (bias.dtype, bias.device) != (product.dtype, product.device):
        return None
    return others[0] if _equal(tuple(bias.shape), (columns,)) and _equal(product.shape[-1:], (columns,)) else None


def _downstream(node: Node) -> Iterator[tuple[Node, Node]]:
    """Each value with its user, for as long as there is only one."""
    while len(node.users) == 1:
        [user] = node.users
        yield node, user
        node = user


def find(matmul: Node, may_scatter: bool) -> Match | None:
    """The gather that gives `matmul` its left operand, if one does."""
    args: Any = matmul.args
    bias, source, weight = args[0] if len(args) == 3 else None, args[-2], args[-1]
    views = []
    while _keeps_order(source):
        views.append(source)
        source = source.args[0]
    gather = _as_gather(source)
    if gather is None:
        return None

    bias_add, scatter, columns = None, None, value_of(matmul).shape[1]
    for value, user in _downstream(matmul):
        if in_backward(user) != in_backward(matmul):
            break
        if bias is None and (bias := _as_bias(user, value, columns)):
            bias_add = user
        elif not _keeps_order(user):
            if may_scatter and _equal(value_of(value).shape[-1:], (columns,)):
                scatter = _as_scatter(user, value)
            break
    readers = [reader for node in (source, *views) for reader in _readers(node)]
    backward_users = not in_backward(matmul) and any(map(in_backward, readers))
    return Match(gather, tuple(views), matmul, weight, bias, bias_add, scatter, backward_users)


def _readers(node: Node) -> Iterator[Node]:
    """The nodes that use the elements of `node`, through any views."""
    for user in node.users:
        if is_view(user) or _keeps_order(user):
            yield from _readers(user)
        elif _packet(user) not in (aten.sym_size, aten.sym_numel, aten.sym_stride):
            yield user


def gathered_from(table: Node) -> int:
    """How many elements all the row gathers from `table` are likely to read."""
    return sum(size_hint(value_of(user).numel()) for user in table.users if _as_gather(user))


def is_computed_on_demand(table: Node) -> bool:
    """Whether Inductor computes only the gathered rows of `table`: it is elementwise, and nothing else reads it."""
    root = root_of(table)
    elementwise = torch.Tag.pointwise in getattr(root.target, "tags", ()) or _packet(root) in _LIKE_POINTWISE
    return elementwise and all(_as_gather(reader) or in_backward(reader) for reader in _readers(root))


def root_of(node: Node, through_clones: bool = False) -> Node:
    """The node that owns the memory of `node`."""
    while is_view(node) or node.target is operator.getitem or (through_clones and _packet(node) is aten.clone):
        parent: Any = node.args[0]
        if node.target is operator.getitem and not is_view(parent):
            break
        node = parent
    return node


def _is_overwritten(node: Node) -> bool:
    root = root_of(node, through_clones=True)
    copied_to = any(user.target is aten.copy_.default and user.args[0] is root for user in root.users)
    return root.op == "placeholder" and (copied_to or mutates_inputs_afterwards())


def rows_per_index(table: torch.Tensor, k: int) -> int | None:
    """How many rows of `k` elements one index selects, if `table` can be viewed as such rows."""
    shape, strides = tuple(table.shape), table.stride()
    split = next((d for d in range(1, len(shape)) if _equal(math.prod(shape[d:]), k)), None)
    if split is None:
        return None
    merged = (d for d in range(1, len(shape)) if d != split)
    viewable = all(_equal(strides[d - 1], shape[d] * strides[d]) for d in merged)
    return math.prod(shape[1:split]) if viewable else None


def obstacle(match: Match) -> str | None:
    """Why the kernel cannot, or should never, take the place of `match`."""
    gather, matmul = match.gather, match.matmul
    table, index, weight, product = value_of((gather.tensor, gather.index, match.weight, matmul))
    readers = [reader for reader in _readers(gather.node) if in_backward(reader) == in_backward(matmul)]
    if readers != [matmul] or {match.weight, match.bias} & {gather.node, *match.views}:
        return "the gathered rows have other users, so they are written to memory anyway"
    if in_backward(gather.node) != in_backward(matmul):
        return "the forward graph has gathered these rows already"
    if table.dtype not in KERNEL_DTYPES:
        return f"the kernel takes float16, bfloat16 and float32, not {table.dtype}"
    if index.device != table.device:
        return f"the index is on {index.device}; move it to {table.device}"
    if matmul.kwargs.get("alpha", 1) != 1 or matmul.kwargs.get("beta", 1) != 1:
        return "addmm has an alpha or a beta"
    if any(statically_known_true(tensor.numel() == 0) for tensor in (table, product)):
        return "there is nothing to multiply"
    if rows_per_index(table, weight.shape[0]) is None:
        return "the table cannot be viewed as the rows that the matmul takes"
    if match.backward_users and any(map(_is_overwritten, (gather.tensor, gather.index))):
        return "the backward graph needs the rows, and the table or the index is overwritten before it runs"
    return None
