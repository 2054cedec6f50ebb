"""Makes `gather_mode` a launch option of the stock AMD backend."""

import dataclasses
import functools
from typing import Any


@functools.cache
def _options_class(stock: type) -> type:
    field = ("gather_mode", str, dataclasses.field(default="explicit"))
    picklable = {"__reduce__": lambda self: (_restore, (stock, self.__dict__))}
    return dataclasses.make_dataclass("GatherOptions", [field], bases=(stock,), namespace=picklable, frozen=True)


def with_mode(options: Any, mode: str) -> Any:
    """The stock options plus `gather_mode`. They hash their whole `__dict__`, so each mode has its own cache entry."""
    return _restore(type(options), options.__dict__ | {"gather_mode": mode})


def _restore(stock: type, state: dict[str, Any]) -> Any:
    options: Any = object.__new__(_options_class(stock))
    options.__dict__.update(state)
    return options


@functools.cache
def key_launches_by_mode(backend_class: type, variable: str) -> None:
    """The JIT's in-memory cache is keyed on the options that a launch names, so add the variable's value to them."""
    from triton._C.libtriton import getenv  # several times faster than os.environ
    from triton.runtime import jit

    stock = jit.create_function_from_signature

    @functools.wraps(stock)
    def create(signature: Any, parameters: Any, backend: Any) -> Any:
        binder = stock(signature, parameters, backend)

        def bind(*args: Any, **kwargs: Any) -> Any:
            bound = binder(*args, **kwargs)
            if (mode := getenv(variable)) and bound[2].get("gather_mode") is None:
                bound[2]["gather_mode"] = mode
            return bound

        return bind if isinstance(backend, backend_class) else binder

    jit.create_function_from_signature = create
