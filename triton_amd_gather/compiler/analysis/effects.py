"""Which ops may write global memory, and when.

Triton has no `restrict`: two pointer arguments may be one tensor. So a write may alias any load, unless the launch
shows otherwise: see `storages.py`.
"""

from functools import cached_property

from ..ir import Op
from ..ir.views import Function, Load

_HARMLESS_DIALECTS = ("arith", "math", "scf", "cf", "ub")
_HARMLESS = frozenset(
    f"{dialect}.{name}"
    for dialect, names in {
        "tt": "addptr approx_divf assert bitcast broadcast cat clampf descriptor_gather descriptor_load dot dot_scaled "
        "expand_dims fp_to_fp gather get_num_programs get_program_id histogram int_to_ptr join load make_range "
        "make_tensor_descriptor map_elementwise map_elementwise.return mulhiui precise_divf precise_sqrt print "
        "ptr_to_int reduce reduce.return reshape return scan scan.return splat split trans unsplat",
        "ttg": "barrier convert_layout fp4_to_fp local_alloc local_dealloc local_load local_store memdesc_index "
        "memdesc_trans",
        "amdg": "local_load_packed_transposed local_load_packed_tranposed scaled_downcast_fp4 scaled_downcast_fp8 "
        "scaled_upcast_fp4 scaled_upcast_fp8",
        "gpu": "barrier",
        "llvm": "intr.assume",
    }.items()
    for name in names.split()
)
_LOOPS = ("scf.for", "scf.while")


def may_write(op: Op) -> bool:
    """An op is harmless only if it is known to be, so that a new Triton's ops are safe. Its regions are not counted."""
    if op.name in ("tt.elementwise_inline_asm", "tt.extern_elementwise"):
        return op.get("pure") != "true"
    return op.name not in _HARMLESS and op.name.partition(".")[0] not in _HARMLESS_DIALECTS


def orders_loads(op: Op) -> bool:
    """Whether a load must stay on its side of `op`. A user's barrier stands between it and other waves' stores."""
    return any(may_write(inner) or inner.name in ("ttg.barrier", "gpu.barrier") for inner in (op, *op.nested()))


def is_volatile(op: Op) -> bool:
    return (load := Load.of(op)) is not None and load.is_volatile


def is_seen(op: Op) -> bool:
    """Whether it matters how often `op` runs, although it writes nothing."""
    return op.name in ("tt.assert", "tt.print") or is_volatile(op)


class Effects:
    def __init__(self, function: Op) -> None:
        self.function = function

    @cached_property
    def position(self) -> dict[Op, int]:
        return {op: i for i, op in enumerate(self.function.nested())}

    @cached_property
    def writes(self) -> list[Op]:
        return [op for op in self.position if may_write(op)]

    def written_before(self, op: Op) -> bool:
        """Whether a write may have run before `op` starts. A function that is not the kernel cannot tell."""
        return not Function(self.function).is_kernel or self.written_between(None, op)

    def written_between(self, first: Op | None, second: Op) -> bool:
        """Whether a write may run after the latest `first` and before `second` starts."""
        around_first = set(first.ancestors()) if first else set()
        loops = [op for op in second.ancestors() if op.name in _LOOPS and op not in around_first]
        start, end = self.position[first] if first else -1, self.position[second]
        if len(self.function.regions[0]) > 1 and (first is None or _top(first).block is not _top(second).block):
            # Blocks are not in program order, but a write in one that returns at once comes before no other block.
            return any(
                self.position[write] < end if _top(write).block is _top(second).block else _leads_on(write)
                for write in self.writes
            ) or any(may_write(op) for loop in loops[-1:] for op in loop.nested())
        return any(start < self.position[w] < end or (loops and loops[-1] in w.ancestors()) for w in self.writes)


def _top(op: Op) -> Op:
    """The op directly in the function that holds `op`."""
    return next(outer for outer in (op, *op.ancestors()) if Function.of(outer.block.parent))


def _leads_on(op: Op) -> bool:
    return bool(_top(op).block.ops[-1].successors)
