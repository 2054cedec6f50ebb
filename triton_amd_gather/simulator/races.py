"""Races in global memory: between workgroups, and between a store and a DMA that is in flight.

Two accesses conflict if one of them changes a byte that the other reads or writes. Atomics and device-coherent
accesses conflict with nothing, and they order the rest: what a workgroup did before it wrote with one of them comes
before what another does after it has read with one. Which addresses those two had is not asked, so a lock or a flag is
never taken for a race, though an unrelated atomic may hide one.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .formats import Array
from .operation import COPY_CLASSES, Operation
from .ranges import merge, overlapping, positions, runs

if TYPE_CHECKING:
    from .memory import Region
    from .wave import Wave

# These bound the memory that the check takes, in instructions.
_BATCH = 1 << 16  # accesses are compared only with others of their batch
_EARLY_READS = 1024  # kept of a tensor that has not been written yet
_OFFSET_BITS = 40


class Access(NamedTuple):
    time: int
    workgroup: tuple[int, int, int]
    wave: int
    operation: Operation
    region: "Region"
    offsets: Array
    size: int
    before: Array | None  # of a store: the items that it found, and those that it left
    after: Array | None

    def bytes(self) -> Array:
        return np.asarray(self.offsets[:, None] + np.arange(self.size)).ravel()

    def changed(self) -> Array:
        """A flag for each of `bytes()`."""
        assert self.before is not None and self.after is not None
        return np.asarray(self.before.view(np.uint8) != self.after.view(np.uint8))


Report = Callable[[Access, str], None]


class _Copy(NamedTuple):
    access: Access
    wave: "Wave"
    number: int  # how many copies came before it on its wave's queue

    @property
    def done(self) -> bool:
        return self.wave.copies_done[self.access.operation.queue or ""] > self.number


class Unordered:
    """A workgroup's stores since its last barrier, and its DMA loads that had not finished by then."""

    def __init__(self, workgroup: tuple[int, int, int]) -> None:
        self.workgroup = workgroup
        self.copies: dict[Region, list[_Copy]] = defaultdict(list)
        self.stores: dict[Region, deque[Access]] = defaultdict(lambda: deque(maxlen=_EARLY_READS))

    def pass_barrier(self) -> None:
        self.stores.clear()
        for copies in self.copies.values():
            copies[:] = [copy for copy in copies if not copy.done]


class Races:
    """Reports at most one race for each tensor."""

    def __init__(self, report: Report, workgroups: int) -> None:
        self._report, self._several = report, workgroups > 1
        self._time, self._log, self._written, self._reported = 0, list[Access](), set["Region"](), set["Region"]()
        self._early: dict[Region, deque[Access]] = defaultdict(lambda: deque(maxlen=_EARLY_READS))

    def note(
        self, w: "Wave", operation: Operation, region: "Region", offsets: Array, size: int,
        before: Array | None = None, after: Array | None = None,
    ) -> None:  # fmt: skip
        self._time += 1
        fields = self._time, w.unordered.workgroup, w.index, operation, region, offsets, size, before, after
        access = tuple.__new__(Access, fields)  # several times quicker than the constructor
        if before is not None:
            self._written.add(region)
            if not operation.coherent:
                self._store(w, access)
        elif operation.kind in COPY_CLASSES:
            self._copy(w, access)
        if not self._several:
            return
        if region in self._written or operation.coherent:
            self._log.append(access)
            if len(self._log) == _BATCH:
                self.check()
        else:
            self._early[region].append(access)

    def minds_the_wave(self, read: Operation, region: "Region") -> bool:
        """Otherwise the reads of a workgroup's waves may be noted as one."""
        return region in self._written or read.kind in COPY_CLASSES

    def _store(self, w: "Wave", store: Access) -> None:
        w.unordered.stores[store.region].append(store)
        for copy in w.unordered.copies.get(store.region, ()):
            if copy.wave is not w or not copy.done:
                self._compare(w, store, copy.access)

    def _copy(self, w: "Wave", copy: Access) -> None:
        """Another wave's store may have come first only because the waves run in turn."""
        w.unordered.copies[copy.region].append(_Copy(copy, w, w.copies_begun[copy.operation.queue or ""]))
        for store in w.unordered.stores.get(copy.region, ()):
            if store.wave != w.index:
                self._compare(w, store, copy)

    def _compare(self, w: "Wave", store: Access, copy: Access) -> None:
        if store.region in self._reported or w.tally.partial_barriers:
            return
        distances = store.offsets[:, None] - copy.offsets
        if not ((distances < copy.size) & (distances > -store.size)).any():
            return
        shared = np.intersect1d(store.bytes()[store.changed()], copy.bytes())
        if len(shared):
            missing = "wait" if store.wave == copy.wave else "wait and then barrier"
            other = f"wave {copy.wave}'s DMA {copy.operation.instruction} may be reading it"
            self._found(store, int(shared[0]), f"{other}; no {missing} lies between them")

    def _found(self, access: Access, byte: int, other: str) -> None:
        self._reported.add(access.region)
        verb = "read" if access.before is None else "written"
        self._report(access, f"global race: byte {byte} of {access.region.name} is {verb} while {other}")

    def check(self) -> None:
        """Looks for races between workgroups in what has been noted since the last call."""
        log, self._log = self._log, []
        for region in self._written:
            log += self._early.pop(region, ())
        self._early.clear()
        log.sort()
        by_region = defaultdict(list)
        for access in log:
            if not access.operation.coherent and access.region not in self._reported:
                by_region[access.region].append(access)
        for accesses in by_region.values():
            suspects, contested = _suspects(accesses)
            if suspects and (race := next(_races(suspects, positions(contested), *_ordering(log)), None)):
                earlier, later, byte = race
                verb = "reads it" if earlier.before is None else "writes it"
                other = f"workgroup {earlier.workgroup} {verb} by {earlier.operation.instruction}"
                self._found(later, byte, f"{other}; no atomic orders the two")


