"""What one iteration of a loop asks of a compute unit, apart from moving its tiles. All of it is rough."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from ..analysis.consumers import is_elementwise, wave_bytes
from ..analysis.tracing import Tracer, loaded_by
from ..ir import Module, Op, Value, bit_width, pointee, shape_of
from ..ir.encodings import BlockedEncoding, MatrixEncoding, OperandEncoding, encoding_of
from ..ir.views import Constant, Dot, For, Store
from ..targets import KIB
from .engine import CompileOptions

_FREE = ("arith.constant", "tt.bitcast", "ttg.convert_layout")
_OTHER_REGISTERS = 16
"""For addresses and temporaries."""
REDUCTION_BYTES = 2048
"""The LDS that a reduction takes."""
_MOST_SCRATCH = 32 * KIB
"""A larger tile changes its layout in pieces."""


@dataclass(frozen=True)
class Demand:
    matrix: float
    """The cycles of one wave's matrix instructions."""
    vector: float
    """Those of its other arithmetic."""
    registers: float
    """Of a lane, without those that hold the ring's tiles."""
    scratch: int
    exchanged: int
    """The bytes of the tiles that it computes and then passes through LDS."""
    stored: int
    """The bytes that it writes to memory."""
    trips: int
    """The most iterations that the loop can have."""
    dots: int
    sharers: int
    """The waves that share the rows of the first dot in a chain."""


def measure(tracer: Tracer, needed: Collection[Op], module: Module, options: CompileOptions) -> Demand:
    """`needed` are the ops that the loop keeps."""
    op, loop, target = tracer.anchor, For(tracer.anchor), options.target

    def registers(value: Value) -> float:
        return wave_bytes(value, module, options.waves) / (4 * target.wave_size)

    def elements(value: Value) -> float:
        return registers(value) * 32 / bit_width(value.type)

    dots = list(Dot.inside(op))
    arithmetic = [x for x in needed if is_elementwise(x) and x.name not in _FREE]
    vector = sum(elements(x.results[0]) for x in arithmetic if shape_of(x.results[0].type))
    converts = [x for x in needed if _goes_through_lds(x, op, module)]
    sources = [x.operands[0] for x in converts]
    kept = {value for value in loop.carried if len(shape_of(value.type)) > 1 and not pointee(value.type)}
    kept |= {factor for dot in dots for factor in dot.factors if not op.defines(factor)}
    passing = max((registers(dot.op.result) for dot in dots if Constant.of(dot.accumulator.op)), default=0)
    computed = max((registers(x) for x in sources if isinstance(encoding_of(x, module), BlockedEncoding)), default=0)
    is_chain = len(dots) > 1
    temporaries = (
        _OTHER_REGISTERS * 64 / target.wave_size + (_OTHER_REGISTERS + vector / 4 / max(len(dots), 1)) * is_chain
    )
    reduces = is_chain or any(x.name == "tt.reduce" for x in needed)
    first = encoding_of(dots[0].op.result, module) if is_chain else None
    stored = [store.tile for store in Store.inside(op)]
    temporaries += sum(2 * registers(tile) for tile in stored if dots)  # a product's copy, and its addresses
    return Demand(
        matrix=sum(_matrix_cycles(dot, module, options) for dot in dots),
        vector=vector * target.rates.issue,
        registers=sum(map(registers, kept)) + passing + 2 * computed + temporaries,
        scratch=max([REDUCTION_BYTES * reduces, *(min(_bytes(x), _MOST_SCRATCH) for x in sources)]),
        exchanged=sum(map(_bytes, sources)),
        stored=sum(map(_bytes, stored)),
        trips=tracer.trips.high,
        dots=len(dots),
        sharers=first.waves[-1] if isinstance(first, MatrixEncoding) else 1,
    )


def _bytes(value: Value) -> int:
    return math.prod(shape_of(value.type)) * bit_width(value.type) // 8


def _goes_through_lds(op: Op, loop: Op, module: Module) -> bool:
    """Whether it moves a tile that the loop computes. From one matrix layout to another, that stays in registers."""
    if op.name != "ttg.convert_layout" or loaded_by(op.operands[0]) or not loop.defines(op.operands[0]):
        return False
    return not all(
        isinstance(encoding_of(v, module), MatrixEncoding | OperandEncoding) for v in (*op.operands, op.result)
    )


def _matrix_cycles(dot: Dot, module: Module, options: CompileOptions) -> float:
    shape, depth = shape_of(dot.op.result.type), shape_of(dot.a.type)[-1]
    layout = encoding_of(dot.op.result, module)
    if not isinstance(layout, MatrixEncoding):  # it is made of multiplications and additions
        return math.prod(shape) * depth / options.threads * options.target.rates.issue
    m, n, k = layout.instruction
    count = wave_bytes(dot.op.result, module, options.waves) * 8 / bit_width(dot.op.result.type) / (m * n)
    return count * max(depth // k, 1) * (8 if options.target.has_tdm else min(m, n))
