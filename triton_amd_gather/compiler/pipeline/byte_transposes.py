"""Transposes an 8-bit operand in a lane's registers, 4 x 4 bytes in 8 instructions. LLVM alone takes twice as many."""

import functools
import itertools

from ..ir import Builder, Value, element_type, shape_of
from ..ir.encodings import OperandEncoding
from ..ir.types import with_element
from ..planning.engine import CompileOptions
from .lane_code import Elements, in_each_lane, vector_of

_BYTES = "vector<4xi8>"
_BY_BYTES, _BY_HALVES = (0x05010400, 0x07030602), (0x05040100, 0x07060302)
"""Selectors of v_perm_b32 that interleave the low halves of two words, and the high ones."""


def transposed_in_words(builder: Builder, operand: Value, layout: OperandEncoding, options: CompileOptions) -> Value:
    """`operand` itself. Four neighbouring instructions of a lane have their columns from the same words of LDS."""
    depth = shape_of(operand.type)[1 - layout.side] * layout.parent.instruction[layout.side] // options.target.wave_size
    if depth % layout.k_width or layout.k_width % 4:
        return operand
    is_float = element_type(operand.type) != "i8"
    bits = builder.value("tt.bitcast", [operand], with_element(operand.type, "i8")) if is_float else operand
    result = in_each_lane(builder, [bits], 4 * depth, functools.partial(_through_words, depth))
    return builder.value("tt.bitcast", [result], operand.type) if is_float else result


def _through_words(depth: int, builder: Builder, elements: Elements) -> list[Value]:
    """The same elements, `depth` for each of four columns. LLVM cancels their packing against that of the reads."""
    places = [builder.constant(n, "i32") for n in range(4)]

    def word(row: int) -> Value:
        return builder.value("llvm.bitcast", [vector_of(builder, elements[row::depth])], "i32")

    def interleaved(low: Value, high: Value, selectors: tuple[int, int]) -> list[Value]:
        operands = ([high, low, builder.constant(selector, "i32")] for selector in selectors)
        return [builder.intrinsic("llvm.amdgcn.perm", each, "i32").result for each in operands]

    columns: list[list[Value]] = [[], [], [], []]
    for first in range(0, depth, 4):
        upper, lower = (interleaved(word(row), word(row + 1), _BY_BYTES) for row in (first, first + 2))
        words = itertools.chain(*(interleaved(*pair, _BY_HALVES) for pair in zip(upper, lower, strict=True)))
        for column, each in zip(columns, words, strict=True):
            vector = builder.value("llvm.bitcast", [each], _BYTES)
            column += (builder.value("llvm.extractelement", [vector, place], "i8") for place in places)
    return list(itertools.chain(*columns))
