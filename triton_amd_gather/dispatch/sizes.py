"""A kernel's size classes: for each range of grid sizes, the options with which it is compiled."""

from __future__ import annotations

import bisect
import fnmatch
import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..compat.mode_names import CHOOSING, SKIP_VARIABLE
from ..compiler.recipe import CHIPS, Recipe
from . import tuning_file

Changes = Mapping[str, Any]
"""Launch options that replace the launch's own."""


@dataclass(frozen=True)
class Sizes:
    limits: Sequence[float]
    """The most workgroups of each class but the last, in ascending order."""
    changes: Sequence[Changes]
    is_tuned: bool = False

    def index(self, workgroups: float) -> int:
        return bisect.bisect_left(self.limits, workgroups)

    def merged(self, has_idle: bool, has_crowded: bool) -> Sizes:
        """The default rule's classes, without those that would have the binary for a full chip."""
        if self.is_tuned or not self.limits:
            return self
        limits = itertools.compress(self.limits, (has_idle, has_crowded))
        return Sizes(list(limits), list(itertools.compress(self.changes, (has_idle, True, has_crowded))))


def settings() -> list[str]:
    """What decides a kernel's classes besides its mode, for the keys of caches that hold its binaries."""
    return [os.environ.get(SKIP_VARIABLE, ""), tuning_file.digest()]


def sizes_of(source: Any, arch: str, mode: str, units: int | None) -> Sizes | None:
    """The classes for a launch that names no recipe. None if it keeps its options. `units` are the chip's, if known."""
    if mode == "off":
        return None
    skipped = os.environ.get(SKIP_VARIABLE, "").split(",")
    if any(fnmatch.fnmatchcase(source.name, pattern.strip()) for pattern in skipped):
        return Sizes((), [{"gather_mode": "off"}])
    if mode != "force" and (entry := tuning_file.lookup(source, arch)):
        return _tuned(entry, entry.mode if "off" in (entry.mode, mode) or mode == "explicit" else mode)
    if mode in CHOOSING and units:
        return Sizes(_limits(units), [{"gather_recipe": str(Recipe(chip=chip))} for chip in CHIPS])
    return None


def _limits(units: int) -> tuple[int, int]:
    return units, 3 * units


def chip_of(workgroups: int, units: int) -> str:
    """The size class of a launch, as a recipe names it."""
    return CHIPS[bisect.bisect_left(_limits(units), workgroups)]


def _tuned(entry: tuning_file.Entry, mode: str) -> Sizes:
    """A launch takes the winner whose grid is nearest to its own, by their ratio."""
    winners = sorted(entry.launches, key=lambda winner: winner.workgroups)
    limits = [math.sqrt(one.workgroups * other.workgroups) for one, other in itertools.pairwise(winners)]
    shared = {"gather_mode": mode, "gather_is_tuned": True, **entry.options}
    return Sizes(limits, [{**shared, **w.options, "gather_recipe": str(w.recipe)} for w in winners], is_tuned=True)
