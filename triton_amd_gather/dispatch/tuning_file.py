"""The tuning file: the winners that `tune` found, as JSON that a person can read, edit and commit.

It holds only names and numbers from fixed lists, so no entry can run code. docs/tuning.md describes the format.
"""

from __future__ import annotations

import functools
import hashlib
import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import triton

from .. import __version__
from ..compat.archs import family
from ..compat.mode_names import TUNING_VARIABLE
from ..compat.triton.compiled import declared_constants
from ..compat.triton.sources import functions_of
from ..compiler.recipe import Recipe
from ..compiler.targets import TARGETS

VERSION = 1
SHARED_OPTIONS = {"num_warps": (1, 2, 4, 8, 16, 32), "matrix_instr_nonkdim": (0, 4, 16, 32)}
"""These can change the order of a sum, so all of a kernel's launches have the same."""
OWN_OPTIONS = {"num_stages": tuple(range(17)), "waves_per_eu": tuple(range(17))}
_CHOICES = {"mode": ("off", "auto", "fast"), "time_is": ("measured", "modelled"), "arch": tuple(TARGETS)}
_LOGGER = logging.getLogger("triton_amd_gather")
_MOST_BYTES = 16 << 20


class TuningFileError(ValueError):
    """The message names the file and what is wrong with it."""


@dataclass(frozen=True)
class Winner:
    """The best that was found for launches of about one size."""

    workgroups: int
    recipe: Recipe
    options: Mapping[str, int]
    microseconds: float
    stock_microseconds: float
    """The time of stock's kernel, with the options that the launch named."""


@dataclass(frozen=True)
class Identity:
    """Which kernel an entry is for."""

    name: str
    arch: str
    constants: Mapping[str, str]
    tensors: str
    """The element types of its tensors."""

    @classmethod
    def of(cls, source: Any, arch: str) -> Identity:
        constants = {name: _text(value) for name, value in declared_constants(source).items()}
        tensors = " ".join(kind[1:] for kind in source.signature.values() if isinstance(kind, str) and kind[0] == "*")
        return cls(source.name, family(arch), constants, tensors)


@dataclass(frozen=True)
class Entry:
    identity: Identity
    made_for: Mapping[str, str]
    """The hash of the kernel's source, and the versions of Triton and of this package."""
    time_is: str
    mode: str
    options: Mapping[str, int]
    launches: Sequence[Winner]


def _text(value: object) -> str:
    """A constexpr, the same in every process."""
    return str(getattr(value, "__name__", value))


def made_for(source: Any) -> dict[str, str]:
    """The hash is of the text alone, so that it outlives a move of the kernel, and Inductor's copying of it."""
    digest = hashlib.sha256("".join(function.src for function in functions_of(source)).encode()).hexdigest()[:16]
    return {"source": digest, "triton": triton.__version__, "triton-amd-gather": __version__}


def names(kernel: Any) -> bool:
    """Whether the file that the variable names has an entry for a JIT function of this name."""
    return any(entry.identity.name == kernel.__name__ for entry in _applied())


def lookup(source: Any, arch: str) -> Entry | None:
    """The entry for `source` in the file that the variable names."""
    if not names(source.fn):
        return None
    identity, now = Identity.of(source, arch), made_for(source)
    entries = [entry for entry in _applied() if entry.identity == identity]
    if found := next((entry for entry in entries if entry.made_for == now), None):
        _LOGGER.info("%s on %s: tuned by %s", identity.name, arch, os.environ[TUNING_VARIABLE])
        return found
    if not entries:
        _LOGGER.info("%s on %s: the tuning file has no entry for %s", identity.name, arch, identity.constants)
        return None
    differing = " and ".join(name for name in now if entries[-1].made_for.get(name) != now[name])
    _say_once(f"{os.environ[TUNING_VARIABLE]}: ignoring {identity.name}, whose {differing} changed since it was tuned")
    return None


def digest() -> str:
    """A key for caches of code that the applied file may have changed."""
    return hashlib.sha256(repr(_applied()).encode()).hexdigest() if _applied() else ""


