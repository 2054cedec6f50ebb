"""A small timing model over the executed trace. It ranks variants of a kernel; it does not predict a GPU's time."""

import itertools
import math
from dataclasses import dataclass
from statistics import fmean, geometric_mean

from ..machines import Machine
from ..trace import Step, WorkgroupTrace
from .parameters import Scenario, scenarios
from .replay import ComputeUnit, Resident

_LEAST_MEASURED = 8  # workgroups; with fewer, their chance alignment moves the result by more than a few percent


@dataclass(frozen=True)
class Speedup:
    """The least, greatest and geometric mean ratio over the scenarios. Below 1 is a loss."""

    low: float
    high: float
    mean: float

    def __str__(self) -> str:
        return f"{self.low:.2f}x to {self.high:.2f}x (modelled)"


@dataclass(frozen=True, repr=False)
class Modelled:
    """Modelled cycles of one compute unit for each workgroup, while `resident` workgroups share it."""

    arch: str
    resident: int
    cycles: dict[Scenario, float]
    matrix_busy: dict[Scenario, float]  # share of the time in which the matrix units work

    @property
    def low(self) -> float:
        return min(self.cycles.values())

    @property
    def high(self) -> float:
        return max(self.cycles.values())

    @property
    def mean(self) -> float:
        """The geometric mean over the scenarios, for ranking."""
        return geometric_mean(self.cycles.values())

    def speedup_over(self, baseline: "Modelled") -> Speedup:
        """Compares the two in each scenario. Their workgroups must do the same work."""
        if baseline.cycles.keys() != self.cycles.keys():
            raise ValueError(f"{self.arch} and {baseline.arch} are modelled under different scenarios")
        ratios = [baseline.cycles[scenario] / cycles for scenario, cycles in self.cycles.items()]
        return Speedup(min(ratios), max(ratios), geometric_mean(ratios))

    def __repr__(self) -> str:
        return f"{self.low:,.0f} to {self.high:,.0f} cycles a workgroup on {self.arch} (modelled)"


def _stream(machine: Machine, scenario: Scenario, samples: list[list[list[Step]]], resident: int) -> list[Resident]:
    """Feeds the samples to a compute unit in turn, each as soon as another workgroup ends.

    Returns some that shared the unit with a full set from start to end. The first ones start spread over the time
    that one takes alone, because workgroups that start together stay in step for a long while.
    """
    alone = ComputeUnit(machine, scenario)
    alone.start(samples[0])
    spacing, unit, supply = alone.run().end / resident, ComputeUnit(machine, scenario), itertools.cycle(samples)
    for slot in range(resident):
        unit.start(next(supply), slot, slot * spacing)
    count = math.ceil((max(resident, _LEAST_MEASURED) if resident > 1 else 1) / len(samples)) * len(samples)
    measured: list[Resident] = []
    while len(measured) < count or any(group.ended_waves < group.size for group in measured):
        ended = unit.run()
        following = unit.start(next(supply), ended.slot, ended.end)
        if len(measured) < count:
            measured.append(following)
    return measured


def model(machine: Machine, traces: list[WorkgroupTrace], resident: int) -> Modelled:
    """By Little's law, the cycles for each workgroup are the time that one stays, over the number that stay."""
    samples = [[wave.steps() for wave in trace.waves] for trace in traces]
    cycles, busy = {}, {}
    for scenario in scenarios(machine):
        groups = _stream(machine, scenario, samples, resident)
        cycles[scenario] = fmean(group.end - group.start for group in groups) / resident
        busy[scenario] = fmean(group.matrix_cycles for group in groups) / machine.simds / cycles[scenario]
    return Modelled(machine.arch, resident, cycles, busy)
