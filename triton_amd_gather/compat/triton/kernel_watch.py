"""Sees every compiled kernel that this process launches, whoever compiled it."""

from collections.abc import Callable
from typing import Any

from triton.compiler import CompiledKernel


def watch_kernels(report: Callable[[Any], None], launch: bool) -> None:
    """For the rest of the process, report each kernel once, as it is loaded. Without `launch`, none of them runs."""
    load, seen = CompiledKernel._init_handles, set()

    def report_and_load(kernel: Any) -> None:
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            report(kernel)
        load(kernel)
        if not launch:
            kernel._run = lambda *arguments: None

    CompiledKernel._init_handles = report_and_load


def constexprs(kernel: Any) -> dict[str, Any]:
    """The values of the parameters that are declared constexpr. A kernel compiled from an IR file has none."""
    source = kernel.src
    parameters = source.fn.params if hasattr(source, "fn") else ()
    declared = (parameter for parameter in parameters if parameter.is_constexpr)
    return {p.name: source.constants[p.num,] for p in declared if (p.num,) in source.constants}
