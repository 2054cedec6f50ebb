"""The cost rule: where `auto` takes DMA. When the evidence is mixed, stock stays."""

from dataclasses import dataclass

from ..analysis.access import Refusal, RowAccess
from ..targets import SIMDS
from .plan import Copy, Launch, Ring

_FORCE = 'use gather_mode="force" to have it anyway, and time both'

NO_OVERLAP = Refusal(f"DMA would only add a trip through LDS, with no matrix work to overlap; {_FORCE}")


def suits_tdm(access: RowAccess, launch: Launch, is_gather: bool, lane_bytes: int) -> bool:
    """TDM works row by row, while one per-lane load covers many narrow rows. AMD's aiter moves scale rows that way.

    Under `auto`, a dense tile also leaves the engine to the gather if its rows are under a 128-byte line.
    """
    least = 128 if launch.mode == "auto" and not is_gather and lane_bytes == 16 else 32
    return access.row_bytes >= least or access.rows == 1 or launch.mode == "force"


def check_ring(ring: Ring, launch: Launch, feeds_dot: bool, operands_left: int) -> Refusal | None:
    """`operands_left` counts the matrix operands that the loop would still load through registers."""
    target = launch.target
    if not feeds_dot:
        return NO_OVERLAP
    if operands_left:
        return Refusal(f"another matrix operand of the loop cannot move by DMA, and would lose its prefetch; {_FORCE}")
    total = sum(copy.layout.data_bytes for copy in ring.copies)
    narrow = sum(copy.layout.data_bytes for copy in ring.copies if _is_narrow(copy, launch))
    if 4 * narrow > total:
        return Refusal(f"{target.arch} would move these rows 4 bytes a lane, where registers take 16; {_FORCE}")
    if _stock_pipelines_too(ring, launch):
        if 4 * total > target.lds_bytes:
            return Refusal(f"stock pipelines this loop by DMA too, and may do better with tiles this large; {_FORCE}")
        if any(0 < copy.engine.lane_bytes < 16 for copy in ring.copies):
            return Refusal(f"stock pipelines this loop by DMA too, and does as well with rows this narrow; {_FORCE}")
    return None


def _stock_pipelines_too(ring: Ring, launch: Launch) -> bool:
    """Stock's pipeliner gives plain loads DMA on gfx950, and falls short only where their indices are in the loop."""
    accesses = [copy.access for copy in ring.copies]
    is_plain = all(access.op.name == "tt.load" and not access.loads_indices_in_loop for access in accesses)
    return is_plain and launch.target.has_buffer_to_lds and launch.stages > 1


def _is_narrow(copy: Copy, launch: Launch) -> bool:
    """Narrow loads cost nothing in a tile so small that 16-byte ones would leave threads idle."""
    is_spread = 16 in launch.target.lane_bytes and copy.layout.data_bytes < 16 * launch.threads
    return 0 < copy.engine.lane_bytes < 16 and not is_spread


@dataclass(frozen=True)
class Footprint:
    """What a compiled kernel takes."""

    lds_bytes: int
    vgprs: int
    spills: int


def is_doubtful(ours: Footprint, launch: Launch) -> bool:
    """Whether it is worth compiling stock's kernel too, for `check_footprint`."""
    return launch.mode != "force" and (ours.spills > 0 or (launch.mode == "auto" and is_alone(ours, launch)))


def check_footprint(ours: Footprint, stock: Footprint, launch: Launch) -> Refusal | None:
    if stock.lds_bytes > launch.target.lds_bytes:
        return None
    if ours.spills > stock.spills:
        return Refusal(
            f"with DMA the kernel spills {ours.spills} VGPRs, against {stock.spills}; use a smaller tile or more warps"
        )
    if launch.mode == "auto" and is_alone(ours, launch) and not is_alone(stock, launch):
        return Refusal(
            f"with DMA it takes {ours.lds_bytes} bytes of LDS and {ours.vgprs} VGPRs, so that no second workgroup "
            f"shares its compute unit, as one does without; use a smaller tile, or {_FORCE}"
        )
    return None


def is_alone(kernel: Footprint, launch: Launch) -> bool:
    """Whether a compute unit holds only one workgroup, which then has no other to hide its stalls behind."""
    target = launch.target
    waves_per_simd = -(-2 * launch.waves // SIMDS)
    return 2 * kernel.lds_bytes > target.lds_bytes or waves_per_simd * kernel.vgprs > target.vgprs
