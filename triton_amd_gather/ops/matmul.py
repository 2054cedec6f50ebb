"""`gather_matmul`: its registration, argument checks and derivative."""

from typing import Any

import torch
from torch import Tensor

from .checks import Checks
from .launch import run
from .problem import Operand, Problem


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
    check = Checks("gather_matmul", input, index=index, weight=weight, bias=bias, dest=dest, dest_index=dest_index)
    check.shape("weight", weight, (input.shape[1], None), f"[K = {input.shape[1]}, N]")
    n = weight.shape[1]
    check.shape("bias", bias, (n,), f"[N = {n}]")
    scatter = check.scatter(dest, dest_index, accumulate, tuple(index.shape), n)
    biases = None if bias is None else Operand(bias)
    return Problem(Operand(input, index.flatten()), Operand(weight), input.dtype, bias=biases, scatter=scatter)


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
    result = run(as_problem(input, index, weight, bias, dest, dest_index, accumulate))
    # Not `view`: autograd forbids changing a custom op's result in place if it is one.
    return result if dest is not None else result.resize_(*index.shape, weight.shape[1])


gather_matmul = torch.library.custom_op("amd_gather::gather_matmul", _gather_matmul, mutates_args=())
gather_matmul.__doc__ = _gather_matmul.__doc__


@gather_matmul.register_fake
def _result_like(input: Tensor, index: Tensor, weight: Tensor, *rest: Any, **named: Any) -> Tensor:
    problem = as_problem(input, index, weight, *rest, **named)
    return problem.empty_result() if problem.scatter else input.new_empty(*index.shape, weight.shape[1])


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
