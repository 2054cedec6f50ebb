"""How the waves that share a dot's columns pass its result to each other. It runs once the layouts are final."""

from collections.abc import Collection
from dataclasses import replace

from ...compat.triton.layouts import reshaped
from ..analysis.reductions import depends_on_order
from ..ir import Builder, Module, Op, Value, bit_width, shape_of, tensor_type
from ..ir.encodings import MatrixEncoding, encoding_of, sliced, with_whole_rows
from .lds import plain_buffer


def exchange_directly(module: Module, shapes: Collection[tuple[int, ...]], has_room: bool) -> None:
    """`has_room` says whether a few more bytes of LDS would cost no workgroup."""
    users = module.op.users()
    for op in [op for op in module.op.nested() if len(op.operands) == 1 and shape_of(op.operands[0].type) in shapes]:
        layout = encoding_of(op.operands[0], module)
        if not isinstance(layout, MatrixEncoding):
            continue
        if op.name == "tt.reduce" and op.integer("axis") == 1 and layout.waves[-1] > 1 and not depends_on_order(op):
            _reduce_in_one_trip(op, layout, module, has_room)
        elif op.name == "ttg.local_alloc" and len(readers := users.get(op.result, [])) == 1:
            _convert(op, readers[0])


def _convert(buffer: Op, reader: Op) -> None:
    """Stock's buffer has a swizzle that suits a loaded tile. A conversion gets one that suits both its sides."""
    if reader.name == "ttg.local_load" and reader.block is buffer.block:
        builder = Builder(buffer.loc)
        builder.replace(reader, builder.value("ttg.convert_layout", buffer.operands, reader.result.type))
        buffer.replace_with([])


def _reduce_in_one_trip(op: Op, layout: MatrixEncoding, module: Module, has_room: bool) -> None:
    """Each lane reads all the waves' parts of its rows. Stock spreads them over lanes, and may take two trips."""
    (tile,), builder = op.operands, Builder(op.loc)
    (rows, columns), waves, width = shape_of(tile.type), layout.waves[1], layout.instruction[1]
    if columns < waves * width or bit_width(tile.type) < 8:
        return

    def reduced(value: Value, axis: int) -> Value:
        type, twin = tensor_type(value.type), builder.block.append(op.clone({tile: value}))
        assert type is not None
        shape = type.shape[:axis] + type.shape[axis + 1 :]
        twin.properties["axis"] = f"{axis} : i32"
        twin.result.type = str(replace(type, shape=shape, encoding=sliced(type.encoding, axis)))
        return twin.result

    split = tensor_type(reshaped(module.expand(tile.type), (rows, columns // (waves * width), waves, width)))
    assert split and split.encoding
    parts = reduced(reduced(builder.value("tt.reshape", [tile], str(split)), 1), 2)
    gathered = replace(split, shape=(rows, waves), encoding=with_whole_rows(split.encoding, waves))
    buffer = builder.value("ttg.local_alloc", [parts], plain_buffer(gathered))
    whole = reduced(builder.value("ttg.local_load", [buffer], str(gathered)), 1)
    if has_room:  # Held to the end, it shares no bytes with the next exchange, which would then need a barrier.
        end, release = op.block.ops[-1], Op("ttg.local_dealloc", [buffer], loc=op.loc)
        end.replace_with([release, end])
    builder.replace(op, builder.value("ttg.convert_layout", [whole], op.result.type))
