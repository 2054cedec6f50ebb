"""Searches for the fastest way to run one launch. Every candidate is compiled, run and checked before it is timed."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..compat.triton.jit_launch import compute_units
from ..compat.triton.kernel_watch import Call, recompiled
from ..compiler.recipe import Recipe
from ..dispatch.sizes import chip_of
from ..report import summarize
from .agreement import agreement
from .space import STEPS, Candidate, Family
from .trials import Device, Time, Trial

SECONDS = 90
"""The time that a search gets by default."""
_NOISE = 0.01
"""A candidate must be this much faster than an earlier, and so simpler, one."""


class CannotTuneError(Exception):
    """There is nothing to hold the candidates against. The message says why."""


@dataclass(frozen=True)
class Found:
    candidate: Candidate
    time: Time


def fastest(found: Iterable[Found]) -> Found | None:
    best = None
    for each in found:
        if best is None or each.time.microseconds < (1 - _NOISE) * best.time.microseconds:
            best = each
    return best


class Search:
    """`found` starts with stock's kernel as launched, and grows while `run` runs."""

    def __init__(self, device: Device, call: Call, mode: str, say: Callable[[str], None]) -> None:
        self._device, self._call, self._say = device, call, say
        self.launched = Candidate.stock(call.kernel.metadata)
        chip = chip_of(call.workgroups, compute_units())
        self.default = replace(self.launched.with_family(mode=mode), recipe=Recipe(chip=chip))
        self.found: list[Found] = []
        self.wrong: list[str] = []
        """The candidates whose results differed, each of which is a fault in Triton, in us or in the kernel."""
        self.is_complete = False
        self._kernels: dict[Candidate, Any] = {}
        self._times: dict[object, Time | None] = {}
        self._first: dict[Family, Trial] = {}
        self._reference: Trial | None = None
        self._is_repeatable = True

    def best(self, is_stock: bool) -> Found | None:
        return fastest(each for each in self.found if each.candidate.is_stock == is_stock)

    def run(self, seconds: float, families: Collection[Family] | None) -> None:
        """With `families`, each of those is tried, and no other. Stock as launched and `auto` come before the limit."""
        end, longest = time.monotonic() + seconds, 0.0
        self._start()
        for family in families if families is not None else [self.default.family]:
            self._try(replace(self.launched if family.mode == "off" else self.default, family=family))
        for is_stock, step in STEPS:
            best = self.best(is_stock)
            for candidate in step(best.candidate, self._kernels[best.candidate]) if best else ():
                if (start := time.monotonic()) + longest > end:
                    return
                if families is None or candidate.family in families or candidate.family == self.launched.family:
                    self._try(candidate)
                    longest = max(longest, time.monotonic() - start)
        self.is_complete = True

    def _start(self) -> None:
        try:
            call = self._call._replace(kernel=recompiled(self._call, **self.launched.options))
            self._reference = reference = self._device.attempt(call, None)
        except Exception as error:
            raise CannotTuneError(f"stock's kernel failed with {summarize(error)}") from None
        if not reference.outputs:
            raise CannotTuneError("it stored nothing, so no candidate can be checked")
        # Atomic additions give other bits in each run on a GPU.
        self._is_repeatable = self._device.is_exact or _is_identical(reference, self._device.attempt(call, reference))
        self._first[self.launched.family] = reference
        self._try(self.launched)

    def _try(self, candidate: Candidate) -> None:
        if candidate in self._kernels:
            return
        name = "stock" if candidate.is_stock else candidate.family.mode
        name = f"{name} with {changes}" if (changes := candidate.differences(self.launched)) else name
        try:
            self._kernels[candidate] = kernel = recompiled(self._call, **candidate.options)
            binary = candidate.family, kernel.kernel, candidate.recipe.parts
            if binary not in self._times:
                self._times[binary] = measured = self._measure(candidate, kernel, name)
                self._say(f"{name}: {measured.microseconds:,.1f} us" if measured else f"{name}: its results differ")
        except Exception as error:
            self._kernels[candidate] = None
            self._say(f"{name}: {summarize(error)[:100]}")
            return
        if taken := self._times[binary]:
            self.found.append(Found(candidate, taken))

    def _measure(self, candidate: Candidate, kernel: Any, name: str) -> Time | None:
        """The candidate's time, if its results are close to stock's and have the bits of its family."""
        assert self._reference is not None
        is_launched = candidate == self.launched
        trial = (
            self._reference
            if is_launched
            else self._device.attempt(self._call._replace(kernel=kernel), self._reference)
        )
        if agreement(self._reference.outputs, trial.outputs)["differing"]:
            self.wrong.append(name)
            return None
        has_own_bits = candidate.family.mode == "fast" or not self._is_repeatable
        if not has_own_bits and not _is_identical(self._first.setdefault(candidate.family, trial), trial):
            return None
        return self._device.time(trial)


def _is_identical(one: Trial, other: Trial) -> bool:
    return bool(agreement(one.outputs, other.outputs)["result"] == "identical")
