"""A small timing model over the executed trace. It ranks variants of a kernel; it does not predict a GPU's time."""

from dataclasses import dataclass
from statistics import fmean

from ..machines import Machine
from ..trace import WorkgroupTrace
from .parameters import Scenario, scenarios
from .replay import ComputeUnit


@dataclass(frozen=True)
class Speedup:
    """The least and greatest ratio over the scenarios. Below 1 is a loss."""

    low: float
    high: float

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

    def speedup_over(self, baseline: "Modelled") -> Speedup:
        """Compares the two in each scenario. Their workgroups must do the same work."""
        if baseline.cycles.keys() != self.cycles.keys():
            raise ValueError(f"{self.arch} and {baseline.arch} are modelled under different scenarios")
        ratios = [baseline.cycles[scenario] / cycles for scenario, cycles in self.cycles.items()]
        return Speedup(min(ratios), max(ratios))

    def __repr__(self) -> str:
        return f"{self.low:,.0f} to {self.high:,.0f} cycles a workgroup on {self.arch} (modelled)"


def model(machine: Machine, traces: list[WorkgroupTrace], resident: int) -> Modelled:
    """The mean over the traced workgroups. Those that ran alike are replayed once."""
    alike: dict[object, list[WorkgroupTrace]] = {}
    for trace in traces:
        key = tuple((tuple(block.end for block in wave.blocks), tuple(wave.costs)) for wave in trace.waves)
        alike.setdefault(key, []).append(trace)
    samples = [([wave.steps() for wave in group[0].waves], len(group)) for group in alike.values()]
    cycles, busy = {}, {}
    for scenario in scenarios(machine):
        times, matrix = [], []
        for waves, count in samples:
            unit = ComputeUnit(machine, scenario, waves, resident)
            times += [unit.run()] * count
            matrix += [unit.matrix_busy / machine.simds] * count
        cycles[scenario], busy[scenario] = fmean(times) / resident, sum(matrix) / sum(times)
    return Modelled(machine.arch, resident, cycles, busy)
