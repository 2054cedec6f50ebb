"""Estimates cycles in the timing model's three regimes, from its parameters and before any code exists.

It knows four things: a unit's throughput, memory's latency, what is in flight during it, and how many workgroups fill
each other's stalls. That ranks two ways to run one loop. It does not predict either's time closely.
"""

import math
from dataclasses import dataclass

from ..targets import SIMDS
from .engine import CompileOptions

SHORT_LOOP = 8
"""The iterations of a loop that is not known to have fewer. What happens only once is spread over them."""
_NORM = 3


@dataclass(frozen=True)
class Flow:
    """One workgroup's iteration."""

    bytes: int
    capped: int
    """Those of the bytes that count against the limit in flight."""
    ahead: float
    """Tiles in flight while it works."""
    work: float
    """Its cycles, if it is alone and memory takes no time."""
    units: tuple[float, ...]
    """The cycles for which it keeps each shared unit busy."""
    resident: int
    chain: int = 1
    """The loads that a tile takes, each of which needs the one before."""
    stalls: float = 0
    """Latencies for which the work stands still."""
    crowding: float = 0
    """Those for which it stands at the limit in flight, as it starts a later tile."""
    trips: int = 1
    turnaround: float = 0
    """From a tile's arrival to the start of the next copy."""

    def cycles(self, options: CompileOptions) -> dict[str, float]:
        rates = options.target.rates
        return {
            "hbm": self._cycles(rates.hbm_bytes, rates.hbm_latency, rates.in_flight, self.resident),
            "latency": self._cycles(rates.l2_bytes, rates.hbm_latency, rates.in_flight, 1),
            "cached": self._cycles(rates.l2_bytes, rates.l2_latency, rates.in_flight, self.resident),
        }

    def _cycles(self, bandwidth: float, latency: int, in_flight: int, resident: int) -> float:
        stream = max(self.bytes / bandwidth, self.capped / in_flight * latency)
        trip = max(self.chain * latency + self.bytes / bandwidth + self.turnaround, stream)
        work = self.work + (self.stalls + self.crowding) * latency
        alone = self.trips * (trip + self.work + self.stalls * latency)
        if ahead := min(self.ahead, self.trips):  # It also stalls while its first tiles exceed the limit in flight.
            alone = trip + work + (self.trips - 1) * _longest(work, trip / ahead)
            alone += latency * max(self.capped * ahead / in_flight - 1, 0)
        return _longest(stream, *self.units, alone / self.trips / resident)


def _longest(*bounds: float) -> float:
    """The nearer two bounds are, the more often each holds up the other."""
    return float(sum(bound**_NORM for bound in bounds) ** (1 / _NORM))


def resident(lds_bytes: float, registers: float, options: CompileOptions) -> int:
    """How many workgroups share a compute unit. None does, if it asks too much."""
    target = options.target
    lds, vgprs = (math.ceil(max(x, 1) / n) * n for x, n in zip((lds_bytes, registers), target.granules, strict=True))
    waves = options.waves_per_eu or min(target.simd_waves, target.vgprs // vgprs)
    return min(waves * SIMDS // options.waves, target.lds_bytes // lds)


def most_registers(options: CompileOptions) -> int:
    """LLVM spills what a lane needs beyond this."""
    return options.target.vgprs // max(options.waves_per_eu, -(-options.waves // SIMDS))
