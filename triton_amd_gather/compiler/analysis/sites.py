"""Finds the loads and stores that go through an index."""

from collections.abc import Collection, Iterable
from functools import cached_property

from ..ir import Op, Value, element_type, shape_of
from ..ir.views import Access, Dot, For, Load
from .effects import may_write
from .nests import is_page_walk
from .scalars import sources

_SHAPING = ("arith.", "tt.addptr", "tt.broadcast", "tt.expand_dims", "tt.trans", "tt.reshape", "ttg.convert_layout")
_REGULAR = (*_SHAPING, "tt.make_range", "tt.splat", "tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int", "scf.")
LOOPS = ("scf.for", "scf.while")


def is_scatter(op: Op) -> bool:
    return Access.of(op) is not None and Load.of(op) is None


def innermost_loop(op: Op) -> Op | None:
    return next((outer for outer in op.ancestors() if outer.name in LOOPS), None)


def _is_tensor(value: Value) -> bool:
    return max(shape_of(value.type), default=1) > 1


class Sites:
    """Those of one function. Every mode looks at the `marked` ones, and with `seeks`, at pointer code too."""

    def __init__(self, function: Op, marked: Collection[Op], seeks: bool) -> None:
        self.function, self.ops, self.marked, self.seeks = function, list(function.nested()), marked, seeks
        self.accesses = [access for access in map(Access.of, self.ops) if access and _is_tensor(access.pointer)]
        self.flows_to: dict[Value, list[Value]] = {}
        self.listed: list[Value] = []
        """The tensors whose elements come from data, such as loaded indices."""
        self.numbers: dict[Op | None, list[Value]] = {}
        """The loaded scalars, by the loop that loads them."""
        for op in self.ops if seeks else ():
            arguments = [arg for region in op.regions for block in region for arg in block.args]
            counter = loop.counter if (loop := For.of(op)) else None  # it counts on, wherever it starts
            for value in (value for value in (*op.results, *arguments) if value is not counter):
                if _is_tensor(value) and not op.name.startswith(_REGULAR):
                    self.listed.append(value)
                elif Load.of(op):
                    self.numbers.setdefault(innermost_loop(op), []).append(value)
                for source in sources(value) or op.operands:
                    self.flows_to.setdefault(source, []).append(value)

    @cached_property
    def gathers_and_scatters(self) -> list[Op]:
        """The accesses with an index for each row, or with one for the tile that their loop changes."""
        by_rows = self.reached(self.listed, through_scalars=False)
        loops = list(filter(None, {innermost_loop(access.op) for access in self.accesses}))

        def through(by_tile: dict[Op, set[Value]]) -> set[Op]:
            return {
                x.op for x in self.accesses if (loop := innermost_loop(x.op)) and x.pointer in by_tile.get(loop, ())
            }

        found = {access.op for access in self.accesses if access.pointer in by_rows}
        found |= through({loop: self.reached(self.tile_numbers(loop)) for loop in loops})
        gathering = {innermost_loop(op) for op in found if not is_scatter(op)}
        attending = {loop for loop in loops if len(list(Dot.inside(loop))) > 1}
        if attending & gathering:  # An attention over cached keys goes on over the new ones, which lie side by side.
            picked = self.reached(value for values in self.numbers.values() for value in values)
            found |= through(dict.fromkeys(attending - gathering, picked))
        return [op for op in self.ops if op in found or op in self.marked or (self.seeks and op.name == "tt.gather")]

    def tile_numbers(self, loop: Op) -> list[Value]:
        """The loaded scalars that make a loop's tiles gathers: its own, and those of an outer loop that picks pages.

        Any will do in a loop that multiplies its tiles with no dot, as stock then fetches nothing ahead.
        """
        own, outer = self.numbers.get(loop, []), innermost_loop(loop)
        names = {op.name for op in loop.nested()}
        is_product = names >= {"tt.reduce", "arith.mulf"} and not names & set(Dot.NAMES)
        if is_product and outer is None and not any(map(may_write, loop.nested())):
            return [value for values in self.numbers.values() for value in values]
        return [*own, *self.numbers.get(outer, [])] if outer and is_page_walk(outer) else own

    def blocks(self) -> list[Op]:
        """The other accesses through an index: one number picks a block, and no loop around it changes that.

        Lists of indices are left out, and so are the dense operands that share a loop with a gather.
        """
        picked = self.reached([value for values in (self.listed, *self.numbers.values()) for value in values])
        sites = set(self.gathers_and_scatters)
        loops = {innermost_loop(op) for op in sites if not is_scatter(op)} - {None}
        return [
            access.op
            for access in self.accesses
            if access.pointer in picked and access.op not in sites
            if is_scatter(access.op)
            or (innermost_loop(access.op) not in loops and element_type(access.tile.type) not in ("i32", "i64"))
        ]

    def reached(self, starts: Iterable[Value], through_scalars: bool = True) -> set[Value]:
        found = set(starts)
        stack = list(found)
        while stack:
            fresh = {v for v in self.flows_to.get(stack.pop(), ()) if through_scalars or _is_tensor(v)} - found
            found |= fresh
            stack += fresh
        return found
