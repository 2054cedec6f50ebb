"""Kernels launched and bytes moved under torch.compile, stock beside ours: python benchmarks/inductor_fusion.py

These are counts, not times. Triton kernels run on the simulator, which records the bytes that each touches. A library
matmul runs on the CPU, and is counted as reading its operands and writing its result. Either way a byte counts once for
each kernel that reads it and once for each that writes it, as if caches served every repeat.
"""

import argparse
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

ROWS, TOKENS, K, N, EXPERTS = 4096, 512, 512, 128, 2
ELEMENT_BYTES = 2


class Kernel(NamedTuple):
    read: int
    written: int


def experts(x: torch.Tensor, routes: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    hidden = [F.linear(x[tokens], weight).relu() for tokens, weight in zip(routes, up, strict=True)]
    return torch.stack([F.linear(rows, weight) for rows, weight in zip(hidden, down, strict=True)])


def cases() -> dict[str, tuple[Callable[..., Any], tuple[torch.Tensor, ...]]]:
    torch.manual_seed(0)
    x, w, b, out = (torch.randn(shape).half() / 8 for shape in ((ROWS, K), (N, K), (N,), (ROWS, N)))
    up, down = (torch.randn(shape).half() / 8 for shape in ((EXPERTS, N, K), (EXPERTS, K, N)))
    index = torch.randperm(ROWS)[:TOKENS]
    return {
        "x[index] @ w": (lambda x, index, w: x[index] @ w.T, (x, index, w)),
        "embedding, linear": (lambda x, i, w, b: F.linear(F.embedding(i, x), w, b), (x, index.view(4, -1), w, b)),
        "gather, linear, index_add_": (
            lambda x, i, w, out: out.index_add_(0, i, F.linear(x[i], w)),
            (x, index, w, out),
        ),
        f"{EXPERTS} experts": (experts, (x, index.view(EXPERTS, -1), up, down)),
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


def count(arch: str, mode: str, function: Callable[..., Any], arguments: tuple[torch.Tensor, ...]) -> list[Kernel]:
    tag.enable(mode)
    compiled, copies = torch.compile(function, fullgraph=True), [[a.clone() for a in arguments] for _ in range(2)]
    with tag.simulate(arch) as sim:
        torch.testing.assert_close(compiled(*copies[0]), function(*copies[1]), rtol=0.01, atol=0.01)
        sim.launches.clear()
        with torch.autograd.profiler.profile(record_shapes=True) as profile:
            compiled(*copies[0])
    calls = [event.input_shapes for event in profile.function_events if event.name in ("aten::mm", "aten::addmm")]
    return [*map(simulated, sim.launches), *map(library, calls)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", choices=ARCHS, default="gfx1250")
    arch = parser.parse_args().arch
    title = f"{arch}, simulated: {TOKENS} of {ROWS} float16 rows, K = {K}, N = {N}"
    table = Table("graph", "mode", "kernels", "KiB read", "KiB written", title=title)
    for name, case in cases().items():
        for mode in ("off", "auto"):
            kernels = count(arch, mode, *case)
            sizes = (f"{sum(column) / 1024:.0f}" for column in zip(*kernels, strict=True))
            table.add_row(escape(name), mode, str(len(kernels)), *sizes, end_section=mode == "auto")
    Console().print(table)


if __name__ == "__main__":
    main()
