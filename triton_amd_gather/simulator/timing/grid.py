"""The time of a whole launch: that of its busiest compute unit, with its share of the chip's bandwidth."""

import heapq
import itertools
import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from .caches import LEVELS, Source
from .memory_path import Supply
from .parameters import Chip
from .profile import Profile
from .replay import ComputeUnit, Resident, alone, spent_on
from .work import Stream, Work

_DEALT_ROUNDS = 8  # the last ones, which shape the tail; earlier workgroups load all units alike
_REPLAYED_ROUNDS = 3
_SHORT = 1 / 4  # of a typical workgroup's length; one that is shorter only holds a slot for a while
_LONG = 1.1  # times a typical workgroup's length; one that is longer may outlast all others
_NEARLY = 0.05  # a number of workgroups that is this close to a whole one is scaled from that, not interpolated
_SATURATED = 0.75  # of the time; a resource that is busy for longer names the launch's limit


@dataclass(frozen=True)
class LaunchTime:
    microseconds: float
    limit: str
    floor: float
    """The microseconds that the busiest of the caches, HBM and the matrix units would need alone."""
    bound: str


def _busiest(lengths: list[int], workgroups: int, units: int) -> float:
    """The most instructions that a unit gets, if each workgroup goes to the unit with the fewest so far.

    `lengths` is stretched over the grid.
    """
    even = max(workgroups // units - _DEALT_ROUNDS, 0) * units
    dealt = [lengths[number * len(lengths) // workgroups] for number in range(even, workgroups)]
    if even and not any(dealt):  # The work ends before the grid does.
        last = max(place for place, length in enumerate(lengths) if length) + 1
        return _busiest(lengths[:last], workgroups * last // len(lengths), units)
    loads = [max(fmean(lengths) * workgroups - sum(dealt), 0) / units if even else 0.0] * units
    for length in dealt:
        heapq.heapreplace(loads, loads[0] + length)
    return max(loads)


def _in_turn(unit: ComputeUnit, typical: list[Work], count: int, capacity: int) -> tuple[float, list[Resident]]:
    """The cycles in which a unit runs `count` workgroups, and those that it replayed to find out.

    Rounds beyond the first few go at the pace of the second.
    """
    rounds = _REPLAYED_ROUNDS if capacity > 1 else len(typical)
    replayed = min(count, rounds * capacity + count % capacity)
    queue = itertools.islice(itertools.cycle(typical), replayed)
    groups = [unit.start(work, slot) for slot, work in zip(range(capacity), queue, strict=False)]
    for _ in range(replayed):
        ended = unit.run()
        if work := next(queue, None):
            groups.append(unit.start(work, ended.slot, ended.end))
    cycles = max(group.end for group in groups) / sum(group.work.length for group in groups) * replayed
    if count > replayed:
        steady = groups[capacity : 2 * capacity] if capacity > 1 else groups
        pace = sum(group.end - group.start for group in steady) / sum(group.work.length for group in steady)
        cycles += (count - replayed) * pace / capacity
    return cycles * fmean(work.length for work in typical), groups


def _longest(profile: Profile, chip: Chip, origins: dict[Stream, Source]) -> float:
    """The cycles of the longest workgroup, on a chip that it has to itself."""
    work = profile.work(max(profile.traces, key=lambda trace: trace.length), chip)
    cold = Source(chip.hbm_latency, (1, 1, 1))
    supply = Supply(lambda stream: origins.get(stream, cold), [math.inf] * len(LEVELS))
    return alone(profile.machine, chip, supply, work).end * max(profile.lengths) / work.length


def _stay(profile: Profile, chip: Chip, length: float, typical: Resident) -> float:
    """The cycles for which a short workgroup holds its slot: between those of the shortest and of a typical one."""
    work = profile.work(min(profile.traces, key=lambda trace: trace.length), chip)
    least = alone(profile.machine, chip, Supply.of_regime(chip, "cached"), work).end
    return float(np.interp(length, (work.length, typical.work.length), (least, typical.end - typical.start)))


def _limit(needed: dict[str, float], cycles: float, groups: list[Resident]) -> str:
    """The resource that is nearly always busy, or else what the waves spend most of their time on."""
    if max(needed.values()) > _SATURATED * cycles:
        return max(needed, key=needed.__getitem__)
    shares = spent_on(groups)
    return max(shares, key=shares.__getitem__).replace("memory", "latency")


def launch_time(profile: Profile, chip: Chip, resident: int) -> LaunchTime:
    machine, samples = profile.machine, profile.typical(chip)
    # Short workgroups may together hold much of the work. They are still counted apart, below.
    typical = [work for work in samples if work.length >= _SHORT * max(each.length for each in samples)]
    units, length = machine.compute_units, fmean(work.length for work in typical)
    working = [each if each >= _SHORT * length else 0 for each in profile.lengths]
    load = _busiest(working, profile.workgroups, units)
    traffic = profile.traffic(chip, samples)
    origins = {stream: source for stream, (_, source) in traffic.items()}
    # A unit with more than the mean of the work gets as much more than the mean of the bandwidth.
    share = units * load / (fmean(working) * profile.workgroups)
    rates = chip.busy_l2_bytes, chip.last_level_bytes, chip.hbm_bytes
    supply = Supply(origins.__getitem__, [rate * share for rate in rates], credit=chip.hbm_latency)

    count = load / length
    if abs(round(count) / count - 1) < _NEARLY:
        cycles, groups = _in_turn(ComputeUnit(machine, chip, supply), typical, round(count), resident)
        cycles *= count / round(count)
    else:
        counts = max(math.floor(count), 1), math.ceil(count)
        (fewer, _), (more, groups) = (
            _in_turn(ComputeUnit(machine, chip, supply), typical, n, resident) for n in counts
        )
        cycles = fewer + (more - fewer) * (count % 1)
    if max(working) > _LONG * length:
        cycles = max(cycles, _longest(profile, chip, origins))
    if short := [each for each in profile.lengths if each < _SHORT * length]:
        turns = len(short) / len(working) * profile.workgroups / (units * resident)
        cycles += turns * _stay(profile, chip, fmean(short), groups[0])

    needed = {
        name: sum(size * source.shares[level] for size, source in traffic.values()) / units / rates[level]
        for level, name in enumerate(LEVELS)
    }
    needed["matrix"] = fmean(work.matrix_cycles for work in typical) / machine.simds * load / length
    bound = max(needed, key=needed.__getitem__)
    cycles = max(cycles, needed[bound])
    # The cap is on the whole chip's power, so idle units let the others run faster.
    capped = chip.matrix_power * needed["matrix"] / share
    microseconds, floor = ((each + capped) / chip.gigahertz / 1000 for each in (cycles, needed[bound]))
    limit = "launch" if chip.launch_microseconds > microseconds else _limit(needed, cycles, groups)
    return LaunchTime(microseconds + chip.launch_microseconds, limit, floor + chip.launch_microseconds, bound)
