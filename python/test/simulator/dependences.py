"""A second opinion on whether a wait or barrier is needed, worked out after the fact from one clean run.

It shares no checking code with the simulator. It lists every pair of instructions that depend on each other through a
register or through LDS, and asks whether the waits and barriers that remain still order each pair.
"""

import itertools
from collections import defaultdict, deque

import numpy as np

from triton_amd_gather.simulator.lds import READ, WRITE, Lds
from triton_amd_gather.simulator.wave import Wave

NEVER = 2**30


def record(monkeypatch):
    """Returns a dict that later launches fill: wave -> for each memory instruction, its (mode, addresses, data)."""
    log, begun, begin, issue = defaultdict(deque), [], Lds.begin, Wave.issue

    def logged_begin(self, wave, operation, span, mode, data):
        addresses = (span.addresses[:, None] + np.arange(span.size)).ravel()
        begun.append((mode, addresses, None if data is None else np.frombuffer(data.tobytes(), np.uint8)))
        return begin(self, wave, operation, span, mode, data)

    def logged_issue(self, *arguments):
        log[self.index].append(begun.copy())
        begun.clear()
        issue(self, *arguments)

    monkeypatch.setattr(Lds, "begin", logged_begin)
    monkeypatch.setattr(Wave, "issue", logged_issue)
    return log


def _bits(addresses):
    flags = np.zeros(addresses.max(initial=0) + 1, bool)
    flags[addresses] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _same_values(first, second):
    _, here, there = np.intersect1d(first[1], second[1], return_indices=True)
    return np.array_equal(first[2][here], second[2][there])


class Dependences:
    """Of one workgroup. An event is one execution of a memory instruction."""

    def __init__(self, trace, log, arch):
        self.capacity = defaultdict(lambda: 63, {} if arch == "gfx1250" else {"ds": 15})
        self.waves, events, by_bytes = [], [], defaultdict(list)
        for wave, steps in enumerate(trace.waves):
            operations, kept = [step.operation for step in steps.steps()], []
            for position, operation in enumerate(operations):
                if operation.queue:
                    for access in log[wave].popleft():
                        by_bytes[_bits(access[1]), access[0]].append((len(events), access))
                    kept.append((position, operation, len(events)))
                    events.append((wave, position, self._first_use(operations, position), operation))
                elif operation.waits or operation.kind == "barrier":
                    kept.append((position, operation, None))
            self.waves.append(kept)
        self.wave, self.position, self.first_use = np.array([event[:3] for event in events]).T
        self.operations = [event[3] for event in events]

        pairs = []
        for (a, a_mode), (b, b_mode) in itertools.combinations_with_replacement(by_bytes, 2):
            if a & b and (a_mode != b_mode or a_mode == WRITE):
                pairs += itertools.product(by_bytes[a, a_mode], by_bytes[b, b_mode])
        pairs = [sorted(pair, key=lambda side: side[0]) for pair in pairs if pair[0][0] != pair[1][0]]
        self.pairs = [pair for pair in pairs if not self._in_order(*pair)]
        self.first, self.second = np.array([[i, j] for (i, _), (j, _) in self.pairs], int).reshape(-1, 2).T

    @staticmethod
    def _first_use(operations, position):
        """A later load on the same in-order queue may overwrite a register without waiting."""
        load = operations[position]
        for later in range(position + 1, len(operations) if load.writes else 0):
            operation = operations[later]
            follows = operation.queue == load.queue != "smem"
            if load.writes & (operation.reads if follows else operation.reads | operation.writes):
                return later
        return NEVER

    def _in_order(self, first, second):
        """A wave's DS instructions run in order, and so do its copies to LDS, except gfx1250's per-lane ones."""
        (i, (i_mode, *_)), (j, (j_mode, *_)) = first, second
        queue = self.operations[i].queue
        if self.wave[i] != self.wave[j] or queue != self.operations[j].queue:
            return False
        return queue == "ds" or (queue != "async" and READ not in (i_mode, j_mode))

    def schedule(self, lines=(), queues=()):
        """Without the waits on `queues`, or the barriers, at `lines`: where each event is known to have finished, and
        the first and last interval between barriers in which another wave may see it unfinished."""
        done, first, last = (np.full(len(self.operations), NEVER) for _ in range(3))
        for kept in self.waves:
            pending, signals, waits = defaultdict(list), 0, 0
            for position, operation, event in kept:
                deleted = operation.instruction.line in lines
                if event is not None:
                    pending[operation.queue].append(event)
                    first[event] = waits
                elif not deleted:
                    signals, waits = signals + operation.signals, waits + operation.blocks
                full = {operation.queue: self.capacity[operation.queue]} if operation.queue else {}
                for name, allowed in (operation.waits or full).items():
                    queue = pending[name]
                    if len(queue) <= allowed or (deleted and name in queues):
                        continue
                    mixed = name == "async" and len({self.operations[n].stores for n in queue}) > 1
                    if not allowed or not (mixed or name == "smem"):
                        retired, pending[name] = queue[: len(queue) - allowed], queue[len(queue) - allowed :]
                        done[retired], last[retired] = position, signals
        return done, first, last

    def broken(self, done, first, last):
        """Names a dependence that the schedule leaves unordered, if there is one."""
        for event in np.flatnonzero(done > self.first_use):
            return f"the result of {self.operations[event].instruction} is used"
        i, j = self.first, self.second
        same_wave, concurrent = self.wave[i] == self.wave[j], (first[i] <= last[j]) & (first[j] <= last[i])
        for n in np.flatnonzero(np.where(same_wave, done[i] > self.position[j], concurrent)):
            (a, one), (b, other) = self.pairs[n]
            if not (one[0] == other[0] == WRITE and _same_values(one, other)):
                return f"{self.operations[a].instruction} and {self.operations[b].instruction} share LDS bytes"
        return None
