"""Makes `gather_mode` a launch option, beside three that only this package passes."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from ..mode_names import VARIABLE, check_mode
from ..torch import inductor_hooks

_DEFAULTS = {"gather_mode": "explicit", "gather_recipe": "", "gather_role": "", "gather_is_tuned": False}


@functools.cache
def _options_class(stock: type) -> type:
    fields = [(name, type(default), dataclasses.field(default=default)) for name, default in _DEFAULTS.items()]
    picklable = {"__reduce__": lambda self: (_restore, (stock, self.__dict__))}
    return dataclasses.make_dataclass("GatherOptions", fields, bases=(stock,), namespace=picklable, frozen=True)


def with_ours(options: Any, named: dict[str, Any]) -> Any:
    """The stock options plus ours. They hash their whole `__dict__`, so each mode has its own cache entry."""
    ours = {name: named.get(name) or default for name, default in _DEFAULTS.items()}
    return _restore(type(options), options.__dict__ | ours)


def changed(options: Any, **changes: object) -> Any:
    """A copy of options that `with_ours` made."""
    return _restore(type(options).__bases__[0], options.__dict__ | changes)


def as_under_off(options: Any, **changes: object) -> Any:
    """A copy that is the same for all of a kernel's binaries."""
    return changed(options, **_DEFAULTS | {"gather_mode": "off"} | changes)


def _restore(stock: type, state: dict[str, Any]) -> Any:
    options: Any = object.__new__(_options_class(stock))
    options.__dict__.update(state)
    return options


def claims_nothing(stock: Callable[..., bool], target: Any) -> bool:
    return False


def accepting_mode(stock: Callable[..., Any], backend: Any, named: dict[str, Any]) -> Any:
    """Another vendor's options, in which `gather_mode` means nothing. Inductor passes none to learn their names."""
    is_known = not named or "gather_mode" in named
    if named.get("gather_mode") is not None:
        check_mode(named["gather_mode"])
    options = stock(backend, named)
    if is_known:
        options.__dict__["gather_mode"] = None
    return options


def sparing_parameter(stock: Callable[..., Any], kernel: Any, backend: Any, kwargs: Any, *rest: Any) -> Any:
    """Triton reads a launch's options from all of its keywords, the kernel's own parameters included."""
    if "gather_mode" in kernel.arg_names:
        kwargs = {name: value for name, value in kwargs.items() if name != "gather_mode"}
    return stock(kernel, backend, kwargs, *rest)


def noticing_mode(stock: Callable[..., None], config: Any, *args: Any, **kwargs: Any) -> None:
    stock(config, *args, **kwargs)
    if "gather_mode" in (config.kwargs or ()):
        inductor_hooks.install()


def keyed_by_mode(stock: Callable[..., Any], signature: Any, parameters: Any, backend: Any) -> Any:
    """The JIT's in-memory cache is keyed on the options that a launch names, so add the variable's value to them."""
    from triton._C.libtriton import getenv  # several times faster than os.environ

    binder = stock(signature, parameters, backend)

    def bind(*args: Any, **kwargs: Any) -> Any:
        bound = binder(*args, **kwargs)
        if (mode := getenv(VARIABLE)) and bound[2].get("gather_mode") is None:
            bound[2]["gather_mode"] = mode
        return bound

    return bind if backend.target.backend == "hip" else binder
