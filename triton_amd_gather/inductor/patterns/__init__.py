"""One file for each graph pattern.

A pattern is a function from a `Context` to a `Match`, to the reason why its matmul cannot be fused, or to None if the
node is none of its business. It edits nothing, and weighs no costs. The first that answers has the node.
"""

from collections.abc import Callable

from . import calls, grouped, joined, matmul
from .interface import Context, Match

PATTERNS: tuple[Callable[[Context], Match | str | None], ...] = (calls.match, grouped.match, joined.match, matmul.match)
