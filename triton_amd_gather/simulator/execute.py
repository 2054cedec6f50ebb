"""Runs a grid: one workgroup at a time, and in it one wave at a time. One that waits for another lets it run."""

import linecache
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .abi import Argument, Dispatch, Grid
from .errors import HazardError, SimulatorError
from .launch import Launch
from .lds import Lds
from .memory import GlobalMemory, Storage
from .operation import Operation
from .program import Program
from .tally import Tally
from .trace import WaveTrace, WorkgroupTrace
from .wave import Wave

WAVE_ORDERS = ("forward", "reverse", "skewed")
_PROGRESS_STEP = 20_000  # instructions


@dataclass(frozen=True)
class Options:
    wave_order: str
    max_instructions: int
    straddle: bool
    traced_workgroups: int


class Budget:
    """Counts the instructions run since a workgroup last ended, and keeps the progress bar alive."""

    def __init__(self, limit: int, advance: Callable[[int], None]) -> None:
        self._limit, self._advance = limit, advance
        self.spent, self.checkpoint = 0, min(limit, _PROGRESS_STEP)

    def check(self) -> None:
        if self.spent > self._limit:
            raise HazardError(
                "runaway",
                f"runaway loop: more than {self._limit:,} instructions have run without a workgroup ending. "
                "If that is meant, raise simulate(..., max_instructions=)",
            )
        self.checkpoint = min(self._limit, self.spent + _PROGRESS_STEP)
        self._advance(0)

    def end_workgroup(self) -> None:
        self.spent, self.checkpoint = 0, min(self._limit, _PROGRESS_STEP)
        self._advance(1)


class Workgroup:
    """The waves and LDS of one workgroup, reused for many points of the grid."""

    def __init__(
        self, tally: Tally, memory: GlobalMemory, waves: int, lds_bytes: int, wave_order: str, budget: Budget
    ) -> None:
        self.program = program = tally.program
        self.tally, self.lds, self._order, self._budget = tally, Lds(lds_bytes, waves), wave_order, budget
        scratch = program.listing.metadata[".private_segment_fixed_size"]
        self.waves = [
            Wave(index, program.machine, program.vgprs, scratch, memory, self.lds, tally) for index in range(waves)
        ]
        self._random = random.Random(0)

    def run(self, dispatch: Dispatch, position: Grid, traced: bool) -> Iterator[bool]:
        """Yields whenever a wave waits for global memory to change."""
        self.position = position
        self.lds.reset()
        for wave in self.waves:
            wave.reset(self.program.entry, traced)
            dispatch.start(wave, position)
        while True:
            yield from self._run_to_barrier()
            waiting = [wave for wave in self.waves if wave.waiting]
            if not waiting:
                break
            if absent := [wave.index for wave in self.waves if not wave.signalled]:
                raise self._mismatch(waiting[0], f"wave {absent[0]} ended without reaching this barrier")
            self.lds.pass_barrier()
            for wave in self.waves:
                wave.signalled = wave.waiting = False
        for wave in self.waves:
            self.tally.add(wave)

    def _run_to_barrier(self) -> Iterator[bool]:
        ready = [wave for wave in self.waves if not wave.ended][:: -1 if self._order == "reverse" else 1]
        while ready:
            wave = self._random.choice(ready) if self._order == "skewed" else ready[0]
            if wave.awaits and wave.awaits.complete:
                self.lds.acquire(wave.index, wave.awaits)
                wave.awaits = None
            if not wave.awaits:
                self._run_block(wave)
            elif all(other.awaits and not other.awaits.complete for other in ready):
                raise self._mismatch(wave, f"only {wave.awaits.arrivals} of its waves reach this named barrier")
            if wave.waiting or wave.ended:
                ready.remove(wave)
            elif wave.yields or wave.awaits or wave.next in self.program.pauses:
                ready.append(ready.pop(ready.index(wave)))
                wave.yields = False
            if wave.spins:
                wave.spins = False
                yield True

    def _mismatch(self, wave: Wave, reason: str) -> SimulatorError:
        barrier = self.program.blocks[wave.path[-1][0]].operations[-1]
        return self._located(HazardError("barrier", f"barrier mismatch: {reason}"), wave, barrier)

    def _run_block(self, wave: Wave) -> None:
        program, budget, operation = self.program, self._budget, None
        try:
            block = program.blocks.get(wave.next) or program.decode(wave.next)
            wave.path.append((wave.next, wave.overlapped))
            wave.next = block.end
            if program.interlocks:
                wave.interlock_state, races = program.interlocks.step(wave.interlock_state, block.operations)
                for operation, reason in races:
                    self.tally.erratum("async_address", operation, f"an async copy races with its address: {reason}")
            for registers, run, operation in block.steps:  # noqa: B007 - an error names the operation
                if registers & wave.pending:
                    raise wave.early_use(registers & wave.pending)
                run(wave)
            budget.spent += len(block.steps)
            if budget.spent > budget.checkpoint:
                budget.check()
        except SimulatorError as error:
            raise self._located(error, wave, operation) from None

    def _located(self, error: SimulatorError, wave: Wave, operation: Operation | None) -> SimulatorError:
        error.wave, error.workgroup = wave.index, self.position
        if operation is not None:
            error.instruction = operation.instruction.text
            if error.location is None:
                error.location, error.context = operation.instruction.location, f"\n  at {operation.instruction}"
            path, _, line = (error.location or ":0").rpartition(":")
            if source := linecache.getline(path, int(line)).strip():
                error.context += f"\n    {source}"
        error.context += (
            f"\n  in wave {wave.index} of workgroup {self.position} of {self.program.name} on {wave.machine.arch}"
        )
        return error

    def trace(self) -> WorkgroupTrace:
        blocks = self.program.blocks
        waves = [WaveTrace([blocks[start] for start, _ in wave.path], wave.costs or []) for wave in self.waves]
        return WorkgroupTrace(self.position, waves)


