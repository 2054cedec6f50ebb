"""Code for the elements that one lane holds of a tile, which Triton's ops on whole tiles cannot express."""

import struct
from collections.abc import Callable, Sequence

from ..analysis.consumers import wave_bytes
from ..ir import Builder, Module, Op, Value, bit_width, element_type, shape_of
from ..ir.encodings import MatrixEncoding, OperandEncoding, encoding_of
from ..ir.views import For
from ..planning.engine import CompileOptions

BRANCH_ELEMENTS = 16
"""The most that share a branch of `redone_if`, whose operands and results take registers at the same time."""
_PAIR = "vector<2xf32>"

Elements = Sequence[Value]


def in_loops(module: Module, *names: str) -> list[Op]:
    return [op for op in module.op.nested() if op.name in names and any(map(For.of, op.ancestors()))]


def lane_elements(tile: Value, module: Module, options: CompileOptions) -> int:
    """How many elements each lane holds of a tile that fills its matrix instructions. It is 0 for any other value."""
    layout, shape = encoding_of(tile, module), shape_of(tile.type)
    matrix = layout.parent if isinstance(layout, OperandEncoding) else layout
    if not isinstance(matrix, MatrixEncoding) or len(shape) != 2 or min(shape) < max(matrix.instruction[:2]):
        return 0
    return 8 * wave_bytes(tile, module, options.waves) // (bit_width(tile.type) * options.target.wave_size)


def in_each_lane(builder: Builder, tiles: Sequence[Value], count: int, code: Callable[..., Elements]) -> Value:
    """The tile that `code` makes of `tiles`. It gets a builder, and `count` of a lane's elements of each at a time."""
    op = builder.op("tt.map_elementwise", tiles, [tiles[0].type], pack=f"{count} : i32")
    inner = builder.region(op, *(element_type(tile.type) for tile in tiles for _ in range(count)))
    groups = (inner.block.args[n * count : (n + 1) * count] for n in range(len(tiles)))
    inner.op("tt.map_elementwise.return", code(inner, *groups))
    return op.result


def vector_of(builder: Builder, elements: Elements) -> Value:
    type = f"vector<{len(elements)}x{elements[0].type}>"
    vector = builder.value("llvm.mlir.poison", [], type)
    for place, element in enumerate(elements):
        vector = builder.value("llvm.insertelement", [vector, element, builder.constant(place, "i32")], type)
    return vector


def packed(name: str, builder: Builder, *operands: Elements | float) -> list[Value]:
    """An LLVM op on float32 elements or constants, with one packed instruction for each two neighbours."""
    count = max(len(x) for x in operands if not isinstance(x, float))
    places = [builder.constant(n, "i32") for n in (0, 1)]
    lists = [[float_constant(builder, x)] * count if isinstance(x, float) else x for x in operands]
    pairs = ([vector_of(builder, each[n : n + 2]) for each in lists] for n in range(0, count, 2))
    results = [builder.value(name, each, _PAIR) for each in pairs]
    return [builder.value("llvm.extractelement", [result, place], "f32") for result in results for place in places]


def is_below(builder: Builder, x: Value | float, y: Value | float) -> Value:
    """It is false for NaN."""
    operands = [float_constant(builder, each) if isinstance(each, float) else each for each in (x, y)]
    return builder.value("arith.cmpf", operands, "i1", predicate="4 : i64")


def redone_if(
    builder: Builder, is_rare: Value, usual: Elements, redo: Callable[[Builder], Elements], options: CompileOptions
) -> list[Value]:
    """`usual`, or what `redo` gives if `is_rare` holds in any lane of the wave. The usual way takes no jump."""
    lanes = builder.intrinsic("llvm.amdgcn.ballot", [is_rare], f"i{options.target.wave_size}").result
    has_any = builder.value("arith.cmpi", [lanes, builder.constant(0, lanes.type)], "i1", predicate="1 : i64")
    has_any = builder.value("llvm.intr.expect", [has_any, builder.constant(0, "i1")], "i1")
    branch = builder.op("scf.if", [has_any], [x.type for x in usual])
    rare = builder.region(branch)
    rare.op("scf.yield", redo(rare))
    builder.region(branch).op("scf.yield", usual)
    return branch.results


def float_constant(builder: Builder, number: float) -> Value:
    return builder.constant(int.from_bytes(struct.pack(">f", number), "big"), "f32")