def _suspects(accesses: list[Access]) -> tuple[list[Access], Array]:
    """The stored bytes that several workgroups may touch, after the accesses that touch them."""
    counts, numbers = [len(access.offsets) for access in accesses], dict[object, int]()
    starts = np.concatenate([access.offsets for access in accesses])
    ends = starts + np.repeat([access.size for access in accesses], counts)
    # Each workgroup gets an address space of its own, so that one merge serves all.
    spaces = np.repeat([numbers.setdefault(each.workgroup, len(numbers)) << _OFFSET_BITS for each in accesses], counts)
    own = merge(runs(starts + spaces, ends + spaces)) & (1 << _OFFSET_BITS) - 1
    own = own[np.argsort(own[:, 0])]
    twice = np.stack([own[1:, 0], np.minimum(own[1:, 1], np.maximum.accumulate(own[:-1, 1]))], 1)
    twice = merge(twice[twice[:, 0] < twice[:, 1]])
    if not len(twice):
        return [], twice
    stored = overlapping(starts, ends, twice) & np.repeat([access.before is not None for access in accesses], counts)
    contested = merge(np.stack([starts[stored], ends[stored]], 1))
    touching = np.repeat(np.arange(len(accesses)), counts)[overlapping(starts, ends, contested)]
    return [accesses[number] for number in np.unique(touching)], contested


def _ordering(log: list[Access]) -> tuple[dict[int, float], dict[int, float]]:
    """By each access's time: that of its workgroup's last acquire, and of its next release."""
    polled = {access.region for access in log if access.operation.coherent and access.operation.writes}
    acquired, released = dict[int, float](), dict[int, float]()
    last: dict[object, float] = {}
    for access in log:
        if access.operation.coherent and access.operation.writes:
            last[access.workgroup] = access.time
        acquired[access.time] = last.get(access.workgroup, -math.inf)
    last = {}
    for access in reversed(log):
        if access.before is not None and (access.operation.coherent or access.region in polled):
            last[access.workgroup] = access.time
        released[access.time] = last.get(access.workgroup, math.inf)
    return acquired, released


def _races(
    accesses: list[Access], contested: Array, acquired: dict[int, float], released: dict[int, float]
) -> Iterator[tuple[Access, Access, int]]:
    """Replays the accesses over the contested bytes. Yields (the earlier access, the later one, a byte)."""
    numbers: dict[object, int] = {}
    # The entry at -1 stands for no access.
    owners = np.array([*(numbers.setdefault(access.workgroup, len(numbers)) for access in accesses), -1])
    releases = np.array([*(released[access.time] for access in accesses), -math.inf])
    writer, changer, reader, other_reader = np.full((4, len(contested)), -1, np.int32)
    for number, access in enumerate(accesses):
        touched, owner = access.bytes(), owners[number]
        places = contested.searchsorted(touched).clip(max=len(contested) - 1)
        inside = contested[places] == touched
        if access.before is None:
            at = places[inside]
            exposed = at[owners[writer[at]] != owner]  # or else it reads what it has written itself
            rivals = changer[exposed][None]
            other_reader[at] = np.where(owners[reader[at]] == owner, other_reader[at], reader[at])
            reader[at] = number
        else:
            exposed = places[inside & access.changed()]
            rivals = np.stack([writer[exposed], reader[exposed], other_reader[exposed]])
            writer[places[inside]] = changer[exposed] = number
        unordered = (owners[rivals] != owner) & (releases[rivals] > acquired[access.time])
        for row, column in zip(*unordered.nonzero(), strict=True):
            yield accesses[rivals[row, column]], access, int(contested[exposed[column]])
