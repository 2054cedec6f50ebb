"""Source positions and names inside MLIR locations."""

import re

from .core import Module, Op
from .syntax import STRING, quote, unquote

_FRAME = re.compile(rf"({STRING})(?::(\d+))?")


def _expand(module: Module, loc: str) -> str:
    """`loc` with its aliases written out. File names may hold a `#`, so strings are passed over."""
    return re.sub(
        rf"{STRING}|#\w+",
        lambda token: token[0] if token[0][0] == '"' else _expand(module, module.aliases.get(token[0], "")),
        loc,
    )


def source_lines(module: Module, loc: str) -> list[tuple[str, int]]:
    """The file and line of each frame of a location, the innermost call first."""
    return [(unquote(frame[1]), int(frame[2])) for frame in _FRAME.finditer(_expand(module, loc)) if frame[2]]


def location(module: Module, op: Op) -> str:
    """`file:line` of the innermost frame."""
    lines = source_lines(module, op.loc)
    return "{}:{}".format(*lines[0]) if lines else "unknown:0"


def names(module: Module, loc: str) -> list[str]:
    """The names that wrap a location or any of its frames."""
    return [unquote(frame[1]) for frame in _FRAME.finditer(_expand(module, loc)) if not frame[2]]


def named(name: str, loc: str) -> str:
    """`loc` wrapped in a name. Passes that rebuild an op keep its location, while they drop its attributes."""
    return f"loc({quote(name)}({loc[len('loc(') : -1]}))"


def on_line(module: Module, op: Op) -> str:
    """The words " on line N" for a message, or none if the op has no line. That of `tl.sum` is its caller's."""
    lines = [line for line in source_lines(module, op.loc) if not line[0].endswith("language/standard.py")]
    return f" on line {lines[0][1]}" if lines else ""
