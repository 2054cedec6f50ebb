"""The values of `gather_mode`, and its variable, which the patches need as much as the layers above them."""

MODES = ("off", "explicit", "auto", "force")
VARIABLE = "TRITON_AMD_GATHER_MODE"


def check_mode(mode: object, name: str = "gather_mode") -> str:
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return mode
