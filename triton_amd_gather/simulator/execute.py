"""Runs a grid, one workgroup at a time. One that waits for another lets it run."""

import contextlib
import gc
import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .abi import Argument, Dispatch, Grid
from .allocations import Storage
from .budget import Budget
from .errors import HazardError
from .launch import Launch
from .memory import GlobalMemory
from .program import Program
from .races import Access, Races
from .tally import Tally
from .workgroup import Workgroup, located

_GOLDEN_SECTION = 0.618034


@dataclass(frozen=True)
class Sample:
    """Workgroups from all over the grid run until either limit is reached. What they store is undone afterwards."""

    workgroups: int
    instructions: float = math.inf


@dataclass(frozen=True)
class Options:
    wave_order: str
    max_instructions: int
    straddle: bool
    traced_workgroups: int
    global_races: str
    finds_tensors: bool = False  # any live tensor counts as exposed
    sample: Sample | None = None


@dataclass(frozen=True)
class Job:
    program: Program
    grid: Grid
    waves: int
    dynamic_lds: int
    arguments: list[Argument]
    exposed: list[Storage]
    lowered: bool

    @property
    def lds_bytes(self) -> int:
        return self.dynamic_lds + int(self.program.listing.metadata[".group_segment_fixed_size"])


def run_grid(job: Job, options: Options, budget: Budget) -> Launch:
    program, machine = job.program, job.program.machine
    if job.lds_bytes > machine.lds_bytes:
        limit = f"{machine.arch} has {machine.lds_bytes}"
        raise HazardError("lds_size", f"{program.name} needs {job.lds_bytes} bytes of LDS, but {limit}")
    tally = Tally(program, job.lowered)

    def report(access: Access, message: str) -> None:
        if options.global_races == "raise":
            raise located(HazardError("global_race", message), program, access.workgroup, access.wave, access.operation)
        tally.warnings[access.operation, message] += 1
        warnings.warn(f"{program.name}: {message}, at {access.operation.instruction}", RuntimeWarning, stacklevel=1)

    races = Races(report, math.prod(job.grid))
    memory = GlobalMemory(races, options.straddle, program.widens_atomics, options.finds_tensors, bool(options.sample))
    dispatch = Dispatch(program, memory, job.arguments, job.grid, job.waves, job.dynamic_lds)
    for storage in job.exposed:
        memory.map_in_place("an exposed tensor", storage)

    def create() -> Workgroup:
        return Workgroup(tally, memory, dispatch, job.waves, job.lds_bytes, options.wave_order, budget)

    try:
        with np.errstate(all="ignore"), _without_cycle_collection():
            traces = [group.trace() for group in _run_workgroups(job, options, budget, create) if group.traced]
        races.check()
    finally:
        memory.undo()
    return Launch(tally, job.grid, budget.ended, job.waves, job.lds_bytes, memory, traces)


@contextlib.contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """A launch makes many small objects and few cycles, and each full collection walks all of torch."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _order(grid: Grid, options: Options) -> Iterator[tuple[Grid, bool]]:
    """Each workgroup, and whether it is traced. Any beginning of a sample's order is spread evenly over the grid."""
    total, step = math.prod(grid), 1
    if options.sample:
        step = max(round(total * _GOLDEN_SECTION), 1)
        while math.gcd(step, total) > 1:
            step += 1
    count = min(total, options.traced_workgroups)
    traced = range(count) if options.sample else {n * total // count for n in range(count)}
    for turn in range(total):
        n = turn * step % total
        yield (n % grid[0], n // grid[0] % grid[1], n // (grid[0] * grid[1])), turn in traced


def _run_workgroups(job: Job, options: Options, budget: Budget, create: Callable[[], Workgroup]) -> Iterator[Workgroup]:
    """Yields each as it ends."""
    machine, order, sample = job.program.machine, _order(job.grid, options), options.sample
    capacity = machine.compute_units * machine.resident_workgroups(job.waves, job.program.vgprs, job.lds_bytes)
    idle: list[Workgroup] = []
    running: list[tuple[Workgroup, Iterator[bool]]] = []
    admitted = 1
    while running or not (sample and (budget.ended >= sample.workgroups or budget.total >= sample.instructions)):
        known = len(running)
        for _, (position, traced) in zip(range(min(admitted, capacity - known)), order, strict=False):
            workgroup = idle.pop() if idle else create()
            running.append((workgroup, workgroup.run(position, traced)))
            budget.started += 1
        if not running:
            return
        if admitted and len(running) == known and all(workgroup.is_stuck for workgroup, _ in running):
            raise running[0][0].endless("every running workgroup waits for a change in memory that none will make")
        turn, running = running, []
        for workgroup, steps in turn:
            if next(steps, False):
                running.append((workgroup, steps))
                continue
            yield workgroup
            idle.append(workgroup)
            budget.end_workgroup()
        # While all wait, as many again join them, so a grid-wide barrier is reached in a few turns.
        admitted = len(running) if len(running) == len(turn) else int(not running)
