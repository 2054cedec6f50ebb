"""Typed views of the layouts that the passes read and change. Their text must have its aliases written out."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from .core import Module, Value
from .syntax import dictionary, parse_dictionary
from .types import tensor_type


@dataclass(frozen=True)
class MatrixEncoding:
    """The layout of an MFMA's or a WMMA's result."""

    waves: tuple[int, ...]
    """Along each dimension."""
    instruction: tuple[int, ...]
    """M, N and K."""


@dataclass(frozen=True)
class OperandEncoding:
    """The layout of a matrix instruction's A or B."""

    side: int
    parent: MatrixEncoding
    k_width: int
    """The elements along the reduction that a lane holds in a run."""

    @property
    def span(self) -> int:
        """The rows of A, or the columns of B, that the waves cover with one instruction each."""
        return self.parent.instruction[self.side] * self.parent.waves[self.side]


@dataclass(frozen=True)
class BlockedEncoding:
    """The layout in which stock loads a tile."""

    run: tuple[int, ...]
    """Along each dimension, the neighbouring elements that one lane holds."""
    lanes: tuple[int, ...]


Encoding = MatrixEncoding | OperandEncoding | BlockedEncoding


def encoding_of(value: Value, module: Module) -> Encoding | None:
    """None for a scalar, and for any other layout."""
    tensor = tensor_type(value.type)
    return parse_encoding(module.expand(tensor.encoding)) if tensor and tensor.encoding else None


@lru_cache(maxsize=256)
def parse_encoding(text: str) -> Encoding | None:
    name, _, body = text.partition("<{")
    fields = parse_dictionary(body[:-2])
    match name:
        case "#ttg.blocked":
            return BlockedEncoding(_numbers(fields["sizePerThread"]), _numbers(fields["threadsPerWarp"]))
        case "#ttg.amd_mfma":
            return MatrixEncoding(_numbers(fields["warpsPerCTA"]), _numbers(fields["instrShape"]))
        case "#ttg.amd_wmma":  # a basis for each bit of the wave's number
            bases = json.loads(parse_dictionary(fields["ctaLayout"][1:-1]).get("warp", "[]"))
            waves = tuple(1 << sum(map(bool, steps)) for steps in zip(*bases, strict=True)) or (1, 1)
            return MatrixEncoding(waves, _numbers(fields.get("instrShape", "[16, 16, 16]")))
        case "#ttg.dot_op" if isinstance(parent := parse_encoding(fields["parent"]), MatrixEncoding):
            return OperandEncoding(int(fields["opIdx"]), parent, int(fields["kWidth"]))
    return None


def with_waves(text: str, waves: tuple[int, int]) -> str | None:
    """A matrix layout with its waves arranged anew. None if each wave has a block of several instructions."""
    name, _, body = text.partition("<{")
    fields = parse_dictionary(body[:-2])
    if "tilesPerWarp" in fields or "register" in fields.get("ctaLayout", ""):
        return None
    if "warpsPerCTA" in fields:
        fields["warpsPerCTA"] = str(list(waves))
    else:
        rows, columns = ([1 << bit for bit in range(count.bit_length() - 1)] for count in waves)
        fields["ctaLayout"] = dictionary({"warp": str([[0, n] for n in columns] + [[n, 0] for n in rows])})
    return f"{name}<{dictionary(fields)}>"


def with_whole_rows(linear: str, columns: int) -> str:
    """A 2-D layout that leaves each row with the lanes that have it in `linear`, and gives them all its columns."""
    fields = _fields(linear)
    bases = {name: [[basis[0], 0] for basis in json.loads(fields[name])] for name in ("register", "lane", "warp")}
    bases["register"] = [[0, 1 << bit] for bit in range(columns.bit_length() - 1)] + [*filter(any, bases["register"])]
    return f"#ttg.linear<{dictionary({name: str(each) for name, each in bases.items()} | {'block': '[]'})}>"


def with_bases(linear: str, moved: Callable[[list[int]], list[int]]) -> str:
    """A linear layout in which each bit of a register's, a lane's or a wave's number has its step `moved`."""
    fields = _fields(linear)
    return f"#ttg.linear<{dictionary({name: str(list(map(moved, json.loads(x)))) for name, x in fields.items()})}>"


def with_runs_first(linear: str) -> str:
    """The same 2-D layout, with a lane's registers in the order of their elements. Only so are its stores wide."""
    fields = _fields(linear)
    registers = json.loads(fields["register"])
    across = int(registers[0][1] == 0)
    fields["register"] = str(sorted(registers, key=lambda step: (step[across], step[1 - across])))
    return f"#ttg.linear<{dictionary(fields)}>"


def innermost_axis(shared: str) -> int | None:
    """The axis along which a 2-D buffer's neighbouring elements lie."""
    if found := re.search(r"order = \[(\d)", shared):
        return int(found[1])
    found = re.search(r"offset = \[\[(\d+), (\d+)\]", shared)
    return int(found[1] == "0") if found else None


def sliced(parent: str | None, axis: int) -> str:
    """The layout of a reduction along `axis`."""
    return f"#ttg.slice<{{dim = {axis}, parent = {parent}}}>"


def _fields(layout: str) -> dict[str, str]:
    return parse_dictionary(layout.partition("<{")[2][:-2])


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(json.loads(text))
