"""A small timing model over the executed trace. Its times are modelled, never measured."""

from collections.abc import Mapping
from functools import cached_property
from statistics import fmean, geometric_mean

from ..trace import WorkgroupTrace
from .grid import LaunchTime, launch_time
from .parameters import REGIMES, chip_with, extremes
from .profile import Profile
from .regimes import Breakdown, break_down


class Speedup:
    """The ratio of two launches' times, and of their workgroups' cycles in each regime. Below 1 is a loss."""

    def __init__(self, modelled: "Modelled", baseline: "Modelled") -> None:
        self._modelled, self._baseline = modelled, baseline

    @property
    def launch(self) -> float:
        """The ratio of the whole launches' microseconds."""
        return self._baseline.microseconds / self._modelled.microseconds

    @property
    def launch_range(self) -> tuple[float, float]:
        """The least and the greatest such ratio over the ranges of the unpublished parameters."""
        ends = zip(self._baseline.at_extremes, self._modelled.at_extremes, strict=True)
        ratios = [self.launch, *(theirs / ours for theirs, ours in ends)]
        return min(ratios), max(ratios)

    @property
    def regimes(self) -> dict[str, float]:
        return {name: self._baseline.cycles[name] / cycles for name, cycles in self._modelled.cycles.items()}

    @property
    def low(self) -> float:
        return min(self.regimes.values())

    @property
    def high(self) -> float:
        return max(self.regimes.values())

    @property
    def mean(self) -> float:
        """The geometric mean over the regimes."""
        return geometric_mean(self.regimes.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Speedup) and (self.launch, self.regimes) == (other.launch, other.regimes)

    def __hash__(self) -> int:
        return hash((self.low, self.high, self.mean))

    def __repr__(self) -> str:
        each = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in self.regimes.items())
        return f"{self.launch:.2f}x (modelled); for each workgroup: {each}"


class Modelled:
    """The time of a launch, and the cycles of one compute unit for each workgroup, which explain it.

    Each mapping has an entry for each regime. Nothing is worked out until it is asked for.
    """

    def __init__(
        self, profile: Profile, traces: list[WorkgroupTrace] | None, regimes: list[str], resident: int | None,
        parameters: Mapping[str, float],
    ) -> None:  # fmt: skip
        """The regimes replay `traces`, or without any the launch's mean workgroup."""
        self.arch = profile.machine.arch
        self.resident = resident or profile.capacity  # workgroups that share a busy unit
        self._profile, self._traces, self._regimes, self._when_idle = profile, traces, regimes, resident or 1
        self._parameters, self._chip = dict(parameters), chip_with(self.arch, parameters)

    @cached_property
    def _time(self) -> LaunchTime:
        return launch_time(self._profile, self._chip, self.resident)

    @property
    def microseconds(self) -> float:
        """The time of the launch as it was given, from empty caches, with its own overhead."""
        return self._time.microseconds

    @property
    def limit(self) -> str:
        """What binds it: "hbm", "last_level", "l2", "matrix", "latency", "lds", "barriers", "issue" or "launch"."""
        return self._time.limit

    @property
    def launch_floor(self) -> tuple[float, str]:
        """Its microseconds if only its busiest resource took time, and which: "hbm", "last_level", "l2" or "matrix"."""
        return self._time.floor, self._time.bound

    @cached_property
    def at_extremes(self) -> list[float]:
        """The time with the unpublished parameters that were not given at their fastest ends, and at their slowest."""
        chips = [chip_with(self.arch, end | self._parameters) for end in extremes(self.arch)]
        return [launch_time(self._profile, chip, self.resident).microseconds for chip in chips]

    @property
    def microseconds_range(self) -> tuple[float, float]:
        """The least and the greatest time over the ranges of those parameters."""
        return min(*self.at_extremes, self.microseconds), max(*self.at_extremes, self.microseconds)

    @cached_property
    def _breakdowns(self) -> dict[str, Breakdown]:
        profile, chip = self._profile, self._chip
        if self._traces:
            samples, scale = [profile.work(trace, chip) for trace in self._traces], 1.0
        else:
            samples = profile.typical(chip)
            scale = fmean(profile.lengths) / fmean(work.length for work in samples)
        sharing = {name: self.resident if REGIMES[name].busy else self._when_idle for name in self._regimes}
        return {name: break_down(profile.machine, chip, name, samples, sharing[name], scale) for name in sharing}

    @property
    def cycles(self) -> dict[str, float]:
        return {name: each.cycles for name, each in self._breakdowns.items()}

    @property
    def matrix_busy(self) -> dict[str, float]:
        """The share of the time in which the matrix units work."""
        return {name: each.matrix_busy for name, each in self._breakdowns.items()}

    @property
    def floor(self) -> dict[str, float]:
        """The cycles that the matrix work or the distinct bytes need, whichever is more."""
        return {name: each.floor for name, each in self._breakdowns.items()}

    @property
    def bound(self) -> dict[str, str]:
        """Which of the two sets the floor: "matrix" or "bytes"."""
        return {name: each.bound for name, each in self._breakdowns.items()}

    @property
    def rest(self) -> dict[str, dict[str, float]]:
        """The cycles above the floor: "memory", "lds", "barriers" and "issue"."""
        return {name: each.rest for name, each in self._breakdowns.items()}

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
        """Compares the two launches. For the ratios in the regimes, their workgroups must do the same work."""
        if baseline._regimes != self._regimes:
            raise ValueError(f"the regimes differ: {', '.join(self._regimes)} against {', '.join(baseline._regimes)}")
        return Speedup(self, baseline)

    def __repr__(self) -> str:
        return f"{self.microseconds:,.1f} us on {self.arch}, limited by {self.limit} (modelled)"

    def __str__(self) -> str:
        lines = [f"{self!r}. Cycles for each workgroup:"]
        for name, cycles in self.cycles.items():
            rest = " + ".join(f"{cause} {spent:,.0f}" for cause, spent in self.rest[name].items())
            lines.append(f"{name:8}{cycles:9,.0f} = floor {self.floor[name]:,.0f} ({self.bound[name]}) + {rest}")
        return "\n".join(lines)
