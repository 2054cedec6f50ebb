"""Global memory: the storages of a launch's tensors, each at its own far-apart device address."""

import bisect
import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import HazardError
from .formats import Array

MECHANISMS = ("tdm", "lds_dma", "register", "scalar")

# Storages lie 256 GiB apart, so an overrun never lands in a neighbour as it could on the host.
_SPACING = 1 << 38
_LINE = 1 << 32
CONSTANT_BASE = 1 << 30  # the kernel's data sections
SCRATCH_BASE = 1 << 36  # gfx90a reaches its spill slots through a buffer descriptor with this base
SHARED_APERTURE = 3 << 36
PRIVATE_APERTURE = SCRATCH_BASE


def merge(ranges: Array) -> Array:
    """The union of [start, end) rows, as sorted rows that do not touch."""
    if not len(ranges):
        return ranges
    ranges = ranges[np.argsort(ranges[:, 0], kind="stable")]
    starts, reach = ranges[:, 0], np.maximum.accumulate(ranges[:, 1])
    gaps = np.flatnonzero(starts[1:] > reach[:-1])
    return np.stack([starts[np.r_[0, gaps + 1]], reach[np.r_[gaps, -1]]], 1)


class Footprint:
    """Which bytes of a storage one mechanism touched, and how many it moved, repeats included."""

    def __init__(self) -> None:
        self.moved = 0
        self._ranges: Array = np.empty((0, 2), np.int64)
        self._recent: list[tuple[Array, int]] = []

    def add(self, offsets: Array, size: int) -> None:
        self.moved += len(offsets) * size
        self._recent.append((offsets, size))
        # Waiting for a batch as large as the merged set keeps the total cost linear.
        if len(self._recent) > 256 + len(self._ranges) // 16:
            self.ranges()

    def ranges(self) -> Array:
        if self._recent:
            starts = np.concatenate([offsets for offsets, _ in self._recent])
            ends = starts + np.repeat([size for _, size in self._recent], [len(o) for o, _ in self._recent])
            gaps = np.flatnonzero(starts[1:] != ends[:-1])
            runs = np.stack([starts[np.r_[0, gaps + 1]], ends[np.r_[gaps, -1]]], 1)
            self._ranges, self._recent = merge(np.concatenate([self._ranges, runs])), []
        return self._ranges


@dataclass(frozen=True)
class Storage:
    """A tensor's whole allocation in host memory."""

    address: int
    size: int


class Region:
    def __init__(self, name: str, base: int, storage: Storage, whole_dwords: bool = False) -> None:
        self.name, self.base, self.storage, self.size = name, base, storage, storage.size
        self.footprints = {(mechanism, write): Footprint() for mechanism in MECHANISMS for write in (False, True)}
        # The rest of the last dword lies in the same page on the host, too.
        self.dword_reach = self.size + -(base + self.size) % 4 * whole_dwords
        self.bytes = np.asarray((ctypes.c_uint8 * self.dword_reach).from_address(storage.address))
        self._windows: dict[int, Array] = {}

    def window(self, size: int) -> Array:
        """Item i is the `size` bytes at offset i."""
        if size not in self._windows:
            self._windows[size] = np.ndarray((len(self.bytes) - size + 1,), f"V{size}", self.bytes, 0, (1,))
        return self._windows[size]


class GlobalMemory:
    """With `whole_dwords`, a 4-byte access may cover the rest of a storage's last dword."""

    def __init__(self, straddle: bool, whole_dwords: bool) -> None:
        self.regions: list[Region] = []
        self.arguments: dict[str, int] = {}  # host addresses by name
        self.argument_segment = 0
        self._bases: list[int] = []
        self._straddle, self._whole_dwords = straddle, whole_dwords
        self._owned: list[Array] = []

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

    def _add(self, region: Region) -> Region:
        position = bisect.bisect(self._bases, region.base)
        self._bases.insert(position, region.base)
        self.regions.insert(position, region)
        return region

    def find(self, address: int, size: int) -> Region:
        region = self.regions[bisect.bisect(self._bases, address) - 1]
        if not 0 <= address - region.base <= (region.dword_reach if size == 4 else region.size) - size:
            raise self._outside(address, size)
        return region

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

    def read(self, addresses: Array, size: int, mechanism: str) -> Array:
        """One item of `size` raw bytes for each address."""
        parts = self.locate(addresses, size)
        for region, _, offsets in parts:
            region.footprints[mechanism, False].add(offsets, size)
        if len(parts) == 1:
            return region.window(size)[offsets]
        data = np.empty(len(addresses), f"V{size}")
        for region, which, offsets in parts:
            data[which] = region.window(size)[offsets]
        return data

    def write(self, addresses: Array, data: Array, mechanism: str) -> None:
        size = data.itemsize
        for region, which, offsets in self.locate(addresses, size):
            region.footprints[mechanism, True].add(offsets, size)
            region.window(size)[offsets] = data[which]

    def read_scalar(self, address: int, size: int) -> bytes:
        # LLVM widens a scalar load of 1 or 2 bytes to its aligned dword, which may end past the tensor.
        region = self.find(address, 1 if size == 4 else size)
        offset = address - region.base
        data = region.bytes[offset : min(offset + size, region.size)].tobytes()
        region.footprints["scalar", False].add(np.array([offset]), len(data))
        return data.ljust(size, b"\xff")
