"""`gather_matmul`: its registration, argument checks and derivative."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ..compat.torch.devices import simulated_arch
from .problem import KERNEL_DTYPES, Problem


def _check_index(name: str, index: Tensor) -> None:
    if index.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"gather_matmul: {name} must be int32 or int64, not {index.dtype}")


def _check_shape(name: str, tensor: Tensor, shape: tuple[Any, ...], meaning: str) -> None:
    """None in `shape` stands for any size."""

    def message() -> str:
        return f"gather_matmul: {name} must have the shape {meaning}, not {list(tensor.shape)}"

    torch._check_value(tensor.dim() == len(shape), message)
    for size, wanted in zip(tensor.shape, shape, strict=True):
        torch._check_value(wanted is None or size == wanted, message)


def as_problem(
    input: Tensor,
    index: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    dest: Tensor | None = None,
    dest_index: Tensor | None = None,
    accumulate: bool = False,
) -> Problem:
    """Check the arguments of `gather_matmul`, and flatten its indices."""
    others = {"index": index, "weight": weight, "bias": bias, "dest": dest, "dest_index": dest_index}
    for name, tensor in others.items():
        if tensor is None:
            continue
        if tensor.device != input.device:
            raise ValueError(f"gather_matmul: {name} is on {tensor.device}, but input is on {input.device}")
        if name.endswith("index"):
            _check_index(name, tensor)
        elif tensor.dtype != input.dtype:
            raise TypeError(f"gather_matmul: {name} is {tensor.dtype}, but input is {input.dtype}")
    if (dest is None) != (dest_index is None) or (accumulate and dest is None):
        raise ValueError("gather_matmul: dest and dest_index go together, and accumulate needs both")
    _check_shape("input", input, (None, None), "[rows, K]")
    _check_shape("weight", weight, (input.shape[1], None), f"[K = {input.shape[1]}, N]")
    n = weight.shape[1]
    if bias is not None:
        _check_shape("bias", bias, (n,), f"[N = {n}]")
    if dest is not None and dest_index is not None:
        _check_shape("dest", dest, (None, n), f"[rows, N = {n}]")
        _check_shape("dest_index", dest_index, tuple(index.shape), f"of index, {list(index.shape)}")
        dest_index = dest_index.flatten()
    return Problem(input, index.flatten(), weight, bias, dest, dest_index, accumulate)


def _gather_matmul(
    input: Tensor,
    index: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    dest: Tensor | None = None,
    dest_index: Tensor | None = None,
    accumulate: bool = False,
) -> Tensor:
    """`input[index] @ weight + bias` in one kernel, which never writes the gathered rows to memory.

    Args:
        input: the table, `[rows, K]`.
        index: int32 or int64, of any shape. A negative index counts from the end.
        weight: `[K, N]`. For the weight of a `Linear`, pass `weight.T`.
        bias: `[N]`.
        dest: `[rows, N]`. If given, the result is `dest.index_put((dest_index,), product, accumulate)`.
        dest_index: of the same shape as `index`.
        accumulate: add to the rows of `dest`, in place of overwriting them.

    Returns:
        A new contiguous tensor: `[*index.shape, N]`, or of the shape of `dest`.
    """
    problem = as_problem(input, index, weight, bias, dest, dest_index, accumulate)
    if input.dtype in KERNEL_DTYPES and input.device.type == ("cpu" if simulated_arch() else "cuda"):
        with torch.cuda.device(input.device) if input.is_cuda else contextlib.nullcontext():
            result = problem.fused()
    else:
        result = problem.unfused()
    # Not `view`: autograd forbids changing a custom op's result in place if it is one.
    return result if dest is not None else result.resize_(*index.shape, weight.shape[1])


gather_matmul = torch.library.custom_op("amd_gather::gather_matmul", _gather_matmul, mutates_args=())
gather_matmul.__doc__ = _gather_matmul.__doc__


@gather_matmul.register_fake
def _result_like(input: Tensor, index: Tensor, weight: Tensor, *rest: Any, **named: Any) -> Tensor:
    dest = as_problem(input, index, weight, *rest, **named).dest
    return input.new_empty((*index.shape, weight.shape[1]) if dest is None else dest.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    table, index, weight, _, _, dest_index, ctx.accumulate = inputs
    ctx.table_shape = table.shape
    ctx.save_for_backward(table if weight.requires_grad else None, index, weight, dest_index)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    table, index, weight, dest_index = ctx.saved_tensors
    needs_table, _, needs_weight, needs_bias, needs_dest = (*ctx.needs_input_grad, False, False)[:5]
    index = index.flatten()
    rows = grad.reshape(index.shape[0], weight.shape[1]) if dest_index is None else grad[dest_index.flatten()]
    grad_table = grad_weight = grad_bias = grad_dest = None
    if needs_table:
        grad_table = grad.new_zeros(ctx.table_shape).index_put((index,), rows @ weight.mH, accumulate=True)
    if needs_weight:
        grad_weight = table[index].mH @ rows
    if needs_bias:
        grad_bias = rows.sum(0)
    if needs_dest:
        grad_dest = grad if ctx.accumulate else grad.index_put((dest_index,), grad.new_zeros(()))
    return grad_table, None, grad_weight, grad_bias, grad_dest, None, None


gather_matmul.register_autograd(_backward, setup_context=_save)
