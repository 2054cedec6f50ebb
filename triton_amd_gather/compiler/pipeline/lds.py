"""LDS buffers. Triton allocates them and reads tiles out of them; our own code needs only their addresses."""

from collections.abc import Mapping

from ..analysis.consumers import only_rearranges
from ..ir import Block, Builder, Module, Op, Value, tensor_type
from ..ir.types import BufferType, TensorType, buffer_type
from ..ir.views import intrinsic
from ..planning.engine import Copy
from ..symbolic import algebra as a
from ..symbolic.code import SLOT
from ..symbolic.expr import Expr, Leaf, node

_ADDRESS = "llvm.amd_gather.lds_address"


def _memdesc(shape: tuple[int, ...], element: str, encoding: str) -> str:
    return str(BufferType(TensorType(shape, element, encoding)))


def _row_major(rank: int) -> str:
    return f"#ttg.swizzled_shared<{{vec = 1, perPhase = 1, maxPhase = 1, order = {list(reversed(range(rank)))}}}>"


def tile_type(copy: Copy, column_axis: int, *outer: int) -> str:
    shape = (copy.access.rows, copy.access.columns)
    if copy.access.is_vector:
        return _memdesc((*outer, shape[1]), copy.access.element, _row_major(1))
    return _memdesc(
        (*outer, *(shape if column_axis else shape[::-1])), copy.access.element, copy.layout.encoding(column_axis)
    )


def store_plainly(builder: Builder, tensor: Value) -> tuple[Value, Value]:
    """A new buffer that holds `tensor` in row-major order, and its address."""
    type = tensor_type(tensor.type)
    assert type is not None
    buffer = builder.value("ttg.local_alloc", [], _memdesc(type.shape, type.element, _row_major(len(type.shape))))
    address = address_of(builder)
    builder.op("ttg.local_store", [tensor, buffer])
    return buffer, address


def address_of(builder: Builder) -> Value:
    """A stand-in for the address of the buffer that `builder` has just allocated. See `resolve_addresses`."""
    return builder.intrinsic(_ADDRESS, [], "i32").result


def resolve_addresses(module: Module) -> None:
    """Replace each stand-in by the address of the allocation before it.

    Triton lowers a buffer to a struct of its address and one offset for each dimension, so a cast to that struct
    cancels. This runs last because Triton's pointer canonicalization rejects any such cast that it meets.
    """
    unclaimed: dict[Block, Value] = {}
    for op in list(module.op.nested()):
        if op.name == "ttg.local_alloc" and not op.operands:
            unclaimed[op.block] = op.result
        elif intrinsic(op) == _ADDRESS:
            assert op.block in unclaimed, "Triton moved or removed a buffer that DMA writes"
            buffer = unclaimed.pop(op.block)
            builder = Builder(op.loc)
            type = buffer_type(buffer.type)
            assert type is not None
            offsets = ", i32" * len(type.tile.shape)
            struct = builder.value("builtin.unrealized_conversion_cast", [buffer], f"!llvm.struct<(ptr<3>{offsets})>")
            pointer = builder.value("llvm.extractvalue", [struct], "!llvm.ptr<3>", position="array<i64: 0>")
            _become(op, builder, builder.value("llvm.ptrtoint", [pointer], "i32"))


def allocate(builder: Builder, copy: Copy, depth: int) -> tuple[Value, Expr]:
    """A buffer for a tile, or a ring of them, and the address of the one in `SLOT`."""
    buffer = builder.value("ttg.local_alloc", [], tile_type(copy, copy.access.column_axis, *[depth] * (depth > 1)))
    start = node("value", "i32", data=Leaf(address_of(builder), zeros=4, low=0))
    return buffer, a.add(start, a.mul(SLOT, copy.layout.bytes)) if depth > 1 else start


def release(tile: Value, block: Block, not_before: Op) -> None:
    """Free `tile` after its last use. That also keeps Triton from dropping a buffer that it sees no use of."""
    views, last = {tile}, not_before
    for op in block.ops[block.ops.index(not_before) :]:
        if views.intersection(op.operands):
            last = op
            views.update(op.results if op.name == "ttg.memdesc_trans" else ())
    builder = Builder(last.loc)
    builder.op("ttg.local_dealloc", [tile])
    last.replace_with([last, *builder.ops])


def read_instead(copy: Copy, tile: Value, users: Mapping[Value, list[Op]]) -> None:
    """Replace the access by reads of `tile`: one for each consumer, in that consumer's layout."""
    op = copy.access.op
    if copy.access.other is None:
        _read(op, copy, tile, copy.access.column_axis, users)
        return
    builder = Builder(op.loc)  # DMA fills with zeros only
    loaded = _local_load(builder, tile, op.result.type)
    _become(op, builder, builder.value("arith.select", [op.operands[1], loaded, op.operands[2]], op.result.type))


def reading_ops(value: Value) -> list[Op]:
    """The ops that `read_instead` made to read `value` from a tile, in order."""
    op = value.op
    is_own = op is not None and op.name in ("ttg.local_load", "ttg.memdesc_trans")
    return [*reading_ops(op.operands[0]), op] if op and is_own else []


def _read(op: Op, copy: Copy, tile: Value, column_axis: int, users: Mapping[Value, list[Op]]) -> None:
    builder = Builder(op.loc)
    if op.name == "tt.trans":
        column_axis = 1 - column_axis
        tile = builder.value("ttg.memdesc_trans", [tile], tile_type(copy, column_axis), order="array<i32: 1, 0>")
    followers = [user for user in users.get(op.result, ()) if user.block is op.block and only_rearranges(user)]
    _become(op, builder, _local_load(builder, tile, op.result.type))
    for follower in followers:
        _read(follower, copy, tile, column_axis, users)


def _local_load(builder: Builder, tile: Value, type: str) -> Value:
    return builder.value("ttg.local_load", [tile], type)


def _become(op: Op, builder: Builder, value: Value) -> None:
    """Put the builder's ops in place of `op`. The last takes over its result, so that no user has to change."""
    assert value.op is not None
    value.op.results, op.result.owner = op.results, value.op
    op.replace_with(builder.ops)
