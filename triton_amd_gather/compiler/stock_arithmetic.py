"""Finds out which instructions LLVM makes of each sum and product in stock's binary.

Which products it fuses depends on how it has paired the elements of a tile, which nothing before it can tell. So
stock's kernel is compiled once more, with a line number of its own for each of those ops.
"""

import functools
from collections.abc import Mapping
from typing import Any

from ..compat.triton import llvm_faults, mlir, stock_passes
from .assembly import Assembly
from .prepare.products import number_of
from .program import Program
from .targets import TARGETS, family

_FIRST_LINE = 1 << 24
"""No source file is this long."""


def opcodes(source: Program, backend: Any, options: Any) -> Mapping[int, set[str]]:
    """By the op's number. `source` is TTIR with its arithmetic named. Empty if stock has no binary that runs."""
    numbered = source.copy()
    module = numbered.edit()
    for op in module.op.nested():
        if (number := number_of(op, module)) is not None:
            op.loc = f'loc("":{_FIRST_LINE + number}:1)'
    return _compiled(str(numbered), backend, options)


@functools.lru_cache(maxsize=8)  # A kernel's binaries are compiled one after another, and all ask the same.
def _compiled(text: str, backend: Any, options: Any) -> Mapping[int, set[str]]:
    metadata, make_llir = dict(vars(options)), stock_passes.with_line_numbers(backend.make_llir)
    try:
        module = backend.make_ttgir(mlir.from_text(text, mlir.new_context()), metadata, options)
        llir = llvm_faults.with_whole_swaps(make_llir(module, metadata, options))
        # Two instructions that are issued as one would share a line.
        assembly = Assembly(backend.make_amdgcn(stock_passes.without_feature("vopd", llir), metadata, options))
    except RuntimeError:
        return {}
    fits = metadata["shared"] <= TARGETS[family(options.arch)].lds_bytes
    return {line - _FIRST_LINE: found for line, found in assembly.opcodes_by_source_line().items()} if fits else {}
