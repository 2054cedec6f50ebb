"""The functions that `patches.DISPATCH` puts in the place of Triton's own. None of them runs in a cached launch.

They carry what the JIT knows of a launch to the backend, which picks the options of its first binary, and on to the
compiled kernel, which gets a dispatcher if a later launch may need another.
"""

import copy
import logging
import math
from collections.abc import Callable
from typing import Any

from ..compat.mode_names import SEEKING
from ..compat.triton import jit_launch
from ..compat.triton.compiled import compile_like
from ..compiler.targets import target_of
from . import dispatcher, guards, tuning_file
from .sizes import Sizes, sizes_of

SOURCE = "gather_source"
"""The key under which a source hands itself to the backend, among its options."""
_LOGGER = logging.getLogger("triton_amd_gather")


class LaunchAttributes(dict[Any, Any]):
    """The attributes of a kernel's arguments, with what else is known of the launch for which the JIT compiles it."""

    workgroups: float = math.inf
    units: int | None = None
    is_warmup: bool = False
    sizes: Sizes | None = None


def describing_launch(
    stock: Callable[..., Any], kernel: Any, backend: Any, kwargs: Any, bound: Any, specialization: Any, *rest: Any
) -> Any:
    options, signature, constexprs, attributes = stock(kernel, backend, kwargs, bound, specialization, *rest)
    mode = getattr(options, "gather_mode", None)
    if mode not in (None, "off") and (mode in SEEKING or tuning_file.names(kernel)):
        attributes = LaunchAttributes(attributes)
        if not kernel.is_gluon():
            guards.describe(kernel, bound, specialization, attributes)
        if launch := jit_launch.under_way(kernel):
            attributes.workgroups, attributes.units, attributes.is_warmup = launch
    return options, signature, constexprs, attributes


def handing_over_source(stock: Callable[..., Any], source: Any) -> Any:
    return stock(source) | {SOURCE: source}


def choose(options: dict[str, Any], arch: str, mode: str) -> dict[str, Any]:
    """The options with which the backend compiles, given those that a launch names and its source."""
    source = options.get(SOURCE)
    if source is None or options.get("gather_recipe"):
        return options
    launch = source.attrs if isinstance(source.attrs, LaunchAttributes) else LaunchAttributes()
    launch.sizes = sizes = sizes_of(source, arch, mode, launch.units)
    return {**options, **sizes.changes[sizes.index(launch.workgroups)]} if sizes else options


def dispatching(stock: Callable[..., None], kernel: Any, *args: Any, **kwargs: Any) -> None:
    stock(kernel, *args, **kwargs)
    _shed_stages(kernel)
    if lowered := [site for site in getattr(kernel.metadata, "gather_sites", ()) if site["lowering"] != "stock"]:
        ways = "; ".join(dict.fromkeys(site["reason"] for site in lowered))
        _LOGGER.info("%s on %s: %s", kernel.metadata.name, kernel.metadata.target.arch, ways)
    if isinstance(launch := getattr(kernel.src, "attrs", None), LaunchAttributes):
        dispatcher.attach(kernel, launch.sizes, launch.workgroups, launch.units, launch.is_warmup)


def _shed_stages(kernel: Any) -> None:
    """The `num_stages` that was tuned for stock may not fit in LDS where other arguments let it pipeline more."""
    metadata = kernel.metadata
    is_tuned = getattr(metadata, "gather_mode", None) == "off" and metadata.gather_is_tuned
    target = target_of(metadata.target.arch) if is_tuned else None
    if target and metadata.shared > target.lds_bytes and metadata.num_stages > 1:
        source = copy.copy(kernel.src)
        source.attrs = dict(source.attrs)
        vars(kernel).update(vars(compile_like(kernel, source, num_stages=metadata.num_stages - 1)), src=kernel.src)
