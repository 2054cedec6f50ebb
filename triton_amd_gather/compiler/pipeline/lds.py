"""LDS buffers. Triton allocates them and reads tiles out of them; our own code needs only their addresses."""

from collections.abc import Iterator

from ...compat.triton.layouts import reshaped
from ..analysis.consumers import Users, only_rearranges
from ..ir import Block, Builder, Module, Op, Value, tensor_type
from ..ir.encodings import sliced
from ..ir.types import BufferType, TensorType, buffer_type
from ..ir.views import Load, intrinsic
from ..planning.engine import Copy
from ..symbolic import algebra as a
from ..symbolic.code import SLOT
from ..symbolic.expr import STEPS, Expr, Leaf, node

_ADDRESS = "llvm.amd_gather.lds_address"


def memdesc(shape: tuple[int, ...], element: str, encoding: str) -> str:
    return str(BufferType(TensorType(shape, element, encoding)))


def _row_major(rank: int) -> str:
    return f"#ttg.swizzled_shared<{{vec = 1, perPhase = 1, maxPhase = 1, order = {list(reversed(range(rank)))}}}>"


def tile_type(copy: Copy, column_axis: int, *outer: int) -> str:
    shape = (copy.access.rows, copy.access.columns)
    if copy.access.is_vector:
        return memdesc((*outer, shape[1]), copy.access.element, _row_major(1))
    return memdesc(
        (*outer, *(shape if column_axis else shape[::-1])), copy.access.element, copy.layout.encoding(column_axis)
    )


def plain_buffer(type: TensorType) -> str:
    return memdesc(type.shape, type.element, _row_major(len(type.shape)))


def store_plainly(builder: Builder, tensor: Value) -> tuple[Value, Value]:
    """A new buffer that holds `tensor` in row-major order, and its address."""
    type = tensor_type(tensor.type)
    assert type is not None
    buffer = builder.value("ttg.local_alloc", [], plain_buffer(type))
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
            builder.replace(op, builder.value("llvm.ptrtoint", [pointer], "i32"))


def allocate(builder: Builder, copy: Copy, depth: int) -> tuple[Value, Expr]:
    """A buffer for a tile, or a ring of them, and the address of the one in `SLOT`."""
    buffer = builder.value("ttg.local_alloc", [], tile_type(copy, copy.access.column_axis, *[depth] * (depth > 1)))
    start = node("value", "i32", data=Leaf(address_of(builder), zeros=4, low=0))
    return buffer, a.add(start, a.mul(SLOT, copy.layout.bytes)) if depth > 1 else start


def address_in_body(number: int) -> Expr:
    """Stands for the address of a buffer that each iteration allocates."""
    return a.variable(f"buffer {number}", STEPS, (1 << 20) - 16, zeros=4)


def release(tile: Value, block: Block, not_before: Op) -> None:
    """Free `tile` after its last use. That also keeps Triton from dropping a buffer that it sees no use of."""
    views, last = {tile}, not_before
    for op in block.ops[block.ops.index(not_before) :]:
        if any(views.intersection(inner.operands) for inner in (op, *op.nested())):
            last = op
            views.update(op.results if op.name == "ttg.memdesc_trans" else ())
    builder = Builder(last.loc)
    builder.op("ttg.local_dealloc", [tile])
    last.replace_with([last, *builder.ops])


def read_instead(copy: Copy, tile: Value, users: Users, module: Module) -> None:
    """Replace the access by reads of `tile`: one for each consumer, in that consumer's layout."""
    op = copy.access.op
    if not copy.access.fills_afterwards:
        _read(op, copy, tile, copy.access.column_axis, users, module)
        return
    builder, load, type = Builder(op.loc), Load(op), op.result.type
    assert load.mask is not None
    loaded, other = (
        _local_load(builder, tile, type, copy.access.repeats, module),
        load.other or builder.constant(0, type),
    )
    builder.replace(op, builder.value("arith.select", [load.mask, loaded, other], type))


def reading_ops(value: Value) -> list[Op]:
    """The ops that `read_instead` made to read `value` from a tile, in order."""
    op = value.op
    is_own = op is not None and op.name in ("ttg.local_load", "ttg.memdesc_trans", "tt.bitcast")
    return [*reading_ops(op.operands[0]), op] if op and is_own else []


def _read(op: Op, copy: Copy, tile: Value, column_axis: int, users: Users, module: Module) -> None:
    builder = Builder(op.loc)
    if op.name == "tt.trans":
        column_axis = 1 - column_axis
        tile = builder.value("ttg.memdesc_trans", [tile], tile_type(copy, column_axis), order="array<i32: 1, 0>")
    followers = [user for user in _rearrangers(op.result, users) if user.block is op.block]
    repeats = copy.access.repeats[:: 1 if column_axis == copy.access.column_axis else -1]
    builder.replace(op, _local_load(builder, tile, op.result.type, repeats, module))
    for follower in followers:
        _read(follower, copy, tile, column_axis, users, module)


def _rearrangers(value: Value, users: Users) -> Iterator[Op]:
    """Stock changes the layout of a dot's scales through a buffer of their own."""
    for user in users.get(value, ()):
        if user.name == "ttg.local_alloc":
            yield from (read for read in users.get(user.result, ()) if read.name == "ttg.local_load")
        elif only_rearranges(user):
            yield user


def _local_load(builder: Builder, tile: Value, type: str, repeats: tuple[int, ...], module: Module) -> Value:
    """Each lane reads the elements of a compact tile that it needs, and repeats them in its registers."""
    if repeats == (1, 1):
        return builder.value("ttg.local_load", [tile], type)
    whole = tensor_type(type)
    assert whole is not None
    (down, across), element = repeats, whole.element
    rows, columns = whole.shape[0] // down, whole.shape[1] // across
    split = tensor_type(reshaped(module.expand(type), (rows, down, columns, across)))
    assert split is not None
    inner = sliced(split.encoding, 3)
    compact = TensorType((rows, columns), element, sliced(inner, 1))
    value = builder.value("ttg.local_load", [tile], str(compact))
    for axis, shape, layout in (1, (rows, 1, columns), inner), (3, (rows, 1, columns, 1), split.encoding):
        value = builder.value("tt.expand_dims", [value], str(TensorType(shape, element, layout)), axis=f"{axis} : i32")
    value = builder.value("tt.broadcast", [value], str(split))
    return builder.value("tt.reshape", [value], type)
