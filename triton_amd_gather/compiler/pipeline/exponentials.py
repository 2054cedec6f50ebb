"""Works out `tl.exp` in fewer instructions, with the same bits.

The chip's instruction gives zero where the result would be denormal, so stock scales each element up and down, which
takes five more. Few tiles have such an element. A wave looks for one, and takes stock's way only if it finds one.
"""

import functools
import math
from collections.abc import Sequence

from ..ir import Builder, Module, Value, element_type
from ..planning.engine import CompileOptions
from .lane_code import BRANCH_ELEMENTS, in_each_lane, in_loops, is_below, lane_elements, packed, redone_if

_FEWEST = 4
"""With fewer elements in a lane, the branch costs what it saves."""
_MIDDLE, _REACH = -99.0, 12.5
"""For a power above this range the result is normal, and for one below it the result rounds to zero."""


def shorten_exponentials(module: Module, options: CompileOptions) -> None:
    for op in in_loops(module, "math.exp"):
        if element_type(op.result.type) == "f32" and (count := lane_elements(op.result, module, options)) >= _FEWEST:
            builder, code = Builder(op.loc), functools.partial(_exponentials, options)
            builder.replace(op, in_each_lane(builder, op.operands, min(count, BRANCH_ELEMENTS), code))


def _exponentials(options: CompileOptions, builder: Builder, powers: Sequence[Value]) -> list[Value]:
    distances = (builder.value("llvm.intr.fabs", [x], "f32") for x in packed("llvm.fsub", builder, powers, _MIDDLE))
    nearest = functools.reduce(lambda x, y: builder.value("llvm.intr.minnum", [x, y], "f32"), distances)
    in_base_2 = packed("llvm.fmul", builder, powers, math.log2(math.e))
    usual = [builder.intrinsic("llvm.amdgcn.exp2", [x], "f32").result for x in in_base_2]
    is_rare = is_below(builder, nearest, _REACH)
    return redone_if(builder, is_rare, usual, lambda arm: [arm.value("math.exp", [x], "f32") for x in powers], options)
