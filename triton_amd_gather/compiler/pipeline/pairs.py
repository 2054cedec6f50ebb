"""Gives gfx9's packed float32 instructions the neighbouring elements of a tile.

Triton leaves the pairing to LLVM, which often pairs elements whose registers are not neighbours, and has to move them.
"""

import functools

from ..analysis.reductions import depends_on_order, product_in
from ..ir import Builder, Module, element_type
from ..planning.engine import CompileOptions
from .lane_code import in_each_lane, in_loops, lane_elements, packed

_SUMS = {"arith.addf": "llvm.fadd", "arith.subf": "llvm.fsub"}
_PACKED = {**_SUMS, "arith.mulf": "llvm.fmul", "math.fma": "llvm.intr.fma"}


def pair_arithmetic(module: Module, options: CompileOptions) -> None:
    """A product that LLVM may fuse into a sum is left alone, as the pairing could change whether it does."""
    sums = (op for op in module.op.nested() if op.name in _SUMS or depends_on_order(op))
    fusible = {each for op in sums for x in op.operands if (product := product_in(x)) for each in (op, product)}
    for op in in_loops(module, *_PACKED):
        if op not in fusible and element_type(op.result.type) == "f32" and lane_elements(op.result, module, options):
            builder = Builder(op.loc)
            builder.replace(op, in_each_lane(builder, op.operands, 2, functools.partial(packed, _PACKED[op.name])))
