"""Loads before a gather loop the scalars that the code after it needs, such as the bounds of the next loop.

After our copies LLVM would load them as vectors, and wait for them with nothing else in flight.
"""

from ..analysis.later_loads import later_loads
from ..ir import Op, shape_of


def load_scalars_first(loop: Op) -> None:
    needed = {op for load, ops in later_loads(loop).items() if not shape_of(load.result.type) for op in ops}
    moved = [op for op in loop.block.ops if op in needed]
    for op in moved:
        op.replace_with([])
    loop.replace_with([*moved, loop])