def run_grid(
    program: Program,
    grid: Grid,
    waves: int,
    dynamic_lds: int,
    arguments: list[Argument],
    exposed: list[Storage],
    options: Options,
    lowered: bool,
    advance: Callable[[int], None],
) -> Launch:
    lds_bytes = dynamic_lds + program.listing.metadata[".group_segment_fixed_size"]
    if lds_bytes > program.machine.lds_bytes:
        limit = f"{program.machine.arch} has {program.machine.lds_bytes}"
        raise HazardError("lds_size", f"{program.name} needs {lds_bytes} bytes of LDS, but {limit}")
    memory = GlobalMemory(options.straddle, program.widens_atomics)
    dispatch = Dispatch(program, memory, arguments, grid, waves, dynamic_lds)
    for storage in exposed:
        memory.map_in_place("an exposed tensor", storage)
    tally, budget, total = Tally(program, lowered), Budget(options.max_instructions, advance), math.prod(grid)
    samples = min(total, options.traced_workgroups)
    traced, traces = {n * total // samples for n in range(samples)}, []
    machine = program.machine
    capacity = machine.compute_units * machine.resident_workgroups(waves, program.vgprs, lds_bytes)
    idle: list[Workgroup] = []
    running: list[tuple[int, Workgroup, Iterator[bool]]] = []
    started, admitted = 0, 1
    with np.errstate(all="ignore"):
        while running or started < total:
            for n in range(started, min(started + admitted, started + capacity - len(running), total)):
                workgroup = (
                    idle.pop() if idle else Workgroup(tally, memory, waves, lds_bytes, options.wave_order, budget)
                )
                position = n % grid[0], n // grid[0] % grid[1], n // (grid[0] * grid[1])
                running.append((n, workgroup, workgroup.run(dispatch, position, n in traced)))
                started += 1
            turn, running = running, []
            for n, workgroup, steps in turn:
                if next(steps, False):
                    running.append((n, workgroup, steps))
                    continue
                if n in traced:
                    traces.append(workgroup.trace())
                idle.append(workgroup)
                budget.end_workgroup()
            # While all wait, as many again join them, so a grid-wide barrier is reached in a few turns.
            admitted = len(running) if len(running) == len(turn) else int(not running)
    return Launch(tally, grid, waves, lds_bytes, memory, traces)
