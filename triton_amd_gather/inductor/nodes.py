"""Questions about the nodes of an ATen graph. Nothing is edited here."""

import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from ..compat.torch.inductor_graphs import is_view, mutates_inputs_afterwards, value_of, written_as
from ..ops.problem import KERNEL_DTYPES, Negative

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


def negative(node: Node) -> Negative:
    """Decomposition turns the ops that reject a negative index into those that count it from the end."""
    return "fails" if {written_as(node), packet(node)} & _REJECT_NEGATIVES else "wraps"


def _is_uniform_along_rows(node: Node) -> bool:
    value = value_of(node)
    if not isinstance(value, torch.Tensor) or value.dim() == 0:
        return True
    if equal(value.shape[-1], 1) or equal(value.stride(-1), 0):
        return True
    tags = getattr(node.target, "tags", ())
    is_pointwise = torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags
    inherits = is_pointwise or packet(node) in (aten.clone, aten.repeat, CAST)
    return inherits and all(map(_is_uniform_along_rows, node.all_input_nodes))


def names_whole_rows(index: Node, table: Node) -> bool:
    """Whether an index of `torch.gather` or `scatter` repeats one number along each row of `table`."""
    is_as_wide = value_of(index).dim() > 0 and equal(value_of(index).shape[-1:], value_of(table).shape[-1:])
    return is_as_wide and _is_uniform_along_rows(index)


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


class Mask(NamedTuple):
    """A flag for each row. It holds a node in a graph, and a tensor when the replacement is traced."""

    flags: Any
    keeps: bool
    """Whether a row stays where its flag is set, or is zeroed there."""


def kept(masks: Iterable[Mask]) -> torch.Tensor:
    """For each row, whether no mask zeroes it."""
    return functools.reduce(operator.and_, (flags.flatten() if keeps else ~flags.flatten() for flags, keeps in masks))


def _is_zero(node: Any) -> bool:
    while packet(node) in (CAST, aten.expand):
        node = node.args[0]
    filled = node.target in (aten.scalar_tensor.default, aten.full.default)
    return filled and isinstance(node.args[-1], int | float) and node.args[-1] == 0


def masked_rows(node: Node) -> tuple[Node, Mask] | None:
    """The rows and the mask, if `node` sets some whole rows to zero, as `masked_fill` and `where` can."""
    if node.target is not aten.where.self:
        return None
    args: Any = node.args
    result, keeps = value_of(node), _is_zero(args[2])
    rows = args[1 if keeps else 2]
    shapes = tuple(value.shape for value in value_of((rows, args[0])))
    fits = all(map(equal, map(tuple, shapes), (tuple(result.shape), (*result.shape[:-1], 1))))
    is_mask = (keeps or _is_zero(args[1])) and fits and value_of(rows).dtype == result.dtype
    return (rows, Mask(args[0], keeps)) if is_mask else None


def passes_on(node: Node) -> bool:
    """Whether `node` only hands rows on to its users, in another arrangement, type or scale, or as zeros."""
    rearranges = is_view(node) or keeps_order(node) or packet(node) is aten.cat
    return rearranges or is_cast(node) or bool(scaled_rows(node) or masked_rows(node))


def carriers(node: Node) -> Iterator[Node]:
    """`node`, and the nodes that hand its elements on."""
    yield node
    for user in filter(passes_on, node.users):
        yield from carriers(user)


def readers(node: Node) -> Iterator[Node]:
    """The nodes that compute with the elements of `node`."""
    for user in (user for carrier in carriers(node) for user in carrier.users):
        if not passes_on(user) and packet(user) not in (aten.sym_size, aten.sym_numel, aten.sym_stride):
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
