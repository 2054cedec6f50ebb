"""Inductor's hooks, made once something asks for them. Every `import triton` loads this file, so it imports no torch.

A graph's mode is read once, when its compilation starts. It is kept in Inductor's config, which a backward graph
inherits and the graph caches hash. Each kernel's source then carries it, to the workers and into every kernel cache.
"""

import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from .. import patches, versions
from ..imports import when_imported
from ..mode_names import VARIABLE, check_mode

SMALL_TENSORS = "AMD_GATHER_SMALL_TENSORS"
"""A constexpr of our own kernels, which names their arguments that span under 2 GiB.

Triton's JIT finds that out by itself, and uses buffer instructions. Inductor says it of no hand-written kernel. A
kernel with this constexpr also keeps its device asserts, which torch up to 2.13 drops on ROCm.
"""
_COMPILER = "torch._inductor.compile_fx"
_GRAPHS = f"{__package__}.inductor_graphs"

shape_breaks: dict[tuple[str, int], set[tuple[str, int]]] = {}
"""Each line at which Dynamo gave up on a shape that depends on data, with the files and lines that led there."""


def install() -> bool:
    """Hook Inductor, now or once it is imported. Only the first call acts, and says so."""
    return patches.apply_for_good(patches.INDUCTOR)


def install_and_recompile() -> None:
    """What was compiled for a GPU before the hooks has no guard on the mode, so Dynamo has to forget it."""
    if install() and _COMPILER in sys.modules and sys.modules["torch"].version.hip:
        sys.modules["torch"].compiler.reset()


def install_if_set(*_: object) -> None:
    if os.environ.get(VARIABLE):
        install()


def install_when_set() -> None:
    """A program may set the variable itself, after its imports. Inductor's compiler is imported at its first use."""
    when_imported(_COMPILER, install_if_set)


def compile_graph(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not versions.is_supported():
        return stock(*args, **kwargs)
    check_mode(os.environ.get(VARIABLE) or "explicit", VARIABLE)
    try:
        from torch._inductor import config

        from .inductor_notes import Notebook

        for patch in patches.INDUCTOR.patches:  # They work only together.
            getattr(*patches.locate(patch.target))
        call = inspect.signature(stock).bind(*args, **kwargs)
        theirs = call.arguments.get("config_patches") or {}
        # By name, as the passes are a layer above this one.
        configure = importlib.import_module("triton_amd_gather.inductor.configuration").configure
        notebook = Notebook(call.arguments["model_"])
        with config.patch(theirs):
            ours = configure(call.arguments["model_"], call.arguments["example_inputs_"], notebook)
        if ours:
            notebook.open()
            inner = call.arguments.get("inner_compile") or call.signature.parameters["inner_compile"].default
            call.arguments["inner_compile"] = functools.partial(notebook.compile, inner)
            call.arguments["config_patches"] = theirs | ours
            args, kwargs = call.args, call.kwargs
    except Exception as error:
        versions.warn_of_change(f"{type(error).__name__}: {error}")
    return stock(*args, **kwargs)


def note_break(stock: Callable[..., None], error: Any, *args: Any, **kwargs: Any) -> None:
    stock(error, *args, **kwargs)
    if (stack := getattr(error, "real_stack", None)) and str(error).startswith("Dynamic shape operator"):
        callers = shape_breaks.setdefault((stack[-1].filename, stack[-1].lineno), set())
        callers.update((frame.filename, frame.lineno) for frame in stack)


def _mode_of_kernels() -> str | None:
    graphs = sys.modules.get(_GRAPHS)  # which is imported if any graph has a mode
    return graphs.mode_of_kernels() if graphs else None


def kernel_metadata(stock: Callable[..., Any], cls: type) -> Any:
    mode = _mode_of_kernels()
    return stock(cls) | ({"gather_mode": mode} if mode else {})


def kernel_imports(stock: Callable[..., str], cls: type) -> str:
    return stock(cls) + (f"\nimport {__name__}\n{__name__}.install()\n" if _mode_of_kernels() else "")


def compile_metadata(stock: Callable[..., Any], autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    meta, ours, names = stock(autotuner, *args, **kwargs), autotuner.inductor_meta, autotuner.fn.arg_names
    # On NVIDIA, and before torch 2.13, a Config's unknown option is taken for a parameter.
    named = None if "gather_mode" in names else meta["constants"].pop("gather_mode", None)
    if autotuner.device_props.type != "hip":
        return meta
    options = meta.setdefault("backend_options", {})
    options["gather_mode"] = named or options.get("gather_mode") or ours.get("gather_mode", "explicit")
    if (small := meta["constants"].get(SMALL_TENSORS)) is not None:
        meta["debug"] = ours.get("assert_indirect_indexing", True)
        for name in small.split():
            key, attributes = (names.index(name),), meta["configs"][0]
            attributes[key] = [*attributes.get(key, ()), ["tt.pointer_range", 32]]
    return meta


def compile_options(stock: Callable[..., Any], autotuner: Any, config: Any, meta: dict[str, Any]) -> Any:
    return stock(autotuner, config, meta) | meta.get("backend_options", {})
