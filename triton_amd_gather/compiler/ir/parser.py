"""Reads what MLIR's generic printer writes: one op, block label or region boundary on each line."""

import re
from collections import ChainMap
from functools import lru_cache

from .core import UNKNOWN_LOCATION, Block, Module, Op, Value
from .syntax import STRING, closing, parse_dictionary, split_list

_ALIAS = re.compile(r"([#!][\w$.-]+) = (.*)")
_HEAD = re.compile(rf"(?:(%[^=]*) = )?({STRING})\(([^)]*)\)(?:\[([^\]]*)\])? ?")
_LABEL = re.compile(r"\^[\w$.-]+")
_LOCATION = re.compile(STRING + r"| loc\(")


class ParseError(ValueError):
    """The text is not generic-form MLIR."""


def parse(text: str) -> Module:
    return _Parser(text).module()


def _split_location(text: str) -> tuple[str, str]:
    for token in _LOCATION.finditer(text):
        if token[0] == " loc(":
            return text[: token.start()], text[token.start() + 1 :]
    return text, UNKNOWN_LOCATION


@lru_cache(maxsize=1024)
def _result_types(signature: str) -> tuple[str, ...]:
    types = signature[closing(signature, 2) + len(" -> ") :]
    return split_list(types[1:-1]) if types.startswith("(") else (types,)


class _Parser:
    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")
        self.number = 0
        self.values: ChainMap[str, Value] = ChainMap()
        self.labels: dict[str, Block] = {}
        # A block may use a value of a block that is printed later, so operands are looked up when a region ends.
        self.unresolved: list[tuple[Op, list[str], ChainMap[str, Value]]] = []

    def module(self) -> Module:
        top, aliases = Block(), {}
        try:
            while self.number < len(self.lines):
                line = self.next_line()
                if alias := _ALIAS.fullmatch(line):
                    aliases[alias[1]] = alias[2]
                elif line and not line.startswith("//"):
                    top.append(self.op(line))
            for op, names, scope in self.unresolved:
                op.operands = [scope[name] for name in names]
            (op,) = top.ops
        except (ValueError, LookupError) as error:
            raise ParseError(f"line {self.number}: {error!r} in {self.lines[self.number - 1].strip()!r}") from error
        return Module(op, aliases)

    def next_line(self) -> str:
        line = self.lines[self.number]
        self.number += 1
        return line.strip()

    def op(self, line: str) -> Op:
        head = _HEAD.match(line)
        if head is None:
            raise ValueError("expected an op in generic form")
        op, rest = Op(head[2][1:-1]), line[head.end() :]
        self.unresolved.append((op, head[3].split(", ") if head[3] else [], self.values))
        op.successors = [self.labels.setdefault(label, Block()) for label in split_list(head[4] or "")]
        if rest.startswith("<"):
            end = closing(rest, 0)
            op.properties, rest = parse_dictionary(rest[2 : end - 2]), rest[end + 1 :]
        if rest == "({":
            while (rest := self.region(op)) == "}, {":
                pass
            rest = rest.removeprefix("}) ")
        if rest.startswith("{"):
            end = closing(rest, 0)
            op.attributes, rest = parse_dictionary(rest[1 : end - 1]), rest[end + 1 :]
        signature, op.loc = _split_location(rest)
        names = [name for group in split_list(head[1] or "") for name in self.result_names(group)]
        for name, type in zip(names, _result_types(signature), strict=True):
            self.values[name] = op.add_result(type)
        return op

    @staticmethod
    def result_names(group: str) -> list[str]:
        name, _, count = group.partition(":")
        return [f"{name}#{i}" for i in range(int(count))] if count else [name]

    def region(self, op: Op) -> str:
        """Read one region of `op`, and return the line that ends it."""
        outer = self.values, self.labels
        self.values, self.labels = self.values.new_child(), {}
        blocks: list[Block] = []
        while not (line := self.next_line()).startswith("}"):
            if label := _LABEL.match(line):
                blocks.append(self.labels.setdefault(label[0], Block()))
                if line[label.end()] == "(":
                    self.arguments(blocks[-1], line[label.end() + 1 : closing(line, label.end()) - 1])
            elif line:
                blocks = blocks or [Block()]
                blocks[-1].append(self.op(line))
        op.add_region(*blocks)
        self.values, self.labels = outer
        return line

    def arguments(self, block: Block, text: str) -> None:
        for argument in split_list(text):
            name, _, rest = argument.partition(": ")
            self.values[name] = block.add_argument(*_split_location(rest))
