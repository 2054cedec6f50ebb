"""The pass that turns each of our ops into a kernel launch that Inductor compiles with the rest of the graph.

It runs last, when Inductor has dropped the copies that it finds needless, so it sees which tensors share memory.
"""

from typing import Any

from torch import Tensor
from torch.fx import Graph, Node

from ..compat.torch import inductor_graphs as graphs
from ..ops import launch, product
from ..ops.kernel import gather_matmul_kernel
from ..ops.launch import Tile
from ..ops.problem import Problem
from .failures import left_alone_on_error
from .nodes import root_of


def expand(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=product.OP):
        with left_alone_on_error(node):
            _expand(node)


def _expand(node: Node) -> None:
    tensors: Any = node.args[0]
    form = str(node.args[1])
    nodes, tile = product.unpack(tensors, form)
    if tile is None:  # The first pass has left it alone, so it stays a call.
        return
    overlaps = nodes.scatter and _reads(nodes.scatter.dest, tensors)

    def run(*values: Tensor) -> Tensor:
        problem, _ = product.unpack(values, form)
        return problem.in_two_steps(lambda rest: _launch(rest, tile)) if overlaps else _launch(problem, tile)

    graphs.replace(node, run, tensors, like=node)


def _reads(dest: Node, tensors: list[Node]) -> bool:
    """Inductor would let the kernel write `dest` in place, even while other programs read it as an operand."""
    written = root_of(dest)
    roots = map(root_of, tensors)
    return sum(root is written or graphs.share_storage(*graphs.value_of((root, written))) for root in roots) > 1


def _launch(problem: Problem, tile: Tile) -> Tensor:
    out = problem.scatter.dest.contiguous() if problem.scatter else problem.empty_result()
    programs, arguments = launch.programs(problem, tile), launch.arguments(problem, tile, out)
    result: Tensor = graphs.trace_launch(
        gather_matmul_kernel, programs, arguments, "out", num_warps=tile.num_warps, num_stages=tile.num_stages
    )
    return result
