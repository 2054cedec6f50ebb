"""Moves a module between libtriton and generic-form text."""

import tempfile
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir

TritonModule = Any
"""libtriton's `ir.module`."""


def to_generic_text(module: TritonModule) -> str:
    """The bindings have no switch for the generic form, but MLIR falls back to it for a module that does not verify."""
    extra = ir.builder(module.context).new_block()
    module.get_region(0).push_back(extra)
    try:
        text = module.str()
    finally:
        extra.erase()
    return "\n".join(line for line in text.split("\n") if not line.startswith("^bb"))


def from_text(text: str, context: Any) -> TritonModule:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "module.mlir")
        path.write_text(text, encoding="utf-8")
        module = ir.parse_mlir_module(str(path), context)
    module.context = context
    return module


def run_passes(module: TritonModule, *adders: Any) -> None:
    """Run stock passes, each given as its `add_...` function."""
    manager = ir.pass_manager(module.context)
    for add in adders:
        add(manager)
    manager.run(module, "amd_gather")
