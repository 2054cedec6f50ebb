"""Builds candidates for a kernel, ours and stock's, and keeps ours unless it fails, does not fit or compares badly."""

import itertools
from dataclasses import replace

from ..report import Site, warn_of_fallback
from . import fewer_waves
from .analysis.access import Refusal
from .kernel import Kernel
from .launch_facts import SAME_SUMS
from .passes import Leg, run
from .planning.default import FEW_RELOADS, check_compiled
from .planning.plan import Fitted, Ring
from .prepare.arguments import arguments_narrow_loads
from .prepare.marks import declined, withdrawn
from .recipe import Recipe

_ATTEMPTS = 3


def stock(source: Kernel, sites: list[Site]) -> Kernel:
    """Stock's candidate. It uses `source` up."""
    source.sites = sites
    run(source, Leg.STOCK)
    return source


def fit(source: Kernel) -> Kernel:
    """The best candidate for `source`, which is TTIR."""
    candidates = _Candidates(source)
    kernel = candidates.with_fewer_waves() or _better(candidates)
    is_sized = any(loop.is_sized for loop in candidates.loops) or candidates.was_compared or kernel.is_fitted_by_size
    is_sized |= bool(candidates.loops) and source.may_take_more_registers
    kernel.metadata["gather_is_sized"] = is_sized or "gather_launched_warps" in kernel.metadata
    kernel.metadata["gather_has_spare_waves"] = bool(candidates.enough_waves and kernel.planned)
    return kernel


def _better(candidates: "_Candidates") -> Kernel:
    options, ours = candidates.options, candidates.best()
    if ours and (options.mode == "force" or options.recipe.insists or not _check(ours, None)):
        return ours
    if not ours and not candidates.sites:
        return stock(candidates.source, [])
    # A kernel that runs beats one that does not.
    try:
        theirs = candidates.fallback()
    except Exception:
        if (rescue := ours or candidates.at_any_cost()) is None:
            raise
        return rescue
    if theirs.footprint.lds_bytes > options.target.lds_bytes:
        return ours or candidates.at_any_cost() or theirs
    if ours and (refusal := _check(ours, theirs)):
        candidates.was_compared = True
        theirs.sites = withdrawn(ours.sites, refusal.reason)
        return theirs
    return ours or theirs


def _check(ours: Kernel, theirs: Kernel | None) -> Refusal | None:
    is_shallow = bool(ours.loops) and all(loop.is_shallow for loop in ours.loops)
    return check_compiled(ours.footprint, theirs.footprint if theirs else None, is_shallow, ours.options)


class _Candidates:
    """Our candidates for a kernel. After a fault there are none."""

    def __init__(self, source: Kernel) -> None:
        self.source, self.options = source, source.options
        self.prepared: Kernel | None = None
        self.has_sites = False
        self.enough_waves: int | None = None
        """By the default rule on a crowded chip, whatever this binary's recipe. Only if the launch names more."""
        self.sites = declined(source.marks, "")
        """The verdicts of the latest plan."""
        self.loops: list[Fitted] = []
        """What the plans found for each loop that has a legal ring."""
        self.was_compared = False
        """Whether ours lost to stock's by what it takes, which depends on the size class too."""

    def best(self) -> Kernel | None:
        try:
            return self.unspilled(prepared) if (prepared := self.prepare()) else None
        except Exception as error:
            reason = warn_of_fallback("fell back to stock Triton", error)
            self.sites, self.prepared = [replace(site, lowering="stock", reason=reason) for site in self.sites], None
            return None

    def prepare(self) -> Kernel | None:
        """None if there is no site."""
        if self.prepared is None:
            self.prepared = self.source.fork()
            self.has_sites = run(self.prepared, Leg.PREPARE)
            self.source.block_sites = self.prepared.block_sites
            self.enough_waves = fewer_waves.wanted(self.source, Recipe(chip="crowded")) if self.has_sites else None
        return self.prepared if self.has_sites else None

    def with_fewer_waves(self) -> Kernel | None:
        recipe = self.options.recipe
        if not (recipe.chip or recipe.waves) or recipe.lower is False:
            return None
        try:
            prepared = self.prepare()
            waves = fewer_waves.wanted(self.source, recipe) if prepared else None
            fewer = fewer_waves.prepare(self.source, prepared, waves) if prepared and waves else None
            kernel = _Candidates(fewer).fitted(fewer) if fewer else None
        except Exception as error:
            warn_of_fallback("kept all of a kernel's waves", error)
            self.prepared = None
            return None
        if not kernel or not fewer_waves.is_kept(self.source, kernel):
            return None
        how = f"; by {waves} of the launch's {self.options.waves} waves"
        kernel.sites = [s if s.lowering == "stock" else replace(s, reason=s.reason + how) for s in kernel.sites]
        return kernel

    def fallback(self) -> Kernel:
        """Stock's candidate. If another binary of this kernel may be ours, this one must add up as that one does."""
        try:
            kernel = self.prepared
            if kernel and not kernel.cannot_follow and self.changes_bits(kernel):
                kernel = self.source.fork(only_defers=True, sites=self.sites)
                is_whole = run(kernel, Leg.PREPARE | Leg.LOWER | Leg.MEASURE)
                if is_whole and kernel.footprint.lds_bytes <= self.options.target.lds_bytes:
                    return kernel
            if kernel and kernel.as_stocks and kernel.with_descriptors and not kernel.is_unrolled:  # For its bits.
                self.source.program, self.source.with_descriptors = kernel.as_stocks.copy(), None
        except Exception as error:
            warn_of_fallback("fell back to stock Triton", error)
        kernel = stock(self.source, self.sites)
        run(kernel, Leg.MEASURE)
        return kernel

    def changes_bits(self, prepared: Kernel) -> bool:
        """Whether some binary of ours for this kernel would have other bits than stock's."""
        program, loops = prepared.program, self.loops
        if program.mentions(SAME_SUMS):
            return True
        if prepared.defers_sums:  # With no legal ring, the kernel may still get one for other arguments.
            return bool(loops) or arguments_narrow_loads(program.read())
        is_ever_ours = bool(self.enough_waves) or any(loop.is_sized or isinstance(loop.ring, Ring) for loop in loops)
        return (prepared.is_rerolled and bool(loops)) or (prepared.fuses_products and is_ever_ours)

    def at_any_cost(self) -> Kernel | None:
        if self.prepared is None or not self.options.chooses:
            return None
        self.prepared.insists = True
        return self.best()

    def unspilled(self, prepared: Kernel) -> Kernel | None:
        """If the first choice spills in a loop that has a leaner form, the one of the two that spills less."""
        first = self.fitted(prepared)
        if not first or first.footprint.reloads <= FEW_RELOADS or all(loop.is_lean for loop in first.loops):
            return first
        second = self.fitted(replace(prepared, is_cramped=True)) or first
        return min(first, second, key=lambda kernel: kernel.footprint.reloads)

    def fitted(self, prepared: Kernel) -> Kernel | None:
        """Lower with less and less LDS for the buffers, until the whole kernel fits."""
        budget = lds_bytes = self.options.target.lds_bytes
        for attempt in itertools.count():
            kernel = prepared.fork(lds_budget=budget if attempt < _ATTEMPTS else 0, sites=self.sites)
            try:
                if not run(kernel, Leg.LOWER | Leg.MEASURE):
                    break
            finally:
                self.sites = kernel.sites
                self.loops += kernel.loops
            if kernel.footprint.lds_bytes <= lds_bytes:
                return kernel
            budget = max(part.lds_bytes for part in kernel.planned) - (kernel.footprint.lds_bytes - lds_bytes)
        return None
