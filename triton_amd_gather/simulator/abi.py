"""The state in which the hardware starts a wave (LLVM's AMDGPUUsage, "Initial Kernel Execution State")."""

import struct
from dataclasses import dataclass

import numpy as np

from .allocations import Storage
from .errors import UnsupportedError
from .formats import Array
from .memory import CONSTANT_BASE, SWIZZLED_SCRATCH, GlobalMemory
from .printing import Printer
from .program import Program
from .wave import TTMP, Wave

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Pointer:
    """A tensor argument. `extent` is the distance in bytes from its first element to the end of its last."""

    name: str
    storage: Storage
    address: int
    extent: int


@dataclass(frozen=True)
class Embedded:
    """A by-value argument that holds a tensor's device address, ORed in at `offset`."""

    data: bytes
    offset: int
    pointer: Pointer


Argument = bytes | Pointer | Embedded


def _encode(argument: Argument, memory: GlobalMemory) -> bytes:
    if isinstance(argument, Pointer):
        memory.arguments[argument.name] = argument.address
        return struct.pack("<Q", memory.map(argument.name, argument.storage, argument.address, argument.extent))
    if isinstance(argument, Embedded):
        address = int.from_bytes(_encode(argument.pointer, memory), "little")
        merged = int.from_bytes(argument.data, "little") | address << 8 * argument.offset
        return merged.to_bytes(len(argument.data), "little")
    return argument


def _kernel_arguments(program: Program, values: list[bytes], hidden: dict[str, int]) -> bytes:
    metadata = program.listing.metadata
    # The segment is allocated in whole cache lines, and LLVM's wide loads rely on that.
    segment = bytearray(metadata[".kernarg_segment_size"] // 64 * 64 + 128)
    slots = metadata.get(".args", [])
    explicit = [slot for slot in slots if not slot[".value_kind"].startswith("hidden_")]
    if [slot[".size"] for slot in explicit] != [len(value) for value in values]:
        raise UnsupportedError(
            f"{program.name} takes arguments of {[slot['.size'] for slot in explicit]} bytes, "
            f"but the launch gives {[len(value) for value in values]}"
        )
    given = iter(values)
    for slot in slots:
        kind, offset, size = slot[".value_kind"], slot[".offset"], slot[".size"]
        is_hidden = kind.startswith("hidden_")
        segment[offset : offset + size] = hidden.get(kind[7:], 0).to_bytes(size, "little") if is_hidden else next(given)
    return bytes(segment)


class Dispatch:
    def __init__(
        self, program: Program, memory: GlobalMemory, arguments: list[Argument], grid: Grid, waves: int, lds: int
    ) -> None:
        self.program = program
        descriptor, threads = program.listing.descriptor, waves * program.machine.lanes
        hidden = {f"block_count_{axis}": count for axis, count in zip("xyz", grid, strict=True)}
        hidden |= {"group_size_x": threads, "group_size_y": 1, "group_size_z": 1, "grid_dims": 3}
        slots = program.listing.metadata.get(".args", [])
        self.printer = Printer(memory) if any("hostcall" in slot[".value_kind"] for slot in slots) else None
        hidden |= {"dynamic_lds_size": lds, "hostcall_buffer": self.printer.address if self.printer else 0}
        segment = _kernel_arguments(program, [_encode(argument, memory) for argument in arguments], hidden)
        packet = struct.pack("<6H5I32x", 0, 3, threads, 1, 1, 0, grid[0] * threads % 2**32, *grid[1:], 0, lds)
        memory.place_arguments(segment)
        if program.listing.constants:
            memory.allocate("the kernel's constants", program.listing.constants + bytes(64), CONSTANT_BASE)
        user_registers = {
            "private_segment_buffer": struct.pack("<QII", SWIZZLED_SCRATCH, 0xFFFFFFFF, 0),
            "dispatch_ptr": struct.pack("<Q", memory.allocate("the dispatch packet", packet)),
            "queue_ptr": bytes(8),
            "kernarg_segment_ptr": struct.pack("<Q", memory.argument_segment),
            "dispatch_id": bytes(8),
            "flat_scratch_init": bytes(8),
            "private_segment_size": bytes(4),
        }
        data = b"".join(value for name, value in user_registers.items() if descriptor.get(f"user_sgpr_{name}"))
        first, count = (4 * descriptor.get(f"user_sgpr_kernarg_preload_{part}", 0) for part in ("offset", "length"))
        self._user: list[int] = np.frombuffer(data + segment[first : first + count], np.uint32).tolist()

    def start(self, waves: list[Wave], vector_registers: Array, workgroup: Grid) -> None:
        """`vector_registers` are those of all the waves."""
        descriptor, (x, y, z) = self.program.listing.descriptor, workgroup
        vector_registers[:, 0] = np.arange(len(vector_registers))
        system = [n for axis, n in zip("xyz", workgroup, strict=True) if descriptor[f"system_sgpr_workgroup_id_{axis}"]]
        system += [0] * descriptor.get("system_sgpr_private_segment_wavefront_offset", 0)
        first = descriptor.get("user_sgpr_count", len(self._user))
        for wave in waves:
            wave.printer = self.printer
            wave.s[: len(self._user)] = self._user
            if wave.machine.gfx9:
                wave.s[first : first + len(system)] = system
            else:
                wave.s[TTMP + 6 : TTMP + 10] = 0, y | z << 16, wave.index << 25, x
