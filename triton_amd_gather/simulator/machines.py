"""The simulator's own facts about each target. They are not shared with the compiler, so one error cannot fool both."""

import functools
from dataclasses import dataclass

from ..compat.archs import family

KIB = 1024


@dataclass(frozen=True, eq=False)
class Machine:
    arch: str
    lanes: int
    lds_bytes: int
    lds_granule: int
    lds_banks: int
    vgprs_per_simd: int
    vgpr_granule: int
    waves_per_simd: int
    compute_units: int
    fnuz: bool = False  # CDNA3's fp8 has no negative zero and a bias one higher than OCP's
    simds: int = 4

    @functools.cached_property
    def gfx9(self) -> bool:
        return self.lanes == 64

    def capacity(self, queue: str) -> int:
        """An instruction that would overflow its wait counter stalls (ROCm/rocm-systems#11202); LLVM relies on it."""
        return 15 if self.gfx9 and queue == "ds" else 63

    def resident_workgroups(self, waves: int, vgprs: int, lds_bytes: int) -> int:
        """How many workgroups share one compute unit."""
        per_simd = min(self.waves_per_simd, self.vgprs_per_simd // _round_up(max(vgprs, 1), self.vgpr_granule))
        by_registers = per_simd * self.simds // waves
        by_lds = self.lds_bytes // _round_up(lds_bytes, self.lds_granule) if lds_bytes else by_registers
        return max(1, min(by_registers, by_lds))


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


# Register files and granules follow LLVM's AMDGPUBaseInfo. Compute units are those of one MI250X die, MI300X and
# MI355X; gfx1250's count is an assumption.
MACHINES = {
    machine.arch: machine
    for machine in (
        Machine("gfx90a", 64, 64 * KIB, 512, 32, 512, 8, 8, 110),
        Machine("gfx942", 64, 64 * KIB, 512, 32, 512, 8, 8, 304, fnuz=True),
        Machine("gfx950", 64, 160 * KIB, 1280, 64, 512, 8, 8, 256),
        Machine("gfx1250", 32, 320 * KIB, 2 * KIB, 64, 1024, 16, 16, 256),
    )
}


def machine_for(arch: str) -> Machine:
    """gfx1250-strict lacks a few instructions, which LLVM then never emits (llvm/llvm-project#222434, #222597)."""
    if not isinstance(arch, str) or family(arch) not in MACHINES:
        raise ValueError(f"unknown arch {arch!r}: the simulator runs {', '.join(MACHINES)}")
    return MACHINES[family(arch)]
