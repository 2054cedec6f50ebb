"""The values of `gather_mode`, and the variables, which the patches need as much as the layers above them."""

MODES = ("off", "explicit", "auto", "fast", "force")
CHOOSING = ("auto", "fast")
"""The modes that lower a site only where that should gain."""
SEEKING = (*CHOOSING, "force")
"""The modes that look for gathers in pointer code."""
VARIABLE = "TRITON_AMD_GATHER_MODE"
TUNING_VARIABLE = "TRITON_AMD_GATHER_TUNING"
SKIP_VARIABLE = "TRITON_AMD_GATHER_SKIP"
LAZY_VARIABLE = "TRITON_AMD_GATHER_LAZY"
"""If this is 1, a launch compiles only the binary that it needs."""


def check_mode(mode: object, name: str = "gather_mode") -> str:
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, MODES))}, not {mode!r}")
    return mode
