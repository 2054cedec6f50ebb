"""A decoded instruction."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .assembly import Instruction

if TYPE_CHECKING:
    from .wave import Wave

# A set of registers is an integer: bit n is scalar register n, and bit VGPR_BIT + n is vector register n.
VGPR_BIT = 128

CLASSES = ("matrix", "valu", "salu", "lds", "vmem", "smem", "lds_dma", "tdm", "wait", "barrier", "branch", "other")
COPY_CLASSES = ("lds_dma", "tdm")


@dataclass(eq=False, slots=True)
class Operation:
    instruction: Instruction
    kind: str = "other"  # one of CLASSES
    reads: int = 0
    writes: int = 0
    # The queue on which a memory instruction stays until a wait retires it: "vm" (vmcnt or loadcnt), "store",
    # "ds", "smem", "async" or "tensor".
    queue: str | None = None
    stores: bool = False  # it writes global memory, or for a DS instruction LDS
    coherent: bool = False  # an atomic, or an access that other workgroups see at once
    together: bool = False  # `run` also takes a `WideWave`
    waits: dict[str, int] = field(default_factory=dict)  # queue -> how many entries may stay
    signals: bool = False  # it arrives at the barrier
    blocks: bool = False  # it waits at the barrier
    run: Callable[["Wave"], object] = field(init=False, repr=False)


# (registers that no load may still be writing, what to do, the operation). A load checks its own destination.
Step = tuple[int, Callable[["Wave"], object], Operation]
