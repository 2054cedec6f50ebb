"""A small timing model over the executed trace. Its cycles are modelled, never measured."""

import itertools
import math
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from ..machines import Machine
from .parameters import CHIPS, REGIMES, Regime, bandwidth
from .replay import STALLS, ComputeUnit, Resident
from .work import Work

_LEAST_MEASURED = 8  # workgroups; with fewer, their chance alignment moves the result by more than a few percent


@dataclass(frozen=True)
class Speedup:
    """The least, greatest and geometric mean ratio over the regimes, and each by its name. Below 1 is a loss."""

    low: float
    high: float
    mean: float
    regimes: dict[str, float]

    def __hash__(self) -> int:
        return hash((self.low, self.high, self.mean))

    def __str__(self) -> str:
        each = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in self.regimes.items())
        return f"{self.low:.2f}x to {self.high:.2f}x (modelled): {each}"


@dataclass(frozen=True, repr=False)
class Modelled:
    """Modelled cycles of one compute unit for each workgroup. Each mapping has an entry for each regime."""

    arch: str
    resident: int  # workgroups that share a busy unit
    cycles: dict[str, float]
    matrix_busy: dict[str, float]  # share of the time in which the matrix units work
    floor: dict[str, float]  # the cycles that the matrix work or the distinct bytes need, whichever is more
    bound: dict[str, str]  # which of the two that is: "matrix" or "bytes"
    rest: dict[str, dict[str, float]]  # the cycles above the floor: "memory", "lds", "barriers" and "issue"

    @property
    def low(self) -> float:
        return min(self.cycles.values())

    @property
    def high(self) -> float:
        return max(self.cycles.values())

    @property
    def mean(self) -> float:
        """The geometric mean over the regimes, for ranking."""
        return geometric_mean(self.cycles.values())

    def speedup_over(self, baseline: "Modelled") -> Speedup:
        """Compares the two in each regime. Their workgroups must do the same work."""
        if baseline.cycles.keys() != self.cycles.keys():
            raise ValueError(f"the regimes differ: {', '.join(self.cycles)} against {', '.join(baseline.cycles)}")
        ratios = {name: baseline.cycles[name] / cycles for name, cycles in self.cycles.items()}
        return Speedup(min(ratios.values()), max(ratios.values()), geometric_mean(ratios.values()), ratios)

    def __repr__(self) -> str:
        return f"{self.low:,.0f} to {self.high:,.0f} cycles a workgroup on {self.arch} (modelled)"

    def __str__(self) -> str:
        lines = [repr(self)]
        for name, cycles in self.cycles.items():
            rest = " + ".join(f"{cause} {spent:,.0f}" for cause, spent in self.rest[name].items())
            lines.append(f"{name:8}{cycles:9,.0f} = floor {self.floor[name]:,.0f} ({self.bound[name]}) + {rest}")
        return "\n".join(lines)


def _alone(machine: Machine, regime: Regime, work: Work) -> Resident:
    unit = ComputeUnit(machine, regime)
    unit.start(work)
    return unit.run()


def _stream(machine: Machine, regime: Regime, samples: list[Work], resident: int) -> list[Resident]:
    """Feeds the samples to a compute unit in turn, each as soon as another workgroup ends.

    Returns some that shared the unit with a full set from start to end. The first ones start spread over the time
    that one takes alone, because workgroups that start together stay in step for a long while.
    """
    if resident == 1:
        return [_alone(machine, regime, work) for work in samples]
    spacing = _alone(machine, regime, samples[0]).end / resident
    unit, supply = ComputeUnit(machine, regime), itertools.cycle(samples)
    for slot in range(resident):
        unit.start(next(supply), slot, slot * spacing)
    count = math.ceil(max(resident, _LEAST_MEASURED) / len(samples)) * len(samples)
    measured: list[Resident] = []
    while len(measured) < count or any(group.running for group in measured):
        ended = unit.run()
        following = unit.start(next(supply), ended.slot, ended.end)
        if len(measured) < count:
            measured.append(following)
    return measured


def _above_floor(groups: list[Resident], cycles: float, floor: float, bound: str) -> dict[str, float]:
    """Shares out the cycles above the floor by what the waves spend their time on, less what the floor explains."""
    lived = sum((group.end - group.start) * len(group.work.waves) for group in groups)
    shares = {cause: sum(group.stalls[cause] for group in groups) / lived for cause in STALLS}
    shares["issue"] = 1 - sum(shares.values())
    explained = "matrix" if bound == "matrix" else "memory"
    shares[explained] = max(0, shares[explained] - floor / cycles)
    shares["issue"] += shares.pop("matrix")
    return {cause: (cycles - floor) * share / sum(shares.values()) for cause, share in shares.items()}


def model(machine: Machine, samples: list[Work], names: list[str], capacity: int, resident: int | None) -> Modelled:
    """By Little's law, the cycles for each workgroup are the time that one stays, over the number that stay."""
    result = Modelled(machine.arch, resident or capacity, {}, {}, {}, {}, {})
    matrix = fmean(work.matrix_cycles for work in samples) / machine.simds
    for name in names:
        regime = REGIMES[name]
        transfer = fmean(work.distinct_bytes for work in samples) / bandwidth(CHIPS[machine.arch], regime)
        floor, bound = max((matrix, "matrix"), (transfer, "bytes"))
        sharing = resident or (capacity if regime.busy else 1)
        groups = _stream(machine, regime, samples, sharing)
        # A short stream can run a little ahead of the steady state, which cannot beat the floor.
        cycles = max(floor, fmean(group.end - group.start for group in groups) / sharing)
        result.cycles[name], result.matrix_busy[name] = cycles, matrix / cycles
        result.floor[name], result.bound[name] = floor, bound
        result.rest[name] = _above_floor(groups, cycles, floor, bound)
    return result
