"""Which Triton is installed, and whether this package can work with it."""

import importlib.util

SUPPORTED = ((3, 8), (3, 9))
_INSTALL = "pip install 'triton>=3.8,<3.10'"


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


def require_supported() -> None:
    if not is_supported():
        import triton

        raise UnsupportedTritonError(
            f"triton_amd_gather works with Triton 3.8 and 3.9, but Triton {triton.__version__} is installed. "
            f"Install a supported release ({_INSTALL}), or use gather_mode='off'."
        )
