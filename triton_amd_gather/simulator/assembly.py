"""Reads LLVM's `amdgcn` text: instructions with their source lines, labels, and the kernel's descriptor."""

import codecs
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import yaml

from .errors import UnsupportedError

# Above v255 the operand holds the low 8 bits, and LLVM prints the real register in a comment after it.
_HIGH_REGISTER = re.compile(r"v(?:\d+|\[\d+:\d+\])(?:\.[lh])?\s*/\*(v[^*]+)\*/")
_TOKEN = re.compile(r"(?:[^\s,\[(]|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\))+|,")
_WITHOUT_MODIFIERS = re.compile(r"(\w+) ((?:(?!\w+:)[^\s,(]+(?:, (?=.)|$))+)")
_MODIFIER = re.compile(r"\w+:")
# The distance to a function or constant, or to the target of a long branch.
CODE_DISTANCE = re.compile(r"([\w.$]+)@rel(?:32|64)|\(?(\.LBB\w+)-")
_INTEGER_BYTES = {".byte": 1, ".short": 2, ".long": 4, ".quad": 8}
_LABEL = re.compile(r"([\w.$]+):")
_DIRECTIVE = re.compile(r"\.amdhsa_(\w+)\s+(\d+)")
_SECTION = re.compile(r"(?:\.section\s+(?=\S)|(?=\.(?:text|data|bss)$))(\S+)")
_SOURCE = re.compile(r"([^\s:\[]+):(\d+):\d+")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(eq=False, slots=True)
class Instruction:
    text: str
    line: int  # index into the assembly's lines
    sources: tuple[str, ...]  # "file:line", from the innermost inlined function out to the kernel

    @property
    def opcode(self) -> str:
        return self.text.split(None, 1)[0]

    @property
    def location(self) -> str | None:
        """The innermost source line outside Triton's own library."""
        library = f"{os.sep}triton{os.sep}"
        return next((source for source in self.sources if library not in source), next(iter(self.sources), None))

    def __str__(self) -> str:
        return f"`{self.text}` ({self.location or 'no source line'}, assembly line {self.line + 1})"


@dataclass(frozen=True)
class Listing:
    instructions: list[Instruction]
    labels: dict[str, int]
    descriptor: dict[str, int]  # the .amdhsa_ directives, without that prefix
    metadata: dict[str, Any]  # the kernel's entry in amdhsa.kernels
    constants: bytearray  # the data sections: libdevice's tables, and strings to print
    symbols: dict[str, int]  # offsets in `constants`


def split_operands(text: str) -> tuple[str, list[str], dict[str, str]]:
    """An instruction's opcode, its comma-separated operands, and the modifiers that follow them."""
    if plain := _WITHOUT_MODIFIERS.fullmatch(text):
        return plain[1], plain[2].split(", "), {}
    opcode, *tokens = _TOKEN.findall(text)
    operands: list[str] = []
    modifiers: dict[str, str] = {}
    expects_operand = True
    for token in tokens:
        if token == ",":
            expects_operand = True
        elif expects_operand and not _MODIFIER.match(token):
            operands.append(token)
            expects_operand = False
        else:
            name, _, value = token.partition(":")
            modifiers[name] = value
    return opcode, operands, modifiers


def branch_target(text: str) -> str:
    """The label in `s_branch label`, or in a long branch's `s_add_pc_i64 label-here`."""
    return re.findall(r"[\w.$]+", text.replace("lit64", ""))[1]


def _add_constant(constants: bytearray, line: str) -> None:
    directive, argument = (*line.split(None, 1), "")[:2]
    number = re.match(r"-?\d\w*", argument)
    if directive in (".ascii", ".asciz"):
        quoted = argument[1 : argument.rindex('"')]
        constants += codecs.decode(quoted, "unicode_escape").encode("latin-1") + bytes(directive == ".asciz")
    elif directive in _INTEGER_BYTES:
        if number is None:
            raise UnsupportedError(f"the constant `{line.strip()}` is not modelled")
        size = _INTEGER_BYTES[directive]
        constants += (int(number[0], 0) % 256**size).to_bytes(size, "little")
    elif number and directive in (".zero", ".p2align"):
        constants += bytes(int(number[0]) if directive == ".zero" else -len(constants) % 2 ** int(number[0]))


def parse(assembly: str, relocate: Callable[[str], str] = str) -> Listing:
    code, found, rest = assembly.partition(".amdgpu_metadata")
    if not found:
        raise UnsupportedError("the assembly has no .amdgpu_metadata section, so its arguments are unknown")
    metadata = yaml.load(rest.partition(".end_amdgpu_metadata")[0].rstrip(), _YAML_LOADER)["amdhsa.kernels"][0]
    paths = {
        os.path.basename(name): os.path.join(folder, name)
        for folder, name in re.findall(r'\.file\s+\d+\s+(?:"([^"]*)"\s+)?"([^"]*)"', code)
    }

    @functools.cache
    def sources_in(comment: str) -> tuple[str, ...]:
        frames = [(os.path.basename(name), row) for name, row in _SOURCE.findall(comment) if row != "0"]
        return tuple(relocate(f"{paths.get(name, name)}:{row}") for name, row in frames)

    listing = Listing([], {}, {}, metadata, bytearray(), {})
    sources: tuple[str, ...] = ()
    in_data = False
    for number, line in enumerate(code.split("\n")):
        text, _, comment = line.partition(";")
        text = text.strip()
        if not text:
            continue
        if text[-1] == ":" and (label := _LABEL.fullmatch(text)):
            if in_data:
                listing.symbols[label[1]] = len(listing.constants)
            else:
                listing.labels[label[1]] = len(listing.instructions)
        elif text[0] != ".":
            text = _HIGH_REGISTER.sub(r"\1", text) if "/*" in text else text
            listing.instructions.append(Instruction(text, number, sources))
        elif text.startswith(".loc"):
            sources = sources_in(comment) or sources
        elif directive := _DIRECTIVE.fullmatch(text):
            listing.descriptor[directive[1]] = int(directive[2])
        elif section := _SECTION.match(text):
            in_data = section[1].startswith((".rodata", ".data", ".bss"))
        elif in_data:
            _add_constant(listing.constants, line)
    return listing
