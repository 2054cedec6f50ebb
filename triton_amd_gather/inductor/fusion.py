"""The pass that puts one op in the place of a gather, a matmul and a scatter.

It runs before the forward and backward graphs are split, while a guard can still be added, and while the backward
graph can still be told to gather for itself in place of having the rows saved.
"""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..compat.torch import inductor_graphs as graphs
from ..compat.torch.devices import amd_arch
from ..compat.torch.inductor_graphs import size_hint, value_of
from ..compiler.targets import TARGETS
from ..ops.matmul import as_problem
from ..ops.problem import KERNEL_DTYPES, Problem, Tile
from . import cost, matching
from .expansion import left_alone_on_error, planned
from .matching import Match

log = logging.getLogger("triton_amd_gather.inductor")


def fuse(graph: Graph, mode: str) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.amd_gather.gather_matmul.default):
        if _is_ours(node) and value_of(node).dtype in KERNEL_DTYPES:
            with left_alone_on_error(node):
                _plan_call(node)
    if mode not in ("auto", "force"):
        return
    fused = []
    for matmul in [node for node in graph.nodes if node.target in matching.MATMULS and _is_ours(node)]:
        with left_alone_on_error(matmul):
            match = matching.find(matmul, may_scatter=not torch.are_deterministic_algorithms_enabled())
            if match and _try_fusing(match, mode):
                fused.append(match)
    if fused:
        graphs.tidy(graph)
    for match in fused:
        if match.backward_users:
            graphs.move_to_backward(match.gather.node)


def _try_fusing(match: Match, mode: str) -> bool:
    tile = matching.obstacle(match) or _choose(match, mode)
    if isinstance(tile, str):
        log.info("%s is not fused with its gather: %s", match.matmul.name, tile)
        return False
    log.info("%s is fused with its gather%s", match.matmul.name, " and its scatter" if match.scatter else "")
    old = match.scatter.node if match.scatter else match.matmul
    graphs.replace(old, lambda *values: _call(_as_matrices(*values), tile), _operands(match), like=match.matmul)
    if match.bias_add:
        match.bias_add.replace_all_uses_with(next(node for node in match.bias_add.args if node is not match.bias))
    return True


def _is_ours(node: Node) -> bool:
    return amd_arch(value_of(node).device) in TARGETS


def _operands(match: Match) -> list[Any]:
    gather, scatter = match.gather, match.scatter
    tail = [scatter.tensor, scatter.index, scatter.accumulate] if scatter else [None, None, False]
    return [gather.tensor, gather.index, match.weight, match.bias, *tail, gather.wraps, not scatter or scatter.wraps]


def _as_matrices(table: Tensor, index: Tensor, weight: Tensor, *rest: Any) -> Problem:
    """The same computation on a 2-D table and 1-D indices."""
    rows, k, group = table.shape[0], weight.shape[0], matching.rows_per_index(table, weight.shape[0])
    assert group is not None
    index = index.flatten()
    if not guard_or_false(group == 1):
        # The clamp keeps an index that is out of range from overflowing into range.
        first = index.long().clamp(-rows - 1, rows) * group
        index = (first[:, None] + torch.arange(group, device=index.device)).flatten()
    problem = Problem(table if table.dim() == 2 else table.view(rows * group, k), index, weight, *rest)
    return problem if problem.dest_index is None else problem._replace(dest_index=problem.dest_index.flatten())


def _choose(match: Match, mode: str) -> Tile | str:
    """The kernel's tile, or why the graph is better left alone."""
    problem, competitors = graphs.evaluate(_as_matrices, _operands(match)), graphs.tuned_matmuls()
    if mode == "force":
        return cost.hinted_tile(problem)
    if reason := _table_costs_more(match):
        return reason
    if competitors and not competitors >= {"ATEN", "TRITON"}:
        return "max_autotune_gemm_backends leaves the choice to Inductor"
    if competitors and graphs.may_time():
        return cost.tuned_tile(problem) or "the library's matmul was faster"
    return cost.library_wins(problem) or cost.hinted_tile(problem)


def _table_costs_more(match: Match) -> str | None:
    """The kernel needs the whole table in memory, and a backward graph that gathers again keeps it there."""
    table = match.gather.tensor
    size, gathered = size_hint(value_of(table).numel()), matching.gathered_from(table)
    if size > gathered and matching.is_computed_on_demand(table):
        return "the whole table would have to be computed, in place of the rows that are gathered"
    if size > 2 * gathered and match.backward_users and matching.root_of(table).op != "placeholder":
        return "the backward graph would keep the whole table alive, in place of a few of its rows"
    return None


def _call(problem: Problem, tile: Tile) -> Tensor:
    # Guards, so that dynamic sizes keep the alignment and the range that they have now.
    problem.units(guard_or_false)
    problem.small_tensors(guard_or_false)
    if problem.dest is not None and torch.are_deterministic_algorithms_enabled():
        return problem.scatter(_call(problem.without_scatter(), tile))
    result: Tensor = planned(*problem, tile)
    return result


def _plan_call(node: Node) -> None:
    """A call of the public op is fused in every mode. Only its tile is left to choose."""
    tile = cost.hinted_tile(graphs.evaluate(as_problem, node.args))

    def call(table: Tensor, index: Tensor, *rest: Any) -> Tensor:
        problem = as_problem(table, index, *rest)
        result = _call(problem, tile)
        return result.view(*index.shape, result.shape[1]) if problem.dest is None else result

    graphs.replace(node, call, node.args, like=node)
