"""The cost rule: where `auto` takes DMA. When the evidence is mixed, stock stays."""

from dataclasses import dataclass

from ..analysis.access import Refusal
from ..targets import SIMDS
from .engine import CompileOptions, Copy
from .plan import Ring

_FORCE = 'use gather_mode="force" to have it anyway, and time both'

NO_OVERLAP = Refusal(f"DMA would only add a trip through LDS, with no matrix work to overlap; {_FORCE}")


def check_ring(ring: Ring, options: CompileOptions, feeds_dot: bool, operands_left: int) -> Refusal | None:
    """`operands_left` counts the matrix operands that the loop would still load through registers."""
    target = options.target
    if not feeds_dot:
        return NO_OVERLAP
    if operands_left:
        return Refusal(f"another matrix operand of the loop cannot move by DMA, and would lose its prefetch; {_FORCE}")
    total = sum(copy.layout.data_bytes for copy in ring.copies)
    narrow = sum(copy.layout.data_bytes for copy in ring.copies if _is_narrow(copy, options))
    if 4 * narrow > total:
        return Refusal(f"{target.arch} would move these rows 4 bytes a lane, where registers take 16; {_FORCE}")
    if _stock_pipelines_too(ring, options):
        if 4 * total > target.lds_bytes:
            return Refusal(f"stock pipelines this loop by DMA too, and may do better with tiles this large; {_FORCE}")
        if any(0 < copy.engine.lane_bytes < 16 for copy in ring.copies):
            return Refusal(f"stock pipelines this loop by DMA too, and does as well with rows this narrow; {_FORCE}")
    return None


def _stock_pipelines_too(ring: Ring, options: CompileOptions) -> bool:
    """Stock's pipeliner gives plain loads DMA on gfx950, and falls short only where their indices are in the loop."""
    accesses = [copy.access for copy in ring.copies]
    is_plain = all(access.op.name == "tt.load" and not access.loads_indices_in_loop for access in accesses)
    return is_plain and options.target.has_buffer_to_lds and options.stages > 1


def _is_narrow(copy: Copy, options: CompileOptions) -> bool:
    """Narrow loads cost nothing in a tile so small that 16-byte ones would leave threads idle."""
    is_spread = 16 in options.target.lane_bytes and copy.layout.data_bytes < 16 * options.threads
    return 0 < copy.engine.lane_bytes < 16 and not is_spread


@dataclass(frozen=True)
class Footprint:
    """What a compiled kernel takes."""

    lds_bytes: int
    vgprs: int
    spills: int

    @classmethod
    def of(cls, assembly: str, lds_bytes: int) -> "Footprint":
        def most(directive: str) -> int:
            return max((int(rest.split(None, 1)[0]) for rest in assembly.split(directive)[1:]), default=0)

        return cls(lds_bytes, most(".amdhsa_next_free_vgpr"), most(".vgpr_spill_count:"))


def is_doubtful(ours: Footprint, options: CompileOptions) -> bool:
    """Whether it is worth compiling stock's kernel too, for `check_footprint`."""
    return options.mode != "force" and (ours.spills > 0 or (options.mode == "auto" and occupancy_is_one(ours, options)))


def check_footprint(ours: Footprint, stock: Footprint, options: CompileOptions) -> Refusal | None:
    if ours.spills > stock.spills:
        return Refusal(
            f"with DMA the kernel spills {ours.spills} VGPRs, against {stock.spills}; use a smaller tile or more warps"
        )
    if options.mode == "auto" and occupancy_is_one(ours, options) and not occupancy_is_one(stock, options):
        return Refusal(
            f"with DMA it takes {ours.lds_bytes} bytes of LDS and {ours.vgprs} VGPRs, so that no second workgroup "
            f"shares its compute unit, as one does without; use a smaller tile, or {_FORCE}"
        )
    return None


def occupancy_is_one(kernel: Footprint, options: CompileOptions) -> bool:
    """Whether a compute unit holds only one workgroup, which then has no other to hide its stalls behind."""
    target = options.target
    waves_per_simd = -(-2 * options.waves // SIMDS)
    return 2 * kernel.lds_bytes > target.lds_bytes or waves_per_simd * kernel.vgprs > target.vgprs
