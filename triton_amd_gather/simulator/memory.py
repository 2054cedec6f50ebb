"""Global memory: the storages of a launch's tensors, each at its own far-apart device address."""

import bisect
from typing import TYPE_CHECKING, Any

import numpy as np

from .allocations import Storage, bytes_of, storage_of, tensor_at
from .errors import HazardError
from .first_reads import FirstReads
from .formats import Array, Windows
from .operation import Operation
from .races import Races
from .ranges import merge, positions, runs

if TYPE_CHECKING:
    from .wave import Wave

MECHANISMS = ("tdm", "lds_dma", "register", "scalar")
_MECHANISM_OF = {"tdm": "tdm", "lds_dma": "lds_dma", "vmem": "register", "smem": "scalar"}

# Storages lie 256 GiB apart, so an overrun never lands in a neighbour as it could on the host.
_SPACING = 1 << 38
_LINE = 1 << 32
_LEAST_BATCH = 256
_NO_RANGES: Array = np.empty((0, 2), np.int64)
CONSTANT_BASE = 1 << 30  # the kernel's data sections
SCRATCH_BASE = 1 << 36
SWIZZLED_SCRATCH = SCRATCH_BASE | 1 << 63  # gfx90a's descriptor of its spill slots has this base and swizzle bit
SHARED_APERTURE = 3 << 36
PRIVATE_APERTURE = SCRATCH_BASE


class Footprint:
    """Which bytes of a storage one mechanism touched, and how many it moved, repeats included."""

    def __init__(self) -> None:
        self.moved = 0
        self._ranges, self._batch = _NO_RANGES, _LEAST_BATCH
        self._recent: list[tuple[Array, int]] = []

    def add(self, offsets: Array, size: int) -> None:
        self.moved += len(offsets) * size
        self._recent.append((offsets, size))
        if len(self._recent) > self._batch:
            # Waiting for a batch as large as the merged set keeps the total cost linear.
            self._batch = _LEAST_BATCH + len(self.ranges()) // 16

    def ranges(self) -> Array:
        if self._recent:
            starts = np.concatenate([offsets for offsets, _ in self._recent])
            ends = starts + np.repeat([size for _, size in self._recent], [len(o) for o, _ in self._recent])
            self._ranges, self._recent = merge(np.concatenate([self._ranges, runs(starts, ends)])), []
        return self._ranges


