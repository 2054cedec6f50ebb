"""What one iteration of a loop asks of a compute unit, apart from moving its tiles. All of it is rough."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from ..analysis.consumers import is_elementwise, wave_bytes
from ..ir import Module, Op, Value, bit_width, pointee, shape_of
from ..ir.encodings import MatrixEncoding, encoding_of
from ..ir.views import Dot, For
from .engine import CompileOptions

_OTHER_REGISTERS = 32
"""For addresses and temporaries."""
_SCRATCH = 2048
"""The LDS that a reduction or a change of layout takes, if the loop has one."""


@dataclass(frozen=True)
class Demand:
    matrix: float
    """The cycles of one wave's matrix instructions."""
    vector: float
    """Those of its other arithmetic."""
    registers: float
    """Of a lane, without those that hold the ring's tiles."""
    scratch: int


def measure(op: Op, needed: Collection[Op], module: Module, options: CompileOptions) -> Demand:
    """`needed` are the ops that the loop keeps."""
    loop, target = For(op), options.target

    def registers(value: Value) -> float:
        return wave_bytes(value, module, options.waves) / (4 * target.wave_size)

    def elements(value: Value) -> float:
        return registers(value) * 32 / max(bit_width(value.type), 8)

    dots = list(Dot.inside(op))
    arithmetic = [x for x in needed if is_elementwise(x) and x.name != "ttg.convert_layout"]
    kept = {value for value in loop.carried if len(shape_of(value.type)) > 1 and not pointee(value.type)}
    kept |= {factor for dot in dots for factor in dot.factors if not op.defines(factor)}
    kept |= {dot.op.result for dot in dots if not op.defines(dot.accumulator)}
    return Demand(
        sum(_matrix_cycles(dot, module, options) for dot in dots),
        sum(elements(x.results[0]) for x in arithmetic if shape_of(x.results[0].type)) * target.rates.issue,
        sum(map(registers, kept)) + _OTHER_REGISTERS,
        _SCRATCH * (len(dots) > 1 or any(x.name == "tt.reduce" for x in needed)),
    )


def _matrix_cycles(dot: Dot, module: Module, options: CompileOptions) -> float:
    shape, depth = shape_of(dot.op.result.type), shape_of(dot.a.type)[-1]
    layout = encoding_of(dot.op.result, module)
    if not isinstance(layout, MatrixEncoding):  # it is made of multiplications and additions
        return math.prod(shape) * depth / options.threads * options.target.rates.issue
    m, n, k = layout.instruction
    count = wave_bytes(dot.op.result, module, options.waves) * 8 / bit_width(dot.op.result.type) / (m * n)
    return count * max(depth // k, 1) * (8 if options.target.has_tdm else min(m, n))
