"""A call of one of `tag.ops`, or of their derivatives. It is fused in every mode."""

from typing import Any

import torch
from torch import Tensor

from ...ops import grouped, matmul, product
from .interface import Context, Match, Run


def _gather_matmul(run: Run, table: Tensor, index: Tensor, *rest: Any) -> Tensor:
    problem = matmul.as_problem(table, index, *rest)
    result = run(problem)
    return result if problem.scatter else result.view(*index.shape, result.shape[1])


_CALLS = {
    torch.ops.amd_gather.gather_matmul.default: _gather_matmul,
    torch.ops.amd_gather.grouped_gather_matmul.default: lambda run, *arguments: run(grouped.as_problem(*arguments)),
    product.OP: lambda run, tensors, form: run(product.unpack(tensors, form)[0]),
}


def match(context: Context) -> Match | None:
    node: Any = context.matmul
    if node.target not in _CALLS or (node.target is product.OP and product.unpack(*node.args)[1]):
        return None  # The last has its tile, from an earlier run of the pass.
    return Match(_CALLS[node.target], node.args, in_any_mode=True)
