"""Questions about the nodes of an ATen graph. Nothing is edited here."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..compat.torch.inductor_graphs import is_view, mutates_inputs_afterwards, value_of, written_as
from ..ops.problem import KERNEL_DTYPES

aten = torch.ops.aten

CAST = torch.ops.prims.convert_element_type
_SAME_ORDER = {
    aten.view, aten._unsafe_view, aten.reshape, aten.squeeze, aten.unsqueeze, aten.alias, aten.clone, aten.expand,
}  # fmt: skip
_REJECT_NEGATIVES = {aten.index_select, aten.embedding, aten.gather, aten.index_add, aten.index_add_, aten.index_copy,
                     aten.index_copy_, aten.scatter, aten.scatter_add, aten.scatter_reduce,
                     aten.embedding_dense_backward}  # fmt: skip


def packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def op_name(node: Node) -> str:
    """As the user wrote it."""
    return getattr(written_as(node) or packet(node) or node.target, "__name__", node.name)


def equal(a: Any, b: Any) -> bool:
    return statically_known_true(sym_eq(a, b))


def keeps_order(node: Node) -> bool:
    """Whether `node` has the elements of its first argument, in the same order."""
    if packet(node) not in _SAME_ORDER:
        return False
    before, after = value_of((node.args[0], node))
    return before.dtype == after.dtype and equal(before.numel(), after.numel())


def transposes(node: Node) -> bool:
    """Whether `node` swaps the last two dimensions, and no others."""
    if node.target is not aten.permute.default or (rank := value_of(node).dim()) < 2:
        return False
    order: Any = node.args[1]
    return [d % rank for d in order] == [*range(rank - 2), rank - 1, rank - 2]


def is_cast(node: Node) -> bool:
    """Between types that the kernel takes."""
    return packet(node) is CAST and all(value.dtype in KERNEL_DTYPES for value in value_of((node.args[0], node)))


def is_elementwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.target, "tags", ()) or packet(node) in (
        CAST, aten.cat, aten.constant_pad_nd,
    )  # fmt: skip


def is_index(node: Node | None) -> bool:
    return node is not None and value_of(node).dtype in (torch.int32, torch.int64)


def wraps(node: Node) -> bool:
    """Decomposition turns the ops that reject a negative index into those that count it from the end."""
    return not {written_as(node), packet(node)} & _REJECT_NEGATIVES


def names_whole_rows(index: Node, table: Node) -> bool:
    """Whether an index of `torch.gather` or `scatter` repeats one number along each row of `table`."""
    if not equal(value_of(index).shape[-1:], value_of(table).shape[-1:]):
        return False
    while packet(index) in (aten.clone, aten.repeat, CAST):
        index = index.args[0]
    value = value_of(index)
    return value.dim() > 0 and (equal(value.shape[-1], 1) or equal(value.stride(-1), 0))


def scaled_rows(node: Node) -> tuple[Node, Node] | None:
    """The rows and the factors, if `node` multiplies each row by a factor of its own."""
    if node.target is not aten.mul.Tensor or not all(isinstance(argument, Node) for argument in node.args):
        return None
    args: Any = node.args
    result = value_of(node)
    for rows, factors in args, args[::-1]:
        values, shapes = value_of((rows, factors)), (tuple(result.shape), (*result.shape[:-1], 1))
        alike = all(isinstance(v, torch.Tensor) and v.dtype in KERNEL_DTYPES for v in values)
        if alike and all(equal(tuple(value.shape), shape) for value, shape in zip(values, shapes, strict=True)):
            return rows, factors
    return None


def passes_on(node: Node) -> bool:
    """Whether `node` only hands rows on to its users, in another arrangement, type or scale."""
    return is_view(node) or keeps_order(node) or is_cast(node) or packet(node) is aten.cat or bool(scaled_rows(node))


def readers(node: Node) -> Iterator[Node]:
    """The nodes that compute with the elements of `node`."""
    for user in node.users:
        if passes_on(user):
            yield from readers(user)
        elif packet(user) not in (aten.sym_size, aten.sym_numel, aten.sym_stride):
            yield user


def root_of(node: Node, through_clones: bool = False) -> Node:
    """The node that owns the memory of `node`."""
    while is_view(node) or node.target is operator.getitem or (through_clones and packet(node) is aten.clone):
        parent: Any = node.args[0]
        if node.target is operator.getitem and not is_view(parent):
            break
        node = parent
    return node


def is_overwritten(node: Node) -> bool:
    root = root_of(node, through_clones=True)
    copied_to = any(user.target is aten.copy_.default and user.args[0] is root for user in root.users)
    return root.op == "placeholder" and (copied_to or mutates_inputs_afterwards())
