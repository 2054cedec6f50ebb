"""Runs a grid: one workgroup at a time, and in it one wave at a time up to the next barrier."""

import linecache
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .abi import Argument, Dispatch, Grid
from .errors import DeviceAssertionError, HazardError, SimulatorError, UnsupportedError
from .launch import Launch
from .lds import Lds
from .memory import GlobalMemory, HostCallError, Storage
from .operation import Operation
from .program import Program
from .tally import Tally
from .trace import WaveTrace, WorkgroupTrace
from .wave import Wave

WAVE_ORDERS = ("forward", "reverse", "skewed")


@dataclass(frozen=True)
class Options:
    wave_order: str
    max_instructions: int
    straddle: bool
    traced_workgroups: int


class Workgroup:
    """The waves and LDS of one workgroup, reused for each point of the grid."""

    def __init__(self, program: Program, memory: GlobalMemory, waves: int, lds_bytes: int, options: Options) -> None:
        self.program, self.options = program, options
        self.tally, self.lds = Tally(program), Lds(lds_bytes, waves)
        scratch = program.listing.metadata[".private_segment_fixed_size"]
        self.waves = [
            Wave(index, program.machine, program.vgprs, scratch, memory, self.lds, self.tally) for index in range(waves)
        ]
        self._random = random.Random(0)

    def run(self, dispatch: Dispatch, position: Grid, traced: bool) -> None:
        self.position, self._executed = position, 0
        self.lds.reset()
        for wave in self.waves:
            wave.reset(self.program.entry, traced)
            dispatch.start(wave, position)
        while True:
            self._run_to_barrier()
            waiting = [wave for wave in self.waves if wave.waiting]
            if not waiting:
                break
            if absent := [wave.index for wave in self.waves if not wave.signalled]:
                error = HazardError(
                    "barrier", f"barrier mismatch: wave {absent[0]} ended without reaching this barrier"
                )
                raise self._located(error, waiting[0], self.program.blocks[waiting[0].path[-1][0]].operations[-1])
            self.lds.pass_barrier()
            for wave in self.waves:
                wave.signalled = wave.waiting = False
        for wave in self.waves:
            self.tally.add(wave)

    def _run_to_barrier(self) -> None:
        order = self.options.wave_order
        ready = [wave for wave in self.waves if not wave.ended]
        while ready:
            wave = self._random.choice(ready) if order == "skewed" else ready[-(order == "reverse")]
            self._run_block(wave)
            if wave.waiting or wave.ended:
                ready.remove(wave)

    def _run_block(self, wave: Wave) -> None:
        program, operation = self.program, None
        try:
            block = program.blocks.get(wave.next) or program.decode(wave.next)
            wave.path.append((wave.next, wave.overlapped))
            wave.next = block.end
            for registers, run, operation in block.steps:  # noqa: B007 - an error names the operation
                if registers & wave.pending:
                    raise wave.early_use(registers & wave.pending)
                run(wave)
            self._executed += len(block.steps)
            if self._executed > self.options.max_instructions:
                raise HazardError(
                    "runaway",
                    f"runaway loop: the workgroup has run more than {self.options.max_instructions:,} instructions. "
                    "If it is meant to, raise simulate(..., max_instructions=)",
                )
        except HostCallError:
            stopped = DeviceAssertionError("device assertion failed") if "s_trap" in program.text else None
            raise self._located(stopped or UnsupportedError("printing is not modelled"), wave, operation) from None
        except SimulatorError as error:
            raise self._located(error, wave, operation) from None

    def _located(self, error: SimulatorError, wave: Wave, operation: Operation | None) -> SimulatorError:
        error.wave, error.workgroup = wave.index, self.position
        if operation is not None:
            error.instruction, error.location = operation.instruction.text, operation.instruction.location
            error.context = f"\n  at {operation.instruction}"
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
    advance: Callable[[], None],
) -> Launch:
    lds_bytes = dynamic_lds + program.listing.metadata[".group_segment_fixed_size"]
    if lds_bytes > program.machine.lds_bytes:
        limit = f"{program.machine.arch} has {program.machine.lds_bytes}"
        raise HazardError("lds_size", f"{program.name} needs {lds_bytes} bytes of LDS, but {limit}")
    memory = GlobalMemory(options.straddle)
    dispatch = Dispatch(program, memory, arguments, grid, waves, dynamic_lds)
    for storage in exposed:
        memory.map_in_place("an exposed tensor", storage)
    workgroup, total = Workgroup(program, memory, waves, lds_bytes, options), math.prod(grid)
    samples = min(total, options.traced_workgroups)
    traced, traces = {n * total // samples for n in range(samples)}, []
    with np.errstate(all="ignore"):
        for n in range(total):
            workgroup.run(dispatch, (n % grid[0], n // grid[0] % grid[1], n // (grid[0] * grid[1])), n in traced)
            if n in traced:
                traces.append(workgroup.trace())
            advance()
    return Launch(workgroup.tally, grid, waves, lds_bytes, memory, traces)
