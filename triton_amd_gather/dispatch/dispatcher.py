"""The one table from a launch to its binary: by its size class, its guards and whether it is split.

The JIT knows a kernel's first binary. The others are compiled by `warmup` or by its first launch, so that a server
which has warmed up never waits for the compiler.
"""

from __future__ import annotations

import bisect
import contextlib
import copy
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..compat.mode_names import LAZY_VARIABLE
from ..compat.triton import jit_launch
from ..compat.triton.compiled import LAUNCHER_ARGUMENTS, compile_like
from ..compat.triton.kernel_watch import is_tuning
from ..compiler.recipe import Recipe
from ..report import warn_of_fallback
from . import guards, split
from .sizes import Sizes

_ONE_SIZE = Sizes((), [{}])
_OWN = LAUNCHER_ARGUMENTS - 6
"""Where the kernel's own arguments start among those that the dispatcher does not name."""


class Variant(NamedTuple):
    """One of a kernel's binaries."""

    size: int
    role: str = ""
    """One of `split.ROLES`, in a launch that is split."""
    is_short: bool = False
    is_guarded: bool = True


def attach(kernel: Any, sizes: Sizes | None, workgroups: float, units: int | None, is_warmup: bool) -> None:
    """Give `kernel`, which was compiled for a grid of `workgroups`, a dispatcher if it may need other binaries."""
    metadata = kernel.metadata
    has_idle = bool(getattr(metadata, "gather_is_sized", False) or split.of(kernel))
    sizes = (sizes or _ONE_SIZE).merged(has_idle, getattr(metadata, "gather_has_spare_waves", False))
    if sizes.limits or _guards(kernel) or split.of(kernel):
        kernel.launch = kernel.dispatch = Dispatcher(kernel, sizes, sizes.index(workgroups), units)
        kernel.__class__ = _dispatching(kernel.__class__)
        if is_warmup:
            kernel.dispatch.fill(is_warmup)


@functools.cache
def _dispatching(stock: Any) -> type:
    def run(kernel: Any) -> Any:
        if kernel._run is None:
            kernel._init_handles()
        return kernel.launch

    return type(stock.__name__, (stock,), {"run": property(run), "own_run": stock.run})


