"""The pass that puts our op in the place of a matmul, its gathers and its scatter.

It runs before the forward and backward graphs are split, while a guard can still be added, and while the backward
graph can still be told to gather for itself in place of having the rows saved.
"""

import logging

import torch
from torch import Tensor
from torch.fx import Graph
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ..compat.torch import inductor_graphs as graphs
from ..compat.torch.inductor_notes import Notebook
from ..ops import launch, product
from ..ops.launch import Tile
from ..ops.problem import Problem
from . import gathers, nodes, reasons
from .failures import left_alone_on_error
from .selection import Fusion, Selection

log = logging.getLogger("triton_amd_gather.inductor")


def fuse(graph: Graph, mode: str, notebook: Notebook) -> None:
    position, fusions = {node: number for number, node in enumerate(graph.nodes)}, []
    with left_alone_on_error("a graph"):
        selection = Selection(graph, mode)
        for node, note in sorted(reasons.notes(graph, selection), key=lambda pair: position[pair[0]]):
            log.info("the %s %s is %s", note.kind, node.name, note.reason)
            notebook.add(node, note)
        fusions = selection.fusions
    if not fusions:
        return
    regathered = {g.node for fusion in fusions for g in fusion.context.gathers if gathers.backward_reads(g)}
    # The last goes first, as its operands may be nodes that an earlier one replaces.
    for fusion in sorted(fusions, key=lambda f: -position[(f.context.matmul, *f.context.epilogue.steps)[-1]]):
        with left_alone_on_error(fusion.context.matmul):
            _replace(fusion)
    graphs.tidy(graph)
    for node in graph.nodes:
        if node in regathered:
            graphs.move_to_backward(node, nodes.passes_on)


def _replace(fusion: Fusion) -> None:
    matmul, (steps, tail) = fusion.context.matmul, fusion.context.epilogue

    def compute(*values: Tensor) -> Tensor:
        tiles = iter(fusion.tiles)
        return fusion.match.compute(lambda problem: _call(problem, next(tiles)), *values)

    graphs.replace(fusion.context.epilogue.scatter or matmul, compute, fusion.match.arguments, like=matmul)
    if steps and not tail.target:  # The views stay, and only the adding of the bias goes.
        steps[-1].replace_all_uses_with(next(node for node in steps[-1].args if node is not tail.bias))


def _call(problem: Problem, tile: Tile) -> Tensor:
    if problem.scatter and torch.are_deterministic_algorithms_enabled():
        return problem.in_two_steps(lambda rest: _call(rest, tile))
    # For the guards, so that dynamic sizes keep the alignment and the range that they have now.
    launch.arguments(problem, tile, problem.empty_result(), guard_or_false)
    return product.call(problem, tile)