@functools.cache
def _say_once(line: str) -> None:
    print(f"triton_amd_gather: {line}", file=sys.stderr)


def _applied() -> Sequence[Entry]:
    path = os.environ.get(TUNING_VARIABLE)
    return _read_once(path) if path else ()


@functools.cache
def _read_once(path: str) -> Sequence[Entry]:
    """A process keeps to what it first read, so that all of a kernel's binaries come from one entry."""
    return read(Path(path))


def read(path: Path) -> list[Entry]:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        content = _fields(json.loads(path.read_bytes()), "the file", version=int, kernels=list)
        if content["version"] != VERSION:
            raise ValueError(f"it has version {content['version']}, and this release reads version {VERSION}")
        return [_entry(item, f"kernel {number}") for number, item in enumerate(content["kernels"], 1)]
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise TuningFileError(f"the tuning file {path} cannot be used: {cause}") from None


def _entry(item: object, where: str) -> Entry:
    kinds = dict(name=str, arch=str, constants=dict, tensors=str, made_for=dict, time_is=str, mode=str)
    found = _fields(item, where, **kinds, options=dict, launches=list)
    where = f"{where} ({found['name']})"
    _choose_from(_CHOICES, {name: found[name] for name in _CHOICES}, where)
    _choose_from(SHARED_OPTIONS, found["options"], where)
    _fields(found["options"], f"the options of {where}", **dict.fromkeys(SHARED_OPTIONS, int))
    if not found["launches"]:
        raise ValueError(f"{where} has no launches")
    found["constants"] = {name: str(value) for name, value in found["constants"].items()}
    identity = Identity(*(found[field.name] for field in fields(Identity)))
    winners = [_winner(each, f"launch {number} of {where}") for number, each in enumerate(found["launches"], 1)]
    return Entry(identity, found["made_for"], found["time_is"], found["mode"], found["options"], winners)


def _winner(item: object, where: str) -> Winner:
    times = dict.fromkeys(("microseconds", "stock_microseconds"), (int, float))
    found = _fields(item, where, workgroups=int, recipe=dict, options=dict, **times)
    _choose_from(OWN_OPTIONS, found["options"], where)
    if not 0 < found["workgroups"] < 1 << 63:
        raise ValueError(f"the workgroups of {where} must be a positive number")
    try:
        found["recipe"] = Recipe.from_dict(found["recipe"])
    except ValueError as error:
        raise ValueError(f"in the recipe of {where}, {error}") from None
    return Winner(**found)


def _fields(item: object, where: str, **kinds: Any) -> dict[str, Any]:
    """The named fields of a JSON object. Others are passed over, as a later release may add some."""
    if not isinstance(item, dict):
        raise ValueError(f"{where} must be a JSON object")
    for name, kind in kinds.items():
        if not isinstance(item.get(name), kind) or isinstance(item[name], bool):
            raise ValueError(f"{where} has {'a wrong type of' if name in item else 'no'} {name!r}")
    return {name: item[name] for name in kinds}


def _choose_from(allowed: Mapping[str, Sequence[Any]], given: Mapping[str, Any], where: str) -> None:
    for name, value in given.items():
        if name not in allowed:
            raise ValueError(f"{where} may name the options {' and '.join(allowed)}, not {name!r}")
        if not (value in allowed[name] and type(value) is type(allowed[name][0])):
            raise ValueError(f"the {name} of {where} must be one of {list(allowed[name])}, not {value!r}")


def to_text(entries: Sequence[Entry]) -> str:
    def winner(each: Winner) -> dict[str, Any]:
        return asdict(each) | {"recipe": each.recipe.to_dict()}

    def entry(each: Entry) -> dict[str, Any]:
        rest = {name: value for name, value in asdict(each).items() if name != "identity"}
        return asdict(each.identity) | rest | {"launches": list(map(winner, each.launches))}

    return json.dumps({"version": VERSION, "kernels": list(map(entry, entries))}, indent=2, ensure_ascii=False) + "\n"
