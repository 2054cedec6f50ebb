"""What we rely on of Triton's compiled kernels."""

from typing import Any

LAUNCHER_ARGUMENTS = 9
"""The grid, stream, function, metadata and hooks, which come before the kernel's own."""


def options_of(kernel: Any) -> dict[str, Any]:
    """The options with which `kernel` was compiled. Its metadata holds them, as JSON has left them."""
    options = {name: _frozen(value) for name, value in kernel.metadata._asdict().items()}
    return options | {"num_warps": launched_warps(kernel.metadata)}


def launched_warps(metadata: Any) -> int:
    """The `num_warps` that the launch named. The binary may have fewer."""
    return int(getattr(metadata, "gather_launched_warps", metadata.num_warps))


def compile_like(kernel: Any, source: Any, **changes: object) -> Any:
    """Compile `source` for the target and with the options of `kernel`."""
    import triton

    return triton.compile(source, target=kernel.metadata.target, options=options_of(kernel) | changes)


def declared_constants(source: Any) -> dict[str, Any]:
    """The values of the parameters that are declared constexpr. A source that is an IR file has none."""
    parameters = source.fn.params if hasattr(source, "fn") else ()
    declared = (parameter for parameter in parameters if parameter.is_constexpr)
    return {p.name: source.constants[p.num,] for p in declared if (p.num,) in source.constants}


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
