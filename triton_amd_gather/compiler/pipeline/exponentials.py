"""Works out `tl.exp` in fewer instructions, with the same bits.

The chip's instruction gives zero where the result would be denormal, so stock scales each element up and down, which
takes five more. Few tiles have such an element. A wave looks for one, and takes stock's way only if it finds one.
"""

import functools
import math
from collections.abc import Sequence

from ..ir import Builder, Module, Value, element_type, shape_of
from ..ir.fences import external, fenced
from ..planning.engine import CompileOptions
from .lane_code import (
    BRANCH_ELEMENTS,
    float_constant,
    in_each_lane,
    in_loops,
    is_below,
    lane_elements,
    packed,
    redone_if,
)

_FEWEST = 4
"""With fewer elements in a lane, the branch costs what it saves."""
_MIDDLE, _REACH = -99.0, 12.5
"""For a power above this range the result is normal, and for one below it the result rounds to zero."""


def shorten_exponentials(module: Module, options: CompileOptions) -> None:
    for op in in_loops(module, "math.exp"):
        if element_type(op.result.type) == "f32" and (count := lane_elements(op.result, module, options)) >= _FEWEST:
            builder, code = Builder(op.loc), functools.partial(_exponentials, options)
            builder.replace(op, in_each_lane(builder, op.operands, min(count, BRANCH_ELEMENTS), code))


def round_powers(module: Module) -> None:
    """Write out each remaining one as stock does, but so that no binary fuses the product that gives its power of 2."""
    for op in list(module.op.nested()):  # Stock's pipeliner moves a loop's last iterations out of it.
        if op.name == "math.exp" and element_type(op.result.type) == "f32":
            builder = Builder(op.loc)
            builder.replace(op, _rounded(builder, op.operands[0]))


def _rounded(builder: Builder, power: Value) -> Value:
    factor = float_constant(builder, math.log2(math.e))
    factor = builder.value("tt.splat", [factor], power.type) if shape_of(power.type) else factor
    in_base_2 = fenced(builder, builder.value("arith.mulf", [power, factor], power.type), differs_by_lane=False)
    return external(builder, "llvm.exp2.f32", in_base_2)


def _exponentials(options: CompileOptions, builder: Builder, powers: Sequence[Value]) -> list[Value]:
    distances = (builder.value("llvm.intr.fabs", [x], "f32") for x in packed("llvm.fsub", builder, powers, _MIDDLE))
    nearest = functools.reduce(lambda x, y: builder.value("llvm.intr.minnum", [x, y], "f32"), distances)
    in_base_2 = packed("llvm.fmul", builder, powers, math.log2(math.e))
    usual = [builder.intrinsic("llvm.amdgcn.exp2", [x], "f32").result for x in in_base_2]
    is_rare = is_below(builder, nearest, _REACH)
    return redone_if(builder, is_rare, usual, lambda arm: [arm.value("math.exp", [x], "f32") for x in powers], options)
