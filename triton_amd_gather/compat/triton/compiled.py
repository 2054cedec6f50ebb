"""What we rely on of Triton's compiled kernels."""

from typing import Any

LAUNCHER_ARGUMENTS = 9
"""The grid, stream, function, metadata and hooks, which come before the kernel's own."""


def compile_like(kernel: Any, source: Any, **changes: object) -> Any:
    """`source`, for the target and with the options of `kernel`. Its metadata holds them, as JSON has left them."""
    import triton

    options = {name: _frozen(value) for name, value in kernel.metadata._asdict().items()}
    return triton.compile(source, target=kernel.metadata.target, options=options | changes)


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