class Region:
    def __init__(self, name: str, base: int, storage: Storage, whole_dwords: bool = False) -> None:
        self.name, self.base, self.storage, self.size = name, base, storage, storage.size
        self.footprints = {(mechanism, write): Footprint() for mechanism in MECHANISMS for write in (False, True)}
        # The rest of the last dword lies in the same page on the host, too.
        self.dword_reach = self.size + -(base + self.size) % 4 * whole_dwords
        self.bytes = bytes_of(Storage(storage.address, self.dword_reach))
        self.windows = Windows(self.bytes)

    def moved(self, write: bool) -> int:
        return sum(self.footprints[mechanism, write].moved for mechanism in MECHANISMS)

    def distinct_bytes(self, write: bool, piece: int) -> int:
        """Counts each aligned `piece` of bytes that was touched as a whole."""
        ranges = np.concatenate([self.footprints[mechanism, write].ranges() for mechanism in MECHANISMS])
        ranges = merge((ranges + np.array([0, piece - 1])) // piece)
        return piece * int((ranges[:, 1] - ranges[:, 0]).sum())


class GlobalMemory:
    """With `whole_dwords`, a 4-byte access may cover the rest of a storage's last dword.

    With `finds_tensors`, an unknown address is looked for in every live tensor. If `undoable`, stores can be undone.
    """

    def __init__(
        self, races: Races, first_reads: FirstReads, straddle: bool, whole_dwords: bool, finds_tensors: bool,
        undoable: bool,
    ) -> None:  # fmt: skip
        self.version = 0  # grows with whatever may change a byte
        self.undone: dict[Storage, tuple[str, Array, Array]] = {}  # (name, positions, the bytes that were left there)
        self._races, self._first_reads, self._finds_tensors = races, first_reads, finds_tensors
        self._overwritten: list[tuple[Region, Array, Array]] | None = [] if undoable else None
        self.regions: list[Region] = []
        self.arguments: dict[str, int] = {}  # host addresses by name
        self.argument_segment, self._arguments, self._argument_reads = 0, b"", Footprint()
        self._bases: list[int] = []
        self._straddle, self._whole_dwords = straddle, whole_dwords
        self._owned: list[object] = []

    def map(self, name: str, storage: Storage, address: int, extent: int = 0) -> int:
        """Make `storage` reachable, and return the device address of the host `address` in it."""
        region = next((region for region in self.regions if region.storage == storage), None)
        if region is None:
            base = (self._bases[-1] + self.regions[-1].size) // _SPACING * _SPACING if self.regions else 0
            # Triton specializes on 16-byte alignment. Beyond that a storage starts a cache line, as GPU allocations do.
            base += _SPACING + 16 * _LINE + storage.address % 16
            if self._straddle:
                base -= (address - storage.address + extent // 2) // 16 * 16
            region = self._add(Region(name, base, storage, self._whole_dwords))
        return region.base + address - storage.address

    def map_in_place(self, name: str, storage: Storage) -> None:
        """Make `storage` reachable at its host address, for kernels that load pointers from a tensor."""
        self._add(Region(name, storage.address, storage, self._whole_dwords))

    def allocate(self, name: str, contents: bytes | bytearray, base: int | None = None) -> int:
        array = np.frombuffer(bytearray(contents), np.uint8)
        self._owned.append(array)
        storage = Storage(array.ctypes.data, array.size)
        return self.map(name, storage, storage.address) if base is None else self._add(Region(name, base, storage)).base

    def place_arguments(self, segment: bytes) -> None:
        self.argument_segment, self._arguments = self.allocate("the kernel arguments", segment), segment
        self._argument_reads = self.find(self.argument_segment, 1).footprints["scalar", False]

    def _add(self, region: Region) -> Region:
        position = bisect.bisect(self._bases, region.base)
        self._bases.insert(position, region.base)
        self.regions.insert(position, region)
        return region

    def find(self, address: int, size: int) -> Region:
        region = self.regions[bisect.bisect(self._bases, address) - 1]
        if not 0 <= address - region.base <= (region.dword_reach if size == 4 else region.size) - size:
            return self._discover(address, size)
        return region

    def _discover(self, address: int, size: int) -> Region:
        tensor = tensor_at(address) if self._finds_tensors else None
        if tensor is None or tensor.device.type != "cpu" or storage_of(tensor).address in self._bases:
            raise self._outside(address, size)
        self._owned.append(tensor)
        self.map_in_place(f"the tensor at {storage_of(tensor).address:#x}", storage_of(tensor))
        return self.find(address, size)

    def _outside(self, address: int, size: int) -> HazardError:
        near = min(self.regions, key=lambda region: abs(address - region.base))
        where = f"address {address % 2**64:#x}"
        if abs(address - near.base) < _SPACING // 2:
            where = f"byte {address - near.base} of {near.name}, whose storage holds {near.size} bytes"
        return HazardError("global_bounds", f"access outside the tensors: {size} bytes at {where}")

    def locate(self, addresses: Array, size: int) -> list[tuple[Region, Any, Array]]:
        """Split int64 `addresses` by region: (region, which of the addresses, their offsets in it)."""
        region = self.find(addresses.item(addresses.argmin()), size)
        if addresses.item(addresses.argmax()) + size <= region.base + region.size:
            return [(region, ..., addresses - region.base)]
        regions = {self.find(address, size) for address in sorted(addresses.tolist())}
        chosen = [(region, (addresses >= region.base) & (addresses < region.base + region.size)) for region in regions]
        return [(region, which, addresses[which] - region.base) for region, which in chosen]

    def read(self, w: "Wave", operation: Operation, addresses: Array, size: int) -> Array:
        """One item of `size` raw bytes for each address."""
        parts = self.locate(addresses, size)
        for region, _, offsets in parts:
            region.footprints[_MECHANISM_OF[operation.kind], False].add(offsets, size)
            self._races.note(w, operation, region, offsets, size)
            self._first_reads.note(w.workgroup, region.base, offsets)
        if len(parts) == 1:
            return region.windows[size][offsets]
        data = np.empty(len(addresses), f"V{size}")
        for region, which, offsets in parts:
            data[which] = region.windows[size][offsets]
        return data

    def read_together(
        self, waves: list["Wave"], counts: list[int], operation: Operation, addresses: Array, size: int
    ) -> Array | None:
        """As `read` for each wave's count of the addresses, which it also traces. None unless one region holds all."""
        if not len(addresses):
            return None
        lowest = addresses.item(addresses.argmin())
        region = self.regions[bisect.bisect(self._bases, lowest) - 1]
        if not region.base <= lowest <= addresses.item(addresses.argmax()) <= region.base + region.size - size:
            return None
        offsets = addresses - region.base
        region.footprints[_MECHANISM_OF[operation.kind], False].add(offsets, size)
        self._first_reads.note(waves[0].workgroup, region.base, offsets)
        first, apart = 0, self._races.minds_the_wave(operation, region)
        if not apart:
            self._races.note(waves[0], operation, region, offsets, size)
        for w, count in zip(waves, counts, strict=True):
            w.note_global(addresses[first : first + count], size)
            if count and apart:
                self._races.note(w, operation, region, offsets[first : first + count], size)
            first += count
        return region.windows[size][offsets]

    def write(self, w: "Wave", operation: Operation, addresses: Array, data: Array) -> None:
        for region, which, offsets in self.locate(addresses, data.itemsize):
            window = region.windows[data.itemsize]
            before, window[offsets] = window[offsets], data[which]
            self.note_store(w, operation, region, offsets, before)

    def note_store(self, w: "Wave", operation: Operation, region: Region, offsets: Array, before: Array) -> None:
        """To be called once the items `before` have been overwritten."""
        size = before.itemsize
        after = region.windows[size][offsets]
        region.footprints[_MECHANISM_OF[operation.kind], True].add(offsets, size)
        self.version += before.tobytes() != after.tobytes()
        if self._overwritten is not None:
            self._overwritten.append((region, offsets, before))
        self._races.note(w, operation, region, offsets, size, before, after)

    def undo(self) -> None:
        """Puts back what an undoable memory held, and keeps what the kernel had stored in `undone`."""
        written: dict[Storage, tuple[Region, list[Array]]] = {}
        for region, offsets, before in self._overwritten or ():
            written.setdefault(region.storage, (region, []))[1].append(runs(offsets, offsets + before.itemsize))
        for storage, (region, ranges) in written.items():
            stored = positions(merge(np.concatenate(ranges)).clip(max=region.size))
            self.undone[storage] = region.name, stored, region.bytes[stored]
        while self._overwritten:
            region, offsets, before = self._overwritten.pop()
            region.windows[before.itemsize][offsets] = before

    def read_scalar(self, w: "Wave", operation: Operation, address: int, size: int) -> bytes:
        if 0 <= (offset := address - self.argument_segment) <= len(self._arguments) - size:
            self._argument_reads.moved += size
            return self._arguments[offset : offset + size]
        # LLVM widens a scalar load of 1 or 2 bytes to its aligned dword, which may end past the tensor.
        region = self.find(address, 1 if size == 4 else size)
        offset = address - region.base
        data, offsets = region.bytes[offset : min(offset + size, region.size)].tobytes(), np.array([offset])
        region.footprints["scalar", False].add(offsets, len(data))
        self._races.note(w, operation, region, offsets, len(data))
        return data.ljust(size, b"\xff")
