"""Values, ops and blocks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

UNKNOWN_LOCATION = "loc(unknown)"


@dataclass(eq=False, repr=False)
class Value:
    """Result `index` of an op, or argument `index` of a block."""

    type: str
    owner: Op | Block
    index: int
    loc: str = UNKNOWN_LOCATION

    @property
    def op(self) -> Op | None:
        """The defining op, or None for a block argument."""
        return self.owner if isinstance(self.owner, Op) else None

    @property
    def block(self) -> Block:
        return self.owner if isinstance(self.owner, Block) else self.owner.block

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'} #{self.index}: {self.type}>"


@dataclass(eq=False, repr=False)
class Block:
    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    parent: Op | None = None

    def add_argument(self, type: str, loc: str = UNKNOWN_LOCATION) -> Value:
        self.args.append(Value(type, self, len(self.args), loc))
        return self.args[-1]

    def append(self, op: Op) -> Op:
        op.block = self
        self.ops.append(op)
        return op


@dataclass(eq=False, repr=False)
class Op:
    name: str
    operands: list[Value] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, str] = field(default_factory=dict)
    loc: str = UNKNOWN_LOCATION
    results: list[Value] = field(default_factory=list)
    regions: list[list[Block]] = field(default_factory=list)
    successors: list[Block] = field(default_factory=list)
    block: Block = field(init=False)

    def __repr__(self) -> str:
        return f"<{self.name} {self.loc}>"

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def body(self) -> Block:
        return self.regions[0][0]

    def add_result(self, type: str) -> Value:
        self.results.append(Value(type, self, len(self.results)))
        return self.results[-1]

    def add_region(self, *blocks: Block) -> None:
        for block in blocks:
            block.parent = self
        self.regions.append(list(blocks))

    def get(self, name: str) -> str | None:
        """The text of a property or attribute."""
        return self.properties.get(name, self.attributes.get(name))

    def integer(self, name: str) -> int:
        return int((self.get(name) or "").partition(":")[0])

    def integers(self, name: str) -> list[int]:
        """The elements of an `array<i32: ...>` property."""
        return [int(number) for number in re.findall(r"-?\d+", (self.get(name) or "").partition(":")[2])]

    def operand_groups(self) -> list[list[Value]]:
        """The operands of an op with optional ones, one list for each declared operand."""
        operands = iter(self.operands)
        return [[next(operands) for _ in range(size)] for size in self.integers("operandSegmentSizes")]

    def nested(self) -> Iterator[Op]:
        """The ops inside this one, in program order."""
        for region in self.regions:
            for block in region:
                for op in block.ops:
                    yield op
                    if op.regions:
                        yield from op.nested()

    def ancestors(self) -> Iterator[Op]:
        """The ops around this one, innermost first."""
        parent = self.block.parent
        while parent is not None:
            yield parent
            parent = parent.block.parent

    def defines(self, value: Value) -> bool:
        """Whether `value` is defined somewhere inside this op."""
        parent = value.block.parent
        return parent is not None and (parent is self or self in parent.ancestors())

    def clone(self, values: dict[Value, Value]) -> Op:
        """A detached copy that reads through `values`, to which the copy's own values are added."""
        operands = [values.get(operand, operand) for operand in self.operands]
        copy = Op(self.name, operands, dict(self.properties), dict(self.attributes), self.loc)
        for region in self.regions:
            blocks = {block: Block() for block in region}
            for block, new in blocks.items():
                values.update({arg: new.add_argument(arg.type, arg.loc) for arg in block.args})
                for op in block.ops:
                    new.append(op.clone(values)).successors = [blocks[successor] for successor in op.successors]
            copy.add_region(*blocks.values())
        values.update({result: copy.add_result(result.type) for result in self.results})
        return copy

    def replace_with(self, ops: list[Op]) -> None:
        """Put `ops` where this op is. They may include it."""
        block = self.block
        position = block.ops.index(self)
        block.ops[position : position + 1] = ops
        for op in ops:
            op.block = block

    def replace_uses(self, values: Mapping[Value, Value]) -> None:
        """Redirect the operands of every op inside this one."""
        for op in self.nested():
            op.operands = [values.get(operand, operand) for operand in op.operands]

    def users(self) -> Mapping[Value, list[Op]]:
        """A snapshot of which ops inside this one read each value."""
        users = defaultdict(list)
        for op in self.nested():
            for operand in dict.fromkeys(op.operands):
                users[operand].append(op)
        return users


_ALIAS = re.compile(r"[#!][\w$]+(?![\w$.<])")


@dataclass(eq=False)
class Module:
    op: Op
    aliases: dict[str, str]
    """Definitions such as `#blocked` and `#loc3`, each after those that it refers to."""

    def functions(self) -> list[Op]:
        return [op for op in self.op.body.ops if op.name == "tt.func" and op.regions[0]]

    def expand(self, text: str) -> str:
        """A type or attribute with its aliases written out."""
        return _ALIAS.sub(lambda name: self.expand(self.aliases[name[0]]) if name[0] in self.aliases else name[0], text)
