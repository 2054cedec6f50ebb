"""Lets a lane read neighbouring columns of a matrix operand at once, where the chip has no transposing read.

If a dot sums over a tile's rows, as it does over V's, a lane needs one column for each of its matrix instructions, and
reads that one element at a time. But any instruction may take any column. So a lane's instructions get neighbouring
ones, and the loop keeps the dot's result in that order too. No bit of the result changes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...compat.triton.layouts import reshaped
from ..analysis.consumers import is_elementwise, neighbours
from ..ir import Builder, Module, Op, Value, bit_width, shape_of, tensor_type
from ..ir.encodings import MatrixEncoding, OperandEncoding, encoding_of, innermost_axis, with_bases, with_runs_first
from ..ir.types import buffer_type, layout_of, with_layout
from ..ir.views import Constant, For
from ..planning.engine import CompileOptions
from .byte_transposes import transposed_in_words
from .relayout import recomputed, stay_in_layout


@dataclass(frozen=True)
class _Order:
    """Place (block, n, lane) along `axis` holds column (block, lane, n), for n below `run` and lane below `span`."""

    axis: int
    run: int
    span: int

    def applied(self, builder: Builder, value: Value, type: str, module: Module) -> Value:
        """`value`, which must be of `natural_type(type)`, in this order. It stays in its registers."""
        split, swapped, _ = self._types(type, module)
        value = builder.value("tt.trans", [builder.value("tt.reshape", [value], swapped)], split, order=self._swap)
        return builder.value("tt.reshape", [value], type)

    def undone(self, builder: Builder, value: Value, module: Module) -> Value:
        split, swapped, natural = self._types(value.type, module)
        value = builder.value("tt.trans", [builder.value("tt.reshape", [value], split)], swapped, order=self._swap)
        return builder.value("tt.reshape", [value], natural)

    def natural_type(self, type: str, module: Module) -> str:
        return self._types(type, module)[2]

    @property
    def _swap(self) -> str:
        return "array<i32: 0, 1, 3, 2>" if self.axis else "array<i32: 0, 2, 1, 3>"

    def _types(self, type: str, module: Module) -> tuple[str, str, str]:
        shape, at = shape_of(type), self.axis
        parts = shape[at] // (self.run * self.span), self.run, self.span
        split = tensor_type(reshaped(module.expand(type), (*shape[:at], *parts, *shape[at + 1 :])))
        assert split and split.encoding

        def swap(x: list[int]) -> list[int]:
            return [*x[: at + 1], x[at + 2], x[at + 1], *x[at + 3 :]]

        def join(x: list[int]) -> list[int]:
            return [*x[:at], (x[at] * self.span + x[at + 2]) * self.run + x[at + 1], *x[at + 3 :]]

        swapped = replace(split, shape=tuple(swap(list(split.shape))), encoding=with_bases(split.encoding, swap))
        return str(split), str(swapped), str(replace(split, shape=shape, encoding=with_bases(split.encoding, join)))


class _Use(NamedTuple):
    op: Op
    place: int

    @property
    def value(self) -> Value:
        return self.op.operands[self.place]


class _Link(NamedTuple):
    """If all of these operands have their columns in one order, so have the results."""

    uses: tuple[_Use, ...]
    results: tuple[Value, ...]


def read_neighbours(module: Module, options: CompileOptions) -> None:
    reads: dict[_Order, list[Op]] = {}
    for op in module.op.nested():
        if op.name == "ttg.local_load" and _loop_of(op) and (order := _order_for(op, module)):
            reads.setdefault(order, []).append(op)
    done: set[Value] = set()
    for order, own in reads.items():
        loops = {loop for op in own if (loop := _loop_of(op))}
        links = [*(_Link((), (op.result,)) for op in own), *(x for loop in loops for x in _links(loop, order.axis))]
        for read in own:
            if read.result not in done:
                region = _Region.around(read, links, order.axis, module)
                is_cheap = not any(loops.intersection(use.op.ancestors()) for use in (*region.entries, *region.exits))
                if is_cheap and done.isdisjoint(region.values) and region.is_in_matrix_layouts(module):
                    done |= region.values
                    _reorder(region, order, module, options)


def _loop_of(op: Op) -> Op | None:
    return next(filter(For.of, op.ancestors()), None)


def _order_for(read: Op, module: Module) -> _Order | None:
    """The order that suits a read of an operand, if its dot sums across the buffer's rows."""
    layout, buffer = encoding_of(read.result, module), buffer_type(read.operands[0].type)
    if not isinstance(layout, OperandEncoding) or not buffer or len(buffer.tile.shape) != 2:
        return None
    axis, run = layout.side, neighbours(read.result, layout)
    is_across = innermost_axis(module.expand(buffer.tile.encoding or "")) == axis
    return _Order(axis, run, layout.span) if is_across and run > 1 else None


