"""Keeps each wave within the TDM instructions that may be in flight. Triton 3.8's LLVM does not know of that limit.

It runs on the finished kernel, so it sees every path, and stock's TDM instructions beside ours.
"""

from ...ir import Block, Builder, Module, Op
from ...ir.views import Function, intrinsic
from ...targets import TDM_IN_FLIGHT

_WAIT = "llvm.amdgcn.s.wait.tensorcnt"
_OURS = ("llvm.amdgcn.tensor.load.to.lds", "llvm.amdgcn.tensor.store.from.lds")


def limit_tdm_in_flight(module: Module) -> None:
    """Put a wait before each TDM instruction that may find the queue full."""
    if not any(intrinsic(op) in _OURS for op in module.op.nested()):
        return
    crowded: dict[Op, None] = {}
    for function in map(Function, module.functions()):
        for block in function.blocks:
            _most_after(block, 0 if function.is_kernel and block is function.op.body else TDM_IN_FLIGHT, crowded)
    for op in crowded:
        builder = Builder(op.loc)
        builder.intrinsic(_WAIT, [builder.constant(TDM_IN_FLIGHT - 1, "i16")])
        op.replace_with([*builder.ops, op])


def _most_after(block: Block, most: int, crowded: dict[Op, None]) -> int:
    """The most that are in flight after `block`, given the most before it. Adds those that must wait to `crowded`."""
    for op in block.ops:
        if intrinsic(op) in _OURS or op.name.startswith("amdg.async_tdm_copy"):
            if most == TDM_IN_FLIGHT:
                crowded[op] = None
            most = min(most + 1, TDM_IN_FLIGHT)
        elif intrinsic(op) == _WAIT and (count := op.operands[0].op):
            most = min(most, count.integer("value"))
        elif op.name == "tt.call":
            most = TDM_IN_FLIGHT
        elif op.name == "scf.if":
            most = max(_most_after(region[0], most, crowded) if region else most for region in op.regions)
        elif op.regions:
            blocks, before = [block for region in op.regions for block in region], -1
            while most != before:
                before, most = most, max(most, *(_most_after(block, most, crowded) for block in blocks))
    return most
