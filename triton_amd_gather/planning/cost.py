"""The cost rule: where `auto` takes DMA. When the evidence is mixed, stock stays."""

from ..analysis.access import Refusal
from .plan import Launch, Ring

_FORCE = 'use gather_mode="force" to have it anyway, and time both'

NO_OVERLAP = Refusal(f"DMA would only add a trip through LDS, with no matrix work to overlap; {_FORCE}")


def check_ring(ring: Ring, launch: Launch, feeds_dot: bool, operands_left: int) -> Refusal | None:
    """`operands_left` counts the matrix operands that the loop would still load through registers."""
    target = launch.target
    if not feeds_dot:
        return NO_OVERLAP
    if operands_left:
        return Refusal(f"another matrix operand of the loop cannot move by DMA, and would lose its prefetch; {_FORCE}")
    total = sum(copy.layout.data_bytes for copy in ring.copies)
    narrow = sum(copy.layout.data_bytes for copy in ring.copies if 0 < copy.engine.lane_bytes < 16)
    if 4 * narrow > total:
        return Refusal(f"{target.arch} would move these rows 4 bytes a lane, where registers take 16; {_FORCE}")
    return None