class Dispatcher:
    """Takes the place of a compiled kernel's launcher."""

    def __init__(self, kernel: Any, sizes: Sizes, own: int, units: int | None) -> None:
        self.first, self.sizes, self._units = kernel, sizes, units
        self.binaries: dict[Variant, Any] = {Variant(own): kernel}
        """None stands for one that failed to compile, and that no launch needs to be right."""
        self.ran: Sequence[Any] = [kernel]
        """The binaries of the latest launch."""
        self.parts = 1
        """The number of workgroups that shared each loop in the latest launch."""
        self.is_short = False
        self._is_ready = os.environ.get(LAZY_VARIABLE) == "1"
        self._usual: list[Any] = [None] * len(sizes.changes)
        """For each size class that is never split: its own binary's guards, launcher, handles and `ran`."""

    @functools.cached_property
    def units(self) -> int:
        """The chip's compute units. A kernel may be compiled where there is no GPU to ask."""
        return self._units or jit_launch.compute_units()

    def __call__(self, x: int, y: int, z: int, stream: Any, function: Any, packed: Any, *rest: Any) -> None:
        size = bisect.bisect_left(self.sizes.limits, x * y * z)
        if usual := self._usual[size]:
            checks, launcher, function, packed, ran = usual
            given = rest[_OWN:] if checks else ()
            if not checks or (guards.hold(checks, given) and not guards.is_short(checks, given)):
                self.ran, self.parts, self.is_short = ran, 1, False
                launcher(x, y, z, stream, function, packed, *rest)
                return
        if not self._is_ready and not is_tuning():  # Of an autotuner's configs, only the winner needs them all.
            self.fill(is_warmup=False)
        given, variant = rest[_OWN:], Variant(size)
        kernel = self.binary(variant) or self.first
        checks = _guards(kernel)
        is_short = guards.is_short(checks, given) and self.binary(Variant(size, is_short=True)) is not None
        parts = 1 if is_short else split.parts_of(kernel, x * y * z, self.units, stream, given)
        if parts > 1:
            # A merge by rows has no twin without guards, as it relies on knowing which arguments it is given.
            by_rows = split.suits_rows(kernel, x * y * z, self.units, given)
            by_rows = by_rows and (merge := self.binary(Variant(size, split.MERGE_BY_ROWS))) is not None
            role, mergers, merge_time = split.merge_of(kernel, by_rows and guards.hold(_guards(merge), given))
            variants = Variant(size, split.PART), Variant(size, role)
            if all(map(self.binary, variants)):
                both = [self.checked(variant, given) for variant in variants]
                self.ran, self.parts, self.is_short = both, parts, False
                rest += split.scratch(kernel, x * y * z * parts), parts, merge_time
                for each, factor in zip(both, (parts, mergers), strict=True):
                    _launcher(each)(x, y, z * factor, stream, each.function, each.packed_metadata, *rest)
                return
        kernel = self.checked(Variant(size, is_short=is_short), given)
        self.ran, self.parts, self.is_short, launcher = [kernel], 1, is_short, _launcher(kernel)
        if self._is_ready and not split.of(kernel) and kernel is self.binaries[variant]:
            self._usual[size] = checks, launcher, kernel.function, kernel.packed_metadata, [kernel]
        launcher(x, y, z, stream, kernel.function, kernel.packed_metadata, *rest)

    def checked(self, variant: Variant, given: Sequence[Any]) -> Any:
        """The binary of `variant` if its guards hold for these arguments, and otherwise the one that has none."""
        kernel = self.binary(variant)
        if kernel is None:
            return self.checked(next(iter(self.binaries)), given)
        return kernel if guards.hold(_guards(kernel), given) else self.binary(variant._replace(is_guarded=False))

    def binary(self, variant: Variant, is_warmup: bool = False) -> Any:
        # Stock's loop is the same for any size, and few launches fail a guard.
        if (variant.is_short or not (variant.is_guarded or variant.role)) and not self.sizes.is_tuned:
            variant = variant._replace(size=self.sizes.index(self.units + 1) if self.sizes.limits else 0)
        if variant not in self.binaries:
            try:
                self.binaries[variant] = self._compile(variant, is_warmup)
            except Exception as error:
                if not variant.is_guarded:
                    raise
                warn_of_fallback("kept to a kernel's first binary", error)
                self.binaries[variant] = None
        return self.binaries[variant]

    def fill(self, is_warmup: bool) -> None:
        """Compile every binary that a launch may need."""
        self._is_ready = True
        for size in range(len(self.sizes.changes)):
            for variant in self._variants(size, is_warmup):
                can_fail = (kernel := self.binary(variant, is_warmup)) and guards.can_fail(_guards(kernel))
                if can_fail and variant.role != split.MERGE_BY_ROWS:
                    with contextlib.suppress(Exception):  # A launch that needs it will raise.
                        self.binary(variant._replace(is_guarded=False), is_warmup)

    def _variants(self, size: int, is_warmup: bool) -> Iterator[Variant]:
        yield Variant(size)
        if kernel := self.binary(Variant(size), is_warmup):
            if _guards(kernel).get("at_least"):
                yield Variant(size, is_short=True)
            if size == 0 or self.sizes.is_tuned:  # The default rule splits no launch that fills the chip.
                yield from (Variant(size, role) for role in split.roles_of(kernel))

    def _compile(self, variant: Variant, is_warmup: bool) -> Any:
        first, changes = self.first, dict(self.sizes.changes[variant.size])
        recipe = Recipe.parse(changes.get("gather_recipe", first.metadata.gather_recipe))
        changes["gather_recipe"] = str(replace(recipe, lower=False) if variant.is_short else recipe)
        source = copy.copy(first.src)
        source.attrs = dict(source.attrs)
        if not variant.is_guarded:
            others = (kernel.metadata for kernel in self.binaries.values() if kernel)
            source = guards.unguarded(source, any(getattr(each, "gather_has_own_bits", False) for each in others))
        with jit_launch.announced(first, source, changes, is_warmup):
            kernel = compile_like(first, source, **changes, gather_role=variant.role)
        if variant.role:
            kernel.src = split.with_added_arguments(source)
        kernel.is_variant = True
        return kernel


def _guards(kernel: Any) -> guards.Guards:
    return getattr(kernel.metadata, "gather_guards", None) or {}


def _launcher(kernel: Any) -> Any:
    """The kernel's own launcher. Asking for it loads the kernel, and raises if that does not fit."""
    return kernel.own_run if hasattr(kernel, "dispatch") else kernel.run
