"""The functions that `patches.INDUCTOR` puts in the place of Inductor's own.

A graph's mode is read once, when its compilation starts. It is kept in Inductor's config, which a backward graph
inherits and the graph caches hash. Each kernel's source then carries it, to the workers and into every kernel cache.
"""

import functools
import inspect
import math
import sys
from collections.abc import Callable
from typing import Any

from .. import modes
from ..compat import patches, versions
from ..compat.mode_names import SEEKING
from ..compat.torch import inductor_hooks
from ..compat.torch.inductor_hooks import SMALL_TENSORS
from ..compiler.launch_facts import POSITION

_GRAPHS = "triton_amd_gather.compat.torch.inductor_graphs"
_HAS_GUARDS = "gather_has_guards"

shape_breaks: dict[tuple[str, int], set[tuple[str, int]]] = {}
"""Each line at which Dynamo gave up on a shape that depends on data, with the files and lines that led there."""


def compile_graph(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not versions.is_supported():
        return stock(*args, **kwargs)
    modes.default_mode()
    _refuse_simulated_cpp(kwargs.get("config_patches") or {})
    try:
        from torch._inductor import config

        from ..compat.torch.inductor_notes import Notebook
        from .configuration import configure

        for patch in patches.INDUCTOR.patches:  # They work only together.
            getattr(*patches.locate(patch.target))
        call = inspect.signature(stock).bind(*args, **kwargs)
        theirs = call.arguments.get("config_patches") or {}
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


def _refuse_simulated_cpp(changes: dict[str, Any]) -> None:
    from ..compat.torch.devices import simulated_arch

    if simulated_arch() and changes.get("cpp_wrapper", sys.modules["torch._inductor.config"].cpp_wrapper):
        raise RuntimeError(
            "AOTInductor and cpp_wrapper launch kernels from C++ through the HIP library, which is not simulated. "
            "Use torch.compile without cpp_wrapper here, and package the model on the GPU"
        )


def note_break(stock: Callable[..., None], error: Any, *args: Any, **kwargs: Any) -> None:
    stock(error, *args, **kwargs)
    if (stack := getattr(error, "real_stack", None)) and str(error).startswith("Dynamic shape operator"):
        callers = shape_breaks.setdefault((stack[-1].filename, stack[-1].lineno), set())
        callers.update((frame.filename, frame.lineno) for frame in stack)


def _mode_of_kernels() -> str | None:
    graphs = sys.modules.get(_GRAPHS)  # which is imported if any graph has a mode
    return graphs.mode_of_kernels() if graphs else None


def kernel_metadata(stock: Callable[..., Any], cls: type) -> Any:
    if not (mode := _mode_of_kernels()):
        return stock(cls)
    return stock(cls) | {"gather_mode": mode, _HAS_GUARDS: sys.modules[_GRAPHS].launches_from_python()}


def kernel_imports(stock: Callable[..., str], cls: type) -> str:
    hooks = inductor_hooks.__name__
    return stock(cls) + (f"\nimport {hooks}\n{hooks}.install()\n" if _mode_of_kernels() else "")


def compile_metadata(stock: Callable[..., Any], autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    meta, ours, names = stock(autotuner, *args, **kwargs), autotuner.inductor_meta, autotuner.fn.arg_names
    # On NVIDIA, and before torch 2.13, a Config's unknown option is taken for a parameter.
    named = None if "gather_mode" in names else meta["constants"].pop("gather_mode", None)
    if autotuner.device_props.type != "hip":
        return meta
    options = meta.setdefault("backend_options", {})
    options["gather_mode"] = named or options.get("gather_mode") or ours.get("gather_mode", "explicit")
    facts = []
    if (small := meta["constants"].get(SMALL_TENSORS)) is not None:
        meta["debug"] = ours.get("assert_indirect_indexing", True)
        facts = [(names.index(name), ["tt.pointer_range", 32]) for name in small.split()]
    elif autotuner.custom_kernel and ours.get(_HAS_GUARDS) and options["gather_mode"] in SEEKING:
        # Only the tensors of a user's kernel can be guarded, as a guard costs a kernel its static launcher.
        tensors = (n for n, name in enumerate(names) if str(meta["signature"].get(name)).startswith("*"))
        facts = [(position, [POSITION, position]) for position in tensors]
    for position, fact in facts:
        meta["configs"][0][position,] = [*meta["configs"][0].get((position,), ()), fact]
    return meta


def compile_options(stock: Callable[..., Any], autotuner: Any, config: Any, meta: dict[str, Any]) -> Any:
    return stock(autotuner, config, meta) | meta.get("backend_options", {})


def static_launcher(stock: Callable[..., Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
    """That launcher knows only one binary, and never calls the kernel's own."""
    return None if _may_dispatch(kernel) else stock(kernel, *args, **kwargs)


def make_launchers(stock: Callable[..., None], autotuner: Any) -> None:
    """Inductor compiles with no grid, and so for a full chip. Any other binary is compiled at the first launch."""
    for result in autotuner.compile_results:
        if _may_dispatch(kernel := result.kernel) and not hasattr(kernel, "dispatch"):
            from ..compat.triton.jit_launch import compute_units
            from ..dispatch import dispatcher, sizes

            if autotuner.fn.fn is None:  # A compile worker sends the kernel back without its Python function.
                autotuner.fn = autotuner._reload_kernel().fn
            kernel.src.fn, units = autotuner.fn, compute_units()
            mode = result.compile_meta["backend_options"]["gather_mode"]
            classes = sizes.sizes_of(kernel.src, kernel.metadata.target.arch, mode, units)
            workgroups = math.inf if classes and classes.is_tuned else units + 1
            dispatcher.attach(kernel, classes, workgroups, units, is_warmup=False)
    stock(autotuner)


def _may_dispatch(kernel: Any) -> bool:
    """Whether it is tuned, or another launch could get another binary."""
    metadata = getattr(kernel, "metadata", None)
    is_split = getattr(metadata, "gather_split", {}).get("bytes")
    reasons = "gather_is_sized", "gather_has_spare_waves", "gather_guards", "gather_is_tuned"
    return bool(is_split) or any(getattr(metadata, name, None) for name in reasons)
