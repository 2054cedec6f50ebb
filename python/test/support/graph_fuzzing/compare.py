"""Runs a random graph in eager and under `torch.compile`, and compares results, gradients and inputs."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from support.graph_fuzzing.graphs import Graph
from support.graph_fuzzing.inputs import make_inputs, overlap
from torch import Tensor

import triton_amd_gather as tag
from triton_amd_gather import modes

CALLS = 3
Record = dict[str, Tensor | None]
"""Each tensor that a run gave, by name. A gradient is None if autograd refused it after a write."""


class Outcome(NamedTuple):
    fused: bool
    needed_stock: bool
    """Whether some element was not eager's, but was that of Inductor under `off`."""


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _function(graph: Graph) -> Callable[..., list[Tensor]]:
    scope = {"torch": torch, "F": F}
    exec(graph.source, scope)
    return scope["function"]


def _call(graph: Graph, function: Callable[..., list[Tensor]], tensors: dict[str, Tensor]) -> list[Tensor]:
    with torch.autocast("cpu", graph.autocast, enabled=bool(graph.autocast)):
        return function(*tensors.values())


def _inputs(graph: Graph, number: int) -> dict[str, Tensor]:
    return {name: tensor.requires_grad_(name in graph.trained) for name, tensor in make_inputs(graph, number).items()}


def _free_to_write(graph: Graph, function: Callable[..., list[Tensor]]) -> list[bool]:
    """For each input and each result, whether the function's backward pass does without it."""
    kept, tensors = list[Tensor](), _inputs(graph, 0)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.detach()), lambda _: None):
        results = _call(graph, function, tensors)
    return [_memory(tensor) not in map(_memory, kept) for tensor in (*tensors.values(), *results)]


def _gradients(
    graph: Graph, tensors: dict[str, Tensor], results: list[Tensor], number: int, free: list[bool]
) -> Record:
    """In the second call they follow writes that autograd cannot see, and in the third, writes that it can."""
    y = results[0]
    if not y.requires_grad:
        return {}
    for tensor, is_free in zip((*tensors.values(), *results), free, strict=True):
        if is_free and number:
            (tensor.data if number == 1 else tensor.detach()).copy_(tensor.detach().flip(0))
    seed = (torch.arange(y.numel()) % 3 - (0 if graph.extreme else 1)).view(y.shape).to(y.dtype)
    try:
        gradients = torch.autograd.grad(y, [tensors[name] for name in graph.trained], seed)
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        gradients = [None] * len(graph.trained)
    return {f"the gradient of {name}": gradient for name, gradient in zip(graph.trained, gradients, strict=True)}


def _run(graph: Graph, function: Callable[..., list[Tensor]], free: list[bool]) -> Record:
    """Each call finds new values in the same tensors. After the first, the one that is written overlaps another."""
    record, held = Record(), _inputs(graph, 0)
    for number in range(CALLS):
        for name, values in make_inputs(graph, number).items():
            held[name].data.copy_(values)
        tensors = dict(held)
        if graph.written and number:
            overlap(graph, tensors, number)
        results = _call(graph, function, tensors)
        seen = [*zip(graph.results, results, strict=True), *tensors.items()]
        found = {name: tensor.detach().clone() for name, tensor in seen}
        found |= _gradients(graph, tensors, results, number, free)
        record |= {f"{name} in call {number}": tensor for name, tensor in found.items()}
    return record


@contextlib.contextmanager
def _compiled(graph: Graph, mode: str) -> Iterator[tuple[Callable[..., list[Tensor]], Any]]:
    """The compiled function, and the simulator on which it runs."""
    # Inductor's own kernels skip eager's roundings. Mixed with ours, which do not, extreme values would match nothing.
    options = {"emulate_precision_casts": graph.extreme, "compile_threads": 1}
    with contextlib.ExitStack() as stack:
        stack.callback(tag.enable, modes.default_mode())
        tag.enable(mode)
        sim = stack.enter_context(tag.simulate(graph.arch))
        yield torch.compile(_function(graph), fullgraph=True, dynamic=False, options=options), sim


def _agrees(graph: Graph, actual: Tensor | None, expected: Tensor | None) -> Tensor:
    """For each element. Only the order of sums may differ, which costs a few roundings in the narrowest type."""
    if actual is None or expected is None or actual.dtype != expected.dtype:
        return torch.tensor(actual is expected)
    narrowest = "bfloat16" in str(graph)
    rtol = 2**-5 if narrowest else 2**-8
    actual, expected = actual.double(), expected.double()
    atol = 0.0 if graph.extreme else rtol * float(expected.nan_to_num(0, 0, 0).abs().max()) / 4
    return torch.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def check(graph: Graph, free: list[bool] | None = None) -> Outcome:
    """Each element must be eager's, or where Inductor under `off` differs from eager, that one's."""
    free = free or _free_to_write(graph, _function(graph))
    eager = _run(graph, _function(graph), free)
    with _compiled(graph, graph.mode) as (function, sim):
        ours = _run(graph, function, free)
    fused = any(launch.name.startswith("gather_matmul_kernel") for launch in sim.launches)
    assert ours.keys() == eager.keys(), graph
    if not (doubts := {name: right for name in eager if not (right := _agrees(graph, ours[name], eager[name])).all()}):
        return Outcome(fused, needed_stock=False)
    with _compiled(graph, "off") as (function, _):
        stock, stocks_free = _run(graph, function, free), _free_to_write(graph, function)
    for name, right in doubts.items():
        if (wrong := ~(right | _agrees(graph, ours[name], stock[name]))).any():
            # A write to what stock's backward pass keeps spoils its gradient too, which is then no reference.
            if (spared := list(map(min, free, stocks_free))) != free:
                return check(graph, spared)._replace(needed_stock=True)
            shown = [run[name] if run[name] is None else run[name][wrong].flatten()[:4] for run in (ours, eager, stock)]
            values = "{} under {}, {} in eager, {} under off".format(shown[0], graph.mode, *shown[1:])
            raise AssertionError(f"{name} differs in {int(wrong.sum())} places: {values}\n{graph}")
    return Outcome(fused, needed_stock=True)
