"""The `torch.compile` integration. Every `import triton` loads this file, so the rest is imported on first use."""

from typing import Any

from ..compat import versions
from ..compat.torch import inductor_hooks


def _configure(module: Any, inputs: list[Any]) -> dict[str, Any]:
    from .configuration import configure

    return configure(module, inputs)


def install() -> None:
    """Hook Inductor, now or once it is imported. Calling this again does nothing."""
    if versions.is_supported():
        inductor_hooks.install(_configure)
