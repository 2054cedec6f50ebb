"""Replays traces on one compute unit, whose waves share issue slots, matrix units, LDS and the memory path."""

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from ..machines import Machine
from ..operation import COPY_CLASSES, Operation
from ..trace import Step
from . import parameters
from .parameters import Scenario


class Interval(NamedTuple):
    wave: int
    activity: str  # "matrix", "dma", "load" (to registers) or "stall" (at a wait or barrier)
    start: float
    end: float


@dataclass(eq=False)
class Resident:
    """A workgroup on the compute unit."""

    slot: int
    size: int
    start: float
    end: float = 0
    ended_waves: int = 0
    matrix_cycles: int = 0
    arrivals: dict[int, list[float]] = field(default_factory=dict)  # by barrier
    parked: dict[int, list["_Wave"]] = field(default_factory=dict)


@dataclass(eq=False)
class _Wave:
    group: Resident
    index: int
    simd: int
    steps: list[Step]
    time: float
    position: int = 0
    finish: dict[str, deque[float]] = field(default_factory=dict)  # when each queued instruction completes
    results: deque[tuple[int, float]] = field(default_factory=lambda: deque(maxlen=4))  # recent (registers, ready)
    barriers: int = 0  # signals sent


class ComputeUnit:
    """Each shared unit serves requests in the order of their times."""

    def __init__(self, machine: Machine, scenario: Scenario, record: bool = False) -> None:
        self.machine, self.scenario = machine, scenario
        self.intervals: list[Interval] | None = [] if record else None
        self._issue = parameters.issue_cycles(machine)
        self._valu_free, self._salu_free, self._matrix_free = ([0.0] * machine.simds for _ in range(3))
        self._tdm_free = [0.0] * parameters.TDM_ENGINES
        self._lds_free = self._memory_free = 0.0
        self._requests: deque[tuple[float, int]] = deque()  # per-lane requests in flight: (completion, bytes)
        self._requested = 0
        self._ready: list[tuple[float, int, _Wave]] = []
        self._tickets = itertools.count()
        self._cycles: dict[Operation, int] = {}

    def start(self, waves: list[list[Step]], slot: int = 0, time: float = 0) -> Resident:
        group = Resident(slot, len(waves), time)
        for index, steps in enumerate(waves):
            self._resume(_Wave(group, index, (slot * len(waves) + index) % self.machine.simds, steps, time))
        return group

    def run(self) -> Resident:
        """Go on until a workgroup ends."""
        ready = self._ready
        while True:
            wave = heapq.heappop(ready)[2]
            while wave.position < len(wave.steps):
                if ready and wave.time > ready[0][0]:  # others must catch up
                    self._resume(wave)
                    break
                step = wave.steps[wave.position]
                wave.position += 1
                if step.operation.kind != "barrier":
                    self._execute(wave, step)
                elif not self._barrier(wave, step.operation):
                    break
            else:
                group, completions = wave.group, [queue[-1] for queue in wave.finish.values() if queue]
                group.end = max(group.end, wave.time, *completions, *(time for _, time in wave.results))
                group.ended_waves += 1
                if group.ended_waves == group.size:
                    return group

    def _resume(self, wave: _Wave) -> None:
        heapq.heappush(self._ready, (wave.time, next(self._tickets), wave))

    def _record(self, wave: _Wave, activity: str, start: float, end: float) -> None:
        if self.intervals is not None and end > start:
            self.intervals.append(Interval(wave.index, activity, start, end))

    def _stall(self, wave: _Wave, until: float) -> None:
        self._record(wave, "stall", wave.time, until)
        wave.time = max(wave.time, until)

    def _barrier(self, wave: _Wave, operation: Operation) -> bool:
        """Whether the wave may go on."""
        wave.time += self._issue
        wave.barriers += operation.signals
        group = wave.group
        arrivals = group.arrivals.setdefault(wave.barriers, [])
        if operation.signals:
            arrivals.append(wave.time)
        if len(arrivals) < group.size:
            if operation.blocks:
                group.parked.setdefault(wave.barriers, []).append(wave)
            return not operation.blocks
        for other in group.parked.pop(wave.barriers, []):
            self._stall(other, max(arrivals))
            self._resume(other)
        if operation.blocks:
            self._stall(wave, max(arrivals))
        return True

    def _execute(self, wave: _Wave, step: Step) -> None:
        operation, kind = step.operation, step.operation.kind
        for registers, ready in wave.results:
            if ready > wave.time and registers & operation.reads:
                wave.time = ready
        if kind in ("valu", "matrix"):
            self._vector(wave, operation)
        elif operation.queue:
            queue, finish = wave.finish.setdefault(operation.queue, deque()), self._memory(wave, step)
            queue.append(max(finish, queue[-1]) if queue else finish)
            if len(queue) > self.machine.capacity(operation.queue):
                self._stall(wave, queue.popleft())
        elif kind == "wait":
            for name, allowed in operation.waits.items():
                while len(wave.finish.get(name, ())) > allowed:
                    self._stall(wave, wave.finish[name].popleft())
        elif kind in ("salu", "branch"):
            wave.time = max(wave.time, self._salu_free[wave.simd])
            self._salu_free[wave.simd] = wave.time + self._issue
        wave.time += self._issue

    def _vector(self, wave: _Wave, operation: Operation) -> None:
        is_matrix = operation.kind == "matrix"
        if operation not in self._cycles:
            self._cycles[operation] = (
                parameters.matrix_cycles(self.machine, self.scenario, operation)
                if is_matrix
                else parameters.valu_cycles(self.machine, operation)
            )
        cycles = self._cycles[operation]
        if is_matrix:
            wave.time = max(wave.time, self._matrix_free[wave.simd])
            self._matrix_free[wave.simd] = ready = wave.time + cycles
            self._valu_free[wave.simd] += self._issue
            wave.group.matrix_cycles += cycles
            self._record(wave, "matrix", wave.time, ready)
        else:
            wave.time = max(wave.time, self._valu_free[wave.simd])
            self._valu_free[wave.simd] = wave.time + cycles
            ready = wave.time + max(cycles, parameters.valu_latency(self.machine))
        wave.results.append((operation.writes, ready))

    def _memory(self, wave: _Wave, step: Step) -> float:
        """Issue a memory instruction, and return when it completes."""
        operation, scenario = step.operation, self.scenario
        if operation.kind == "lds":
            wave.time = max(wave.time, self._lds_free - parameters.LDS_QUEUE * self.machine.simds * step.units)
            self._lds_free = max(self._lds_free, wave.time) + step.units
            return self._lds_free + parameters.LDS_LATENCY
        if not step.bytes:
            return wave.time
        if not step.units:
            return wave.time + parameters.CACHE_HIT_LATENCY
        if operation.kind == "smem":
            return wave.time + scenario.latency
        # Lanes that share a line fetch it once, and a line costs at least half its size.
        size = min(max(step.bytes, 64 * step.units), 128 * step.units)
        earliest = arrival = wave.time
        if operation.kind == "tdm":
            engine = wave.simd % len(self._tdm_free)
            earliest = self._tdm_free[engine] = max(self._tdm_free[engine], wave.time) + step.units * scenario.tdm_line
        else:
            while self._requests and (self._requested + size > scenario.in_flight or self._requests[0][0] <= wave.time):
                finish, freed = self._requests.popleft()
                self._requested -= freed
                self._stall(wave, finish)
        self._memory_free = max(self._memory_free, wave.time) + size / scenario.bandwidth
        finish = max(self._memory_free, earliest) + scenario.latency
        if operation.kind != "tdm":
            self._requests.append((finish, size))
            self._requested += size
        if operation.kind in COPY_CLASSES:
            # Charged from before any stall above, which must not hold up other waves' LDS instructions.
            self._lds_free = max(self._lds_free, arrival) + step.bytes / parameters.LDS_DMA_BYTES
            self._record(wave, "dma", wave.time, finish)
        elif not operation.stores:
            self._record(wave, "load", wave.time, finish)
        return finish
