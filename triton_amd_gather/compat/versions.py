"""Which Triton is installed, and whether this package can work with it."""

import functools
import hashlib
import importlib.util
from pathlib import Path

SUPPORTED = ((3, 8), (3, 9))
_INSTALL = "pip install 'triton>=3.8,<3.10'"
_NOT_COMPILER = ("cli", "simulator", "workloads")


class UnsupportedTritonError(RuntimeError):
    """The lowering was asked for under a Triton release that it was not written for."""


def require_triton() -> None:
    """Import Triton, or say how to get it."""
    if importlib.util.find_spec("triton") is None:
        raise ModuleNotFoundError(
            f"triton_amd_gather needs Triton, and this environment has none. Install it with: {_INSTALL}", name="triton"
        )
    importlib.import_module("triton")


def triton_version() -> tuple[int, int]:
    import triton

    major, minor = triton.__version__.split(".")[:2]
    return int(major), int(minor)


def is_supported() -> bool:
    return triton_version() in SUPPORTED


def unsupported_message() -> str:
    import triton

    return (
        f"triton_amd_gather works with Triton 3.8 and 3.9, but Triton {triton.__version__} is installed. "
        f"Install a supported release ({_INSTALL}), or use gather_mode='off'."
    )


def require_supported() -> None:
    if not is_supported():
        raise UnsupportedTritonError(unsupported_message())


@functools.cache
def source_hash() -> str:
    """Changes with any of our source that can change a compiled kernel."""
    package = Path(__file__).parent.parent
    files = (file for file in sorted(package.rglob("*.py")) if file.relative_to(package).parts[0] not in _NOT_COMPILER)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
