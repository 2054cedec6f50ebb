"""The pass that turns each planned op into a kernel launch that Inductor compiles with the rest of the graph.

It runs last, when Inductor has dropped the copies that it finds needless, so it sees which tensors share memory.
"""

import contextlib
import warnings
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.fx import Graph, Node

from ..compat.torch import inductor_graphs as graphs
from ..ops.kernel import gather_matmul_kernel
from ..ops.problem import Problem, Tile
from ..report import FallbackWarning
from .matching import root_of


@torch.library.custom_op("amd_gather::_planned", mutates_args=())
def planned(
    table: Tensor,
    index: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dest: Tensor | None,
    dest_index: Tensor | None,
    accumulate: bool,
    wrap: bool,
    wrap_dest: bool,
    tile: list[int],
) -> Tensor:
    """A `Problem` and its `Tile`, between our two passes. It runs only if it is folded or cannot be expanded."""
    return Problem(table, index, weight, bias, dest, dest_index, accumulate, wrap, wrap_dest).fused(Tile(*tile))


@planned.register_fake
def _result_like(table: Tensor, index: Tensor, weight: Tensor, bias: object, dest: Tensor | None, *_: object) -> Tensor:
    return table.new_empty((index if dest is None else dest).shape[0], weight.shape[1])


@contextlib.contextmanager
def left_alone_on_error(node: Node) -> Iterator[None]:
    """Both passes edit a graph only after everything that can fail, so it is still whole."""
    try:
        yield
    except Exception as error:
        reason = f"internal error, please report it: {type(error).__name__}: {error}"
        warnings.warn(f"triton_amd_gather left {node.name} as it was after an {reason}", FallbackWarning, stacklevel=1)


def expand(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=torch.ops.amd_gather._planned.default):
        with left_alone_on_error(node):
            _expand(node)


def _expand(node: Node) -> None:
    *operands, sides = node.args
    tile, overlaps = Tile(*sides), _reads_dest(Problem(*operands))

    def launch(*values: Tensor) -> Tensor:
        problem = Problem(*values)
        return problem.scatter(_launch(problem.without_scatter(), tile)) if overlaps else _launch(problem, tile)

    graphs.replace(node, launch, operands, like=node)


def _reads_dest(nodes: Problem) -> bool:
    """Inductor would let the kernel write `dest` in place, even while other programs read it as an operand."""
    if nodes.dest is None:
        return False
    dest = root_of(nodes.dest)
    operands = [root_of(node) for node in (nodes.table, nodes.weight, nodes.bias) if node is not None]
    return any(root is dest or graphs.share_storage(*graphs.value_of((root, dest))) for root in operands)


def _launch(problem: Problem, tile: Tile) -> Tensor:
    m, n, _ = problem.sizes
    out = problem.table.new_empty(m, n) if problem.dest is None else problem.dest.contiguous()
    programs, arguments = problem.launch(tile, out)
    result: Tensor = graphs.trace_launch(
        gather_matmul_kernel, programs, arguments, "out", num_warps=tile.num_warps, num_stages=tile.num_stages
    )
    return result
