"""Kernels launched and bytes moved under torch.compile, stock beside ours: python benchmarks/inductor_fusion.py

These are counts, not times. Triton kernels run on the simulator, which records the bytes that each touches. A library
matmul runs on the CPU, and is counted as reading its operands and writing its result. Either way a byte counts once for
each kernel that reads it and once for each that writes it, as if caches served every repeat. A grouped matmul
is a wait on the host and a matmul for each group, on the CPU as by default on ROCm. Sorting is not counted. Peak memory
is the most that torch's allocator holds at once during a call, beyond the inputs and the weights.
"""

import argparse
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from rich.console import Console
from rich.markup import escape
from rich.table import Table

import triton_amd_gather as tag
from triton_amd_gather.simulator import ARCHS, Launch

ROWS, TOKENS, K, N = 4096, 512, 512, 128
ELEMENT_BYTES = 2


class Kernel(NamedTuple):
    read: int
    written: int


def mixture(
    x: torch.Tensor, scores: torch.Tensor, chosen: torch.Tensor, gate_up: torch.Tensor, down: torch.Tensor
) -> torch.Tensor:
    """Rows sorted by expert, two grouped matmuls, and a weighted sum."""
    order = chosen.flatten().argsort()
    tokens = order // chosen.shape[1]
    ends = (chosen.flatten()[:, None] <= torch.arange(len(down))).sum(0, dtype=torch.int32)
    gate, up = torch._grouped_mm(x[tokens], gate_up.mT, ends).chunk(2, -1)
    rows = torch._grouped_mm(F.silu(gate) * up, down.mT, ends) * scores.flatten()[order, None]
    return torch.zeros_like(x).index_add(0, tokens, rows)


def mixture_inputs(scale: int = 16) -> tuple[torch.Tensor, ...]:
    """Qwen3-30B-A3B's layer on 4096 tokens, with the tokens and both widths divided by `scale`."""
    tokens, width, hidden, count, top = 4096 // scale, 2048 // scale, 768 // scale, 128, 8
    scores, chosen = torch.randn(tokens, count).softmax(-1).topk(top)
    shapes = (tokens, width), (count, 2 * hidden, width), (count, width, hidden)
    x, gate_up, down = (torch.randn(shape).bfloat16() / 8 for shape in shapes)
    return x, scores.bfloat16(), chosen, gate_up, down


def cases() -> dict[str, tuple[Callable[..., Any], tuple[torch.Tensor, ...]]]:
    torch.manual_seed(0)
    x, w, b, out = (torch.randn(shape).half() / 8 for shape in ((ROWS, K), (N, K), (N,), (ROWS, N)))
    index = torch.randperm(ROWS)[:TOKENS]
    return {
        "x[index] @ w": (lambda x, index, w: x[index] @ w.T, (x, index, w)),
        "embedding, linear": (lambda x, i, w, b: F.linear(F.embedding(i, x), w, b), (x, index.view(4, -1), w, b)),
        "gather, linear, index_add_": (
            lambda x, i, w, out: out.index_add_(0, i, F.linear(x[i], w)),
            (x, index, w, out),
        ),
        "MoE layer": (mixture, mixture_inputs()),
        "MoE layer, training": (mixture, tuple(t.requires_grad_(t.is_floating_point()) for t in mixture_inputs())),
    }


def simulated(launch: Launch) -> Kernel:
    ranges = [(traffic.read_ranges, traffic.written_ranges) for traffic in map(launch.traffic, launch.tensors)]
    read, written = (
        sum(int((rows[:, 1] - rows[:, 0]).sum()) for rows in column) for column in zip(*ranges, strict=True)
    )
    return Kernel(read, written)


def library(shapes: list[list[int]]) -> Kernel:
    """`shapes` are the arguments of an `mm` or `addmm`, with the result last."""
    *operands, result = (ELEMENT_BYTES * math.prod(shape) for shape in shapes if shape)
    return Kernel(sum(operands), result)


def step(function: Callable[..., Any], arguments: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    """The result, and any gradients."""
    result, leaves = function(*arguments), [argument for argument in arguments if argument.requires_grad]
    return [result, *(torch.autograd.grad(result, leaves, torch.ones_like(result)) if leaves else ())]


def count(arch: str, mode: str, function: Callable[..., Any], arguments: tuple[torch.Tensor, ...]) -> list[int]:
    tag.enable(mode)
    ours, eager = (tuple(a.detach().clone().requires_grad_(a.requires_grad) for a in arguments) for _ in range(2))
    with tag.simulate(arch) as sim:
        compiled = torch.compile(function, fullgraph=True, dynamic=False)
        for actual, expected in zip(step(compiled, ours), step(function, eager), strict=True):
            assert (actual - expected).float().norm() < 0.02 * expected.float().norm()
        sim.launches.clear()
        with torch.autograd.profiler.profile(record_shapes=True, profile_memory=True) as profile:
            step(compiled, ours)
    calls = [event.input_shapes for event in profile.function_events if event.name in ("aten::mm", "aten::addmm")]
    waits = sum(event.name == "aten::_grouped_mm" for event in profile.function_events)
    changes = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    kernels = [*map(simulated, sim.launches), *map(library, calls)]
    sizes = [*map(sum, zip(*kernels, strict=True)), max(itertools.accumulate(size for _, size in changes), default=0)]
    return [len(kernels), waits, *(round(size / 1024) for size in sizes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=ARCHS, default="gfx1250")
    arch = parser.parse_args().arch
    table = Table(
        "graph", "mode", "kernels", "waits", "KiB read", "KiB written", "peak KiB", title=f"{arch}, simulated"
    )
    for name, case in cases().items():
        for mode in ("off", "auto"):
            table.add_row(escape(name), mode, *map(str, count(arch, mode, *case)), end_section=mode == "auto")
    Console().print(table)


if __name__ == "__main__":
    main()
