"""Lays out the buffer through which a tile that a loop has dequantized reaches its dots.

Stock gives each dot a buffer of its own, whose layout may not suit a transposing read. Here the dots share one.
"""

from dataclasses import dataclass

from ..analysis.consumers import Users, only_rearranges, reader_of
from ..ir import Builder, Module, Op, Value, bit_width, element_type, shape_of
from ..ir.encodings import BlockedEncoding, OperandEncoding, encoding_of
from ..ir.views import For
from ..planning.banks import LayoutConstraints, choose_layouts
from ..targets import Target
from . import lds


@dataclass(frozen=True)
class _Trip:
    """Stock's way of a tile to one operand."""

    buffer: Op
    read: Op
    is_transposed: bool


def restage(module: Module, target: Target) -> None:
    trips: dict[Value, list[_Trip]] = {}
    users = module.op.users()
    for op in module.op.nested():
        if op.name == "ttg.local_alloc" and op.operands and For.of(op.block.parent) and (read := _read(op, users)):
            (tile,), source = op.operands, op.operands[0].op
            is_transposed = source is not None and source.name == "tt.trans" and only_rearranges(source)
            tile = source.operands[0] if source and is_transposed else tile
            if tile.block is op.block and isinstance(encoding_of(read.result, module), OperandEncoding):
                trips.setdefault(tile, []).append(_Trip(op, read, is_transposed))
    for tile, own in trips.items():
        layout = encoding_of(tile, module)
        if tile.op and isinstance(layout, BlockedEncoding) and len(layout.run) == 2 and max(layout.run) > 1:
            _share(tile, layout.run.index(max(layout.run)), own, module, target)


def _read(buffer: Op, users: Users) -> Op | None:
    read, *others = users.get(buffer.result) or [buffer]
    return read if read.name == "ttg.local_load" and read.block is buffer.block and not others else None


def _share(tile: Value, column_axis: int, trips: list[_Trip], module: Module, target: Target) -> None:
    shape, element, size = shape_of(tile.type), element_type(tile.type), bit_width(tile.type) // 8
    readers = tuple(reader_of(trip.read.result, column_axis ^ trip.is_transposed, module) for trip in trips)
    if len(trips) == 1 and readers[0].along_row:
        return
    row_bytes = shape[column_axis] * size
    constraints = LayoutConstraints((max(min(row_bytes, 1024), 256),), reorders_rows=True, pieces=(16, 8))
    (layout,) = choose_layouts(shape[1 - column_axis], row_bytes, size, (readers,), constraints, target, False)
    first = Builder(trips[0].buffer.loc)
    buffer = first.value("ttg.local_alloc", [tile], lds.memdesc(shape, element, layout.encoding(column_axis)))
    # Tiles that stay for a second dot are all written before the first is read, so that one barrier serves them.
    assert tile.op is not None
    place = tile.op if len(trips) > 1 else trips[0].buffer
    place.replace_with([place, *first.ops])
    for trip in trips:
        builder, view = Builder(trip.read.loc), buffer
        if trip.is_transposed:
            type = lds.memdesc(shape[::-1], element, layout.encoding(1 - column_axis))
            view = builder.value("ttg.memdesc_trans", [buffer], type, order="array<i32: 1, 0>")
        builder.replace(trip.read, builder.value("ttg.local_load", [view], trip.read.result.type))
        trip.buffer.replace_with([])
