"""The four `gather_mode`s, and which one a launch gets by default."""

import os

MODES = ("off", "explicit", "auto", "force")
VARIABLE = "TRITON_AMD_GATHER_MODE"


def check_mode(mode: object, name: str = "gather_mode") -> str:
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return mode


def default_mode() -> str:
    return check_mode(os.environ.get(VARIABLE) or "explicit", VARIABLE)


def enable(mode: str = "auto") -> None:
    """Set the `gather_mode` of every later launch that names none, in this process and in those that it starts."""
    from .compat.versions import require_supported

    if check_mode(mode, "mode") != "off":
        require_supported()
    os.environ[VARIABLE] = mode
