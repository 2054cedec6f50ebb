"""Finds out which instructions LLVM makes of each sum and product.

Which products it fuses depends on how it has paired the elements of a tile, which nothing before it can tell. So the
kernel is compiled once more, with a line number of its own for each of those ops.
"""

import functools
from typing import Any

from ..compat.triton import llvm_faults, mlir, stock_passes
from ..compat.triton.launch_options import as_under_off
from .assembly import Assembly
from .kernel import Kernel
from .prepare.products import Opcodes, number_of
from .program import Program

_FIRST_LINE = 1 << 24
"""No source file is this long."""


def in_stock(kernel: Kernel) -> Opcodes:
    """Empty if stock has no binary that runs, and for a half of a split launch, which has bits of its own."""
    if not kernel.as_stocks or kernel.triton_options.gather_role:
        return {}
    waves = kernel.metadata.get("gather_launched_warps", kernel.options.waves)
    options, lds_bytes = as_under_off(kernel.triton_options, num_warps=waves), kernel.options.target.lds_bytes
    return _of_ttir(str(_numbered(kernel.as_stocks)), kernel.backend, options, lds_bytes)


def in_ours(kernel: Kernel) -> Opcodes:
    return _of_ttgir(_numbered(kernel.program).native(), kernel.backend, kernel.triton_options, dict(kernel.metadata))


def _numbered(program: Program) -> Program:
    numbered = program.copy()
    module = numbered.edit()
    for op in module.op.nested():
        number = number_of(op, module)  # An op with no line would take that of the one before.
        op.loc = f'loc("":{1 if number is None else _FIRST_LINE + number}:1)'
    return numbered


@functools.lru_cache(maxsize=8)  # A kernel's binaries are compiled one after another, and all ask the same.
def _of_ttir(text: str, backend: Any, options: Any, lds_bytes: int) -> Opcodes:
    metadata = dict(vars(options))
    try:
        module = backend.make_ttgir(mlir.from_text(text, mlir.new_context()), metadata, options)
        found = _of_ttgir(module, backend, options, metadata)
    except RuntimeError:
        return {}
    return found if metadata["shared"] <= lds_bytes else {}


def _of_ttgir(module: mlir.TritonModule, backend: Any, options: Any, metadata: dict[str, Any]) -> Opcodes:
    llir = llvm_faults.with_whole_swaps(stock_passes.with_line_numbers(backend.make_llir)(module, metadata, options))
    assembly = Assembly(backend.make_amdgcn(stock_passes.without_dual_issue(llir), metadata, options))
    return {line - _FIRST_LINE: found for line, found in assembly.opcodes_by_source_line().items()}
