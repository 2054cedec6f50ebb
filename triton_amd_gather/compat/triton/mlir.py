"""Moves a module between libtriton and generic-form text."""

import re
import tempfile
from typing import Any

from triton._C.libtriton import amd, ir

TritonModule = Any
"""libtriton's `ir.module`."""
_WMMA = re.compile(r"^(#\w+) = #ttg\.amd_wmma<\{(.*)", re.MULTILINE)


def to_generic_text(module: TritonModule) -> str:
    """The bindings have no switch for the generic form, but MLIR falls back to it for a module that does not verify."""
    extra = ir.builder(module.context).new_block()
    module.get_region(0).push_back(extra)
    try:
        text = module.str()
    finally:
        extra.erase()
    return _WMMA.sub(_with_rank, "\n".join(line for line in text.split("\n") if not line.startswith("^bb")))


def _with_rank(layout: re.Match[str]) -> str:
    """Triton does not print the rank of a batched dot's WMMA layout, and its parser aborts the process without it."""
    alias, fields = layout.groups()
    is_batched = re.search(r"\[\[\d+, \d+, \d+\]", fields) or re.search(rf"<(\d+x){{3}}\w+, {alias}>", layout.string)
    return f"{alias} = #ttg.amd_wmma<{{rank = 3, {fields}" if is_batched and "rank" not in fields else layout[0]


# Triton prints a one-wave WMMA layout without its warp bases, and its parser aborts the process if they are missing.
_ONE_WAVE = re.compile(r"(#ttg\.amd_wmma<\{[^{}]*ctaLayout = \{)((?:register = [][\d, ]*)?)\}")


def _with_warp(layout: re.Match[str]) -> str:
    return f"{layout[1]}{layout[2]}{', ' * bool(layout[2])}warp = []}}"


def from_text(text: str, context: Any) -> TritonModule:
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".mlir") as file:
        file.write(_ONE_WAVE.sub(_with_warp, text))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def new_context() -> Any:
    context = ir.context()
    ir.load_dialects(context)
    amd.load_dialects(context)
    return context


def copy(module: TritonModule) -> TritonModule:
    return from_text(_WMMA.sub(_with_rank, module.str()), module.context)


def run_passes(module: TritonModule, *adders: Any) -> None:
    """Run stock passes, each given as its `add_...` function."""
    manager = ir.pass_manager(module.context)
    for add in adders:
        add(manager)
    manager.run(module, "amd_gather")