def _links(loop: Op, axis: int) -> Iterator[_Link]:
    for op in *(outer for outer in loop.ancestors() if outer.name == "scf.if"), loop, *loop.nested():
        ends = [block.ops[-1] for region in op.regions for block in region]
        if op is loop:
            for n, pair in enumerate(zip(For(loop).carried, loop.results, strict=True)):
                yield _Link((_Use(loop, 3 + n), _Use(ends[0], n)), pair)
        elif op.name == "scf.if":
            yield from (_Link(tuple(_Use(end, x.index) for end in ends), (x,)) for x in op.results)
        elif op.name == "tt.dot":
            yield _Link((_Use(op, axis), _Use(op, 2)), (op.result,))
        elif op.operands and (is_elementwise(op) or _slices_along(op, 1 - axis)):
            yield _Link(tuple(_Use(op, n) for n, x in enumerate(op.operands) if shape_of(x.type)), tuple(op.results))


def _slices_along(op: Op, axis: int) -> bool:
    if op.name != "amdg.extract_slice":
        return False
    return shape_of(op.operands[0].type)[1 - axis] == shape_of(op.result.type)[1 - axis]


def _uniform(ops: Iterator[Op], axis: int) -> set[Value]:
    """The tiles that are the same all along `axis`, and so in any order."""
    found: set[Value] = set()
    for op in ops:
        if constant := Constant.of(op):
            is_uniform = not constant.literal.startswith(("[", '"'))
        elif op.name == "tt.broadcast":
            is_uniform = shape_of(op.operands[0].type)[axis : axis + 1] == (1,)
        else:
            is_uniform = is_elementwise(op) and all(x in found for x in op.operands if shape_of(x.type))
        if is_uniform or op.name == "tt.splat":
            found.update(op.results)
    return found


@dataclass(frozen=True)
class _Region:
    """All that must be in one order."""

    values: set[Value]
    reads: list[Op]
    entries: list[_Use]
    """Where it takes a value from outside."""
    exits: list[_Use]
    """Where one of its values is used outside."""

    @classmethod
    def around(cls, read: Op, links: Collection[_Link], axis: int, module: Module) -> _Region:
        uniform = _uniform(module.op.nested(), axis)
        touching: dict[Value, list[_Link]] = {}
        for link in (link for link in links if uniform.isdisjoint(link.results)):
            for value in {*link.results, *(use.value for use in link.uses)} - uniform:
                touching.setdefault(value, []).append(link)
        inside: dict[_Link, None] = {}
        pending = [read.result]
        while pending:
            fresh = [link for link in touching.pop(pending.pop(), ()) if link not in inside]
            inside |= dict.fromkeys(fresh)
            pending += (x for link in fresh for x in (*link.results, *(use.value for use in link.uses)))
        values = {x for link in inside for x in link.results}
        uses = dict.fromkeys(use for link in inside for use in link.uses)
        every = (_Use(op, n) for op in module.op.nested() for n, x in enumerate(op.operands) if x in values)
        reads = [x.op for link in inside if not link.uses for x in link.results if x.op]
        entries = [use for use in uses if use.value not in values and use.value not in uniform]
        return cls(values, reads, entries, [use for use in every if use not in uses])

    def is_in_matrix_layouts(self, module: Module) -> bool:
        return all(isinstance(encoding_of(use.value, module), MatrixEncoding) for use in (*self.entries, *self.exits))


def _reorder(region: _Region, order: _Order, module: Module, options: CompileOptions) -> None:
    users = module.op.users()
    for read in region.reads:
        builder, type, layout = Builder(read.loc), read.result.type, encoding_of(read.result, module)
        natural = builder.value(read.name, read.operands, order.natural_type(type, module))
        operand = order.applied(builder, natural, type, module)
        is_converted = any(is_elementwise(op) and op.name != "tt.bitcast" for op in users[read.result])
        if isinstance(layout, OperandEncoding) and bit_width(type) == 8 and order.run >= 4 and not is_converted:
            operand = transposed_in_words(builder, operand, layout, options)
        builder.replace(read, operand)
    # What is computed anew may come from any of the results, so all of those get their own order back first.
    results = dict.fromkeys(use.value for use in region.exits)
    for as_before, natural in [_leave(value, region, order, module) for value in results]:
        stay_in_layout(as_before, natural, layout_of(natural.type), module)
    for use in region.entries:
        value, builder = use.value, Builder(use.op.loc)
        natural = recomputed(builder, value, layout_of(order.natural_type(value.type, module)), {})
        use.op.operands[use.place] = order.applied(builder, natural, value.type, module)
        # Right beside the loop, the halves of a ping-pong are a barrier apart, and can exchange nothing.
        following = value.block.ops[value.block.ops.index(value.op) + 1 if value.op else 0]
        following.replace_with([*builder.ops, following])


def _leave(value: Value, region: _Region, order: _Order, module: Module) -> tuple[Value, Value]:
    """Undo the order of a loop's result just before its first use. Returns it in its old layout, and as it lies."""
    uses = [use for use in region.exits if use.value is value]
    around = {outer for use in uses for outer in (use.op, *use.op.ancestors())}
    first = next((op for op in value.block.ops if op in around), value.block.ops[-1])
    builder = Builder(first.loc)
    natural = order.undone(builder, value, module)
    layout = with_runs_first(layout_of(natural.type))
    natural = builder.value("ttg.convert_layout", [natural], with_layout(value.type, layout))
    as_before = builder.value("ttg.convert_layout", [natural], value.type)
    first.replace_with([*builder.ops, first])
    for use in uses:
        use.op.operands[use.place] = as_before
    return as_before, natural
