"""The three places where Inductor is hooked for good. Every `import triton` loads this file, so it imports no torch.

A graph's mode is read once, when its compilation starts. It is kept in Inductor's config, which a backward graph
inherits and the graph caches hash. Each kernel's source then carries it, to the workers and into every kernel cache.
"""

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .imports import when_imported

Configure = Callable[[Any, list[Any]], dict[str, Any]]

ASSERTS_PARAMETER = "AMD_GATHER_ASSERTS"
"""A kernel with a parameter of this name has device asserts wherever Inductor is set to check indices."""


def wrap(owner: Any, path: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """Make the function at `path` call `wrapper(function, ...)` instead. Returns what undoes that."""
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, owner)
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
        ("runtime.triton_heuristics", "CachingAutotuner._create_compile_options", _compile_options),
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


def _compile_options(stock: Callable[..., Any], autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    options, metadata = stock(autotuner, *args, **kwargs), autotuner.inductor_meta
    if autotuner.device_props.type == "hip":
        options["gather_mode"] = options.get("gather_mode") or metadata.get("gather_mode", "off")
        if ASSERTS_PARAMETER in autotuner.fn.arg_names:  # torch 2.13 has them off on ROCm
            options["debug"] = metadata.get("assert_indirect_indexing", True)
    return options
