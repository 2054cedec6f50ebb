"""Reads the assembly that LLVM has written, so that `errata.py` can check it and change single instructions."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

T = TypeVar("T")

_SYMBOL = r'([\w.$]+|"[^"]+")'
_LABEL = re.compile(rf"{_SYMBOL}:")
_BLOCK = re.compile(r"\.LBB\w+")
_FUNCTION = re.compile(rf"\.type\s+{_SYMBOL},\s*@function")
_LIST = re.compile(r" (\w+):\[([\d,]+)\]")
_REGISTERS = re.compile(r"(?<!\w)([vs])\[?(\d+)(?::(\d+))?")
_HIGH_REGISTER = re.compile(r"v[\d\[\]:.lh]+\s*/\*(v[^*]+)\*/")  # Past v255, LLVM names the register in a comment.
_NO_NEXT = ("s_branch", "s_endpgm", "s_add_pc", "s_set_pc", "s_setpc")


@dataclass(frozen=True, eq=False)
class Instruction:
    line: int
    opcode: str
    rest: str
    """The operands and modifiers."""

    @cached_property
    def operands(self) -> list[str]:
        """The last keeps any modifiers that are not lists."""
        return _LIST.sub("", _HIGH_REGISTER.sub(r"\1", self.rest)).split(", ")

    @cached_property
    def results(self) -> set[str]:
        """The registers of the first operand, and of the second half's if two instructions are issued as one."""
        if self.opcode.startswith("v_cmpx"):  # It writes only EXEC, and does not name that.
            return set()
        halves = _HIGH_REGISTER.sub(r"\1", self.rest).split("::")
        return {register for half in halves for register in registers(half.partition(",")[0])}

    def bits(self, modifier: str, default: int = 0) -> list[int]:
        """A modifier such as `op_sel:[0,1]`, which has a bit for each source."""
        listed = dict(_LIST.findall(self.rest)).get(modifier)
        return [int(bit) for bit in listed.split(",")] if listed else [default] * (len(self.operands) - 1)


def registers(operand: str) -> list[str]:
    """The names of the registers in an operand: `v[2:3]` has v2 and v3, and a constant has none."""
    found = _REGISTERS.findall(operand)
    return [f"{file}{n}" for file, first, last in found for n in range(int(first), int(last or first) + 1)]


class Assembly:
    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self.instructions: list[Instruction] = []
        self._labels: dict[str, int] = {}
        for number, line in enumerate(self._lines[: len(text.partition(".amdgpu_metadata")[0].split("\n"))]):
            opcode, _, rest = line.partition(";")[0].strip().partition(" ")
            if label := _LABEL.match(line):
                self._labels[label[1]] = len(self.instructions)
            elif opcode[:1].isalpha():
                self.instructions.append(Instruction(number, opcode, rest.strip()))
        self.kernel = self._labels[text.partition(".amdhsa_kernel")[2].split(None, 1)[0]]
        """The position of the kernel's first instruction."""
        starts = (self._labels[name] for name in _FUNCTION.findall(text))
        self.functions = sorted({self.kernel, *starts})
        """The same for every function, the kernel included."""

    def flow(
        self, start: int, facts: frozenset[T], step: Callable[[Instruction, frozenset[T]], frozenset[T]]
    ) -> dict[Instruction, frozenset[T]]:
        """The facts that some path from `start` brings to each instruction. `step` gives those after one."""
        before: dict[int, frozenset[T]] = {}
        pending = [(start, facts)]
        while pending:
            at, facts = pending.pop()
            while at < len(self.instructions) and not (at in before and facts <= before[at]):
                instruction = self.instructions[at]
                before[at] = facts | before.get(at, facts)
                facts = step(instruction, before[at])
                if ".LBB" in instruction.rest:
                    pending += [(self._labels[label], facts) for label in _BLOCK.findall(instruction.rest)]
                if instruction.opcode.startswith(_NO_NEXT):
                    break
                at += 1
        return {self.instructions[at]: facts for at, facts in before.items()}

    def opcodes_by_source_line(self) -> dict[int, Counter[str]]:
        found: dict[int, Counter[str]] = {}
        opcodes, source_line = {instruction.line: instruction.opcode for instruction in self.instructions}, 0
        for number, line in enumerate(self._lines):
            if line.startswith("\t.loc\t"):
                source_line = int(line.split()[2])
            elif number in opcodes:
                found.setdefault(source_line, Counter())[opcodes[number]] += 1
        return found

    def edited(self, replacements: Mapping[Instruction, Sequence[str]]) -> str:
        lines = list(self._lines)
        for instruction, texts in replacements.items():
            lines[instruction.line] = "\n".join(f"\t{text}" for text in texts)
        return "\n".join(lines)
