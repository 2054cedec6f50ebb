"""Gives gfx9's packed float32 instructions the neighbouring elements of a tile.

Triton leaves the pairing to LLVM, which often pairs elements whose registers are not neighbours, and has to move them.
"""

import functools

from ..analysis.reductions import behind, is_sum
from ..ir import Builder, Module, Op, element_type
from ..planning.engine import CompileOptions
from .lane_code import in_each_lane, in_loops, lane_elements, packed

_PACKED = {"arith.addf": "llvm.fadd", "arith.subf": "llvm.fsub", "arith.mulf": "llvm.fmul", "math.fma": "llvm.intr.fma"}


def pair_arithmetic(module: Module, options: CompileOptions) -> None:
    """A product that LLVM may fuse into a sum is left alone, as the pairing could change whether it does."""
    fusible = set[Op]()
    for op in filter(is_sum, module.op.nested()):
        if products := [each for each in behind(op.operands) if each.name == "arith.mulf"]:
            fusible.update([op, *products])
    for op in in_loops(module, *_PACKED):
        if op not in fusible and element_type(op.result.type) == "f32" and lane_elements(op.result, module, options):
            builder = Builder(op.loc)
            builder.replace(op, in_each_lane(builder, op.operands, 2, functools.partial(packed, _PACKED[op.name])))
