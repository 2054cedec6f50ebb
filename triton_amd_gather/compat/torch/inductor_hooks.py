"""The three places where Inductor is hooked for good. Every `import triton` loads this file, so it imports no torch.

A graph's mode is read once, when its compilation starts. It is kept in Inductor's config, which a backward graph
inherits and the graph caches hash. Each kernel's source then carries it, to the workers and into every kernel cache.
"""

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..imports import when_imported

Configure = Callable[[Any, list[Any]], dict[str, Any]]

SMALL_TENSORS = "AMD_GATHER_SMALL_TENSORS"
"""A constexpr of our own kernels, which names their arguments that span under 2 GiB.

Triton's JIT finds that out by itself, and uses buffer instructions. Inductor says it of no hand-written kernel. A
kernel with this constexpr also keeps its device asserts, which torch 2.13 drops on ROCm.
"""


def locate(module: ModuleType, path: str) -> tuple[Any, str]:
    """The owner and the name of the attribute at a dotted `path`."""
    *parents, name = path.split(".")
    return functools.reduce(getattr, parents, module), name


def wrap(module: ModuleType, path: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Make the function at `path` call `wrapper(function, ...)` instead. Returns what undoes that."""
    owner, name = locate(module, path)
    stock = vars(owner)[name]
    decorated = isinstance(stock, classmethod | staticmethod)
    function = stock.__func__ if decorated else stock
    undone = False

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        # A module that imports the function by name keeps this one after the undoing.
        return function(*args, **kwargs) if undone else wrapper(function, *args, **kwargs)

    def undo() -> None:
        nonlocal undone
        undone = True
        setattr(owner, name, stock)

    setattr(owner, name, type(stock)(wrapped) if decorated else wrapped)
    return undo


@functools.cache
def install(configure: Configure) -> None:
    """`configure` maps a graph and its inputs to changes of Inductor's config, for that graph only."""
    hooks = (
        ("compile_fx", "compile_fx", functools.partial(_compile_graph, configure)),
        ("codegen.triton", "TritonKernel.inductor_meta_common", _kernel_metadata),
        ("runtime.triton_heuristics", "CachingAutotuner._create_compile_meta", _compile_metadata),
    )
    for module, path, wrapper in hooks:
        when_imported(f"torch._inductor.{module}", functools.partial(_hook, path, wrapper))


def _hook(path: str, wrapper: Callable[..., Any], module: ModuleType) -> None:
    try:
        wrap(module, path, wrapper)
    except (AttributeError, KeyError):  # An unknown torch must still import.
        message = f"triton_amd_gather does not know this torch, which has no {module.__name__}.{path}"
        warnings.warn(f"{message}; torch.compile may not follow its mode", stacklevel=1)


def _compile_graph(
    configure: Configure,
    stock: Callable[..., Any],
    model_: Any,
    example_inputs_: Any,
    inner_compile: Any = None,
    config_patches: dict[str, Any] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    from torch._inductor import compile_fx, config

    with config.patch(config_patches or {}):
        ours = configure(model_, example_inputs_)
    patches = {**(config_patches or {}), **ours} if ours else config_patches
    return stock(model_, example_inputs_, inner_compile or compile_fx.compile_fx_inner, patches, *args, **kwargs)


def _kernel_metadata(stock: Callable[..., Any], cls: type) -> Any:
    from .inductor_graphs import mode_of_kernels

    mode = mode_of_kernels()
    return stock(cls) | ({"gather_mode": mode} if mode else {})


def _compile_metadata(stock: Callable[..., Any], autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    meta, ours = stock(autotuner, *args, **kwargs), autotuner.inductor_meta
    if autotuner.device_props.type != "hip":
        return meta
    options = meta.setdefault("backend_options", {})
    options["gather_mode"] = options.get("gather_mode") or ours.get("gather_mode", "off")
    if (small := meta["constants"].get(SMALL_TENSORS)) is not None:
        meta["debug"] = ours.get("assert_indirect_indexing", True)
        for name in small.split():
            key, attributes = (autotuner.fn.arg_names.index(name),), meta["configs"][0]
            attributes[key] = [*attributes.get(key, ()), ["tt.pointer_range", 32]]
    return meta
