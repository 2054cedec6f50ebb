"""Takes a kernel from TTIR to TTGIR, with our passes among Triton's, and keeps their result only if it fits."""

import itertools
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ..compat.archs import family
from ..compat.triton import mlir, stock_passes
from ..compat.triton.mlir import TritonModule
from ..report import FallbackWarning, Site
from . import ir
from .lowering import tile_scatter
from .passes import after_stock_passes, loops_with_gathers, lower_gathers, plan_gathers
from .planning import cost
from .planning.cost import Footprint
from .planning.plan import Launch
from .prepare.descriptors import to_pointers
from .prepare.loops import normalize_loops
from .prepare.marks import Mark, declined
from .targets import TARGETS

Metadata = dict[str, Any]
_ATTEMPTS = 3


@dataclass
class Build:
    """Finished TTGIR."""

    module: TritonModule
    sites: list[Site]
    tile_sites: list[Site] = field(default_factory=list)
    ahead: dict[str, tuple[Any, Any, Metadata]] = field(default_factory=dict)
    """For each later stage that was run early: its input, its output, and the metadata that it left."""


@dataclass(frozen=True)
class _Lowered:
    build: Build
    footprint: Footprint
    depth: int


class Fitter:
    def __init__(self, backend: Any, options: Any, metadata: Metadata, marks: list[Mark]) -> None:
        self.backend, self.options, self.metadata, self.marks = backend, options, metadata, marks
        self.mode = options.gather_mode
        self.sites = declined(marks, "")
        """The verdicts of the latest plan."""

    def stock(self, ttir: TritonModule, sites: list[Site]) -> Build:
        return self.with_tile_scatters(self.backend.make_ttgir(ttir, self.metadata, self.options), sites)

    def fit(self, ttir: TritonModule) -> Build:
        module = self.normalized(ttir)
        stock_passes.until_pipeliner(self.backend.make_ttgir, module, self.options)

        def stock(sites: list[Site]) -> Build:
            if module is not ttir:
                return self.stock(_copy(ttir), sites)
            return self.with_tile_scatters(self.finish(module, lowered=False), sites)

        return self.lower(module, stock)

    def normalized(self, ttir: TritonModule) -> TritonModule:
        """A copy with its loops in the form that is pipelined, or `ttir` itself if they are."""
        if not re.search(r"tt\.flatten|scf\.while|tt\.descriptor_load", ttir.str_nodebug()):
            return ttir
        edited = ir.parse(mlir.to_generic_text(ttir))
        loops = loops_with_gathers(edited, self.marks, self.mode)
        changed = normalize_loops(loops)
        # Stock would wait for a descriptor's load at once, and so for our copies too. As pointers it joins the ring.
        if any(op.name == "tt.descriptor_load" for loop in loops for op in loop.nested()):
            return self.backend.make_ttir(to_pointers(edited, ttir.context), self.metadata, self.options)
        return mlir.from_text(ir.print_module(edited), ttir.context) if changed else ttir

    def lower(self, module: TritonModule, stock: Callable[[list[Site]], Build]) -> Build:
        """Ours, unless it fails, has nothing to lower, or compares badly with stock's."""
        options, text = self.options, mlir.to_generic_text(module)
        launch = Launch(TARGETS[family(options.arch)], options.num_warps, options.num_stages, self.mode)
        try:
            ours = self.within(launch.target.lds_bytes, text, launch, module.context)
            if ours and launch.mode == "auto" and ours.depth > 2 and cost.is_alone(ours.footprint, launch):
                ours = self.within(launch.target.lds_bytes // 2, text, launch, module.context) or ours
        except Exception as error:
            reason = f"internal error, please report it: {type(error).__name__}: {error}"
            message = f"triton_amd_gather fell back to stock Triton after an {reason}"
            warnings.warn(message, FallbackWarning, stacklevel=1)
            return stock([replace(site, lowering="stock", reason=reason) for site in self.sites])
        if ours is None:
            return stock(self.sites)
        if not cost.is_doubtful(ours.footprint, launch):
            return ours.build
        theirs = stock(ours.build.sites)
        if (refusal := cost.check_footprint(ours.footprint, self.look_ahead(theirs), launch)) is None:
            return ours.build
        sites = [
            s if s.lowering == "stock" else replace(s, lowering="stock", reason=refusal.reason) for s in theirs.sites
        ]
        return replace(theirs, sites=sites)

    def within(self, lds_bytes: int, text: str, launch: Launch, context: Any) -> _Lowered | None:
        """Lower with less and less LDS for the buffers, until the whole kernel takes no more than `lds_bytes`."""
        budget = lds_bytes
        for attempt in itertools.count():
            module = ir.parse(text)
            planned = plan_gathers(module, self.marks, launch, budget if attempt < _ATTEMPTS else 0)
            self.sites = planned.sites
            if not planned.steps:
                break
            lower_gathers(module, planned, launch)
            build = self.with_tile_scatters(self.complete(module, context), planned.sites)
            footprint = self.look_ahead(build)
            if footprint.lds_bytes <= lds_bytes:
                return _Lowered(build, footprint, planned.depth)
            budget = planned.lds_bytes - (footprint.lds_bytes - lds_bytes)
        return None

    def complete(self, lowered: ir.Module, context: Any) -> TritonModule:
        result = self.finish(mlir.from_text(ir.print_module(lowered), context), lowered=True)
        edited = ir.parse(mlir.to_generic_text(result))
        after_stock_passes(edited)
        return mlir.from_text(ir.print_module(edited), context)

    def finish(self, module: TritonModule, lowered: bool) -> TritonModule:
        return stock_passes.from_pipeliner(self.backend.make_ttgir, module, self.metadata, self.options, lowered)

    def with_tile_scatters(self, module: TritonModule, sites: list[Site]) -> Build:
        """Tile scatters go last, into the LDS that everything else leaves free."""
        if self.mode == "off" or tile_scatter.PREFIX not in module.str_nodebug():
            return Build(module, sites)
        edited = ir.parse(mlir.to_generic_text(module))
        tile_sites = tile_scatter.lower_tile_scatters(edited, self.options.arch)
        return Build(mlir.from_text(ir.print_module(edited), module.context), sites, tile_sites)

    def look_ahead(self, build: Build) -> Footprint:
        """Only the later stages know what a kernel takes. Their results are kept, so that they run once."""
        later = dict(self.metadata)
        llir = self.backend.make_llir(_copy(build.module), later, self.options)
        build.ahead["llir"] = build.module, llir, dict(later)
        make_amdgcn = self.backend.make_amdgcn
        if any(site.lowering != "stock" for site in build.sites):
            make_amdgcn = stock_passes.without_address_hazard(make_amdgcn, llir)
        amdgcn = make_amdgcn(llir, later, self.options)
        build.ahead["amdgcn"] = llir, amdgcn, later
        vgprs, spills = (
            max(map(int, re.findall(rf"{name}\s+(\d+)", amdgcn)), default=0)
            for name in (r"\.amdhsa_next_free_vgpr", r"\.vgpr_spill_count:")
        )
        return Footprint(later["shared"], vgprs, spills)


def _copy(module: TritonModule) -> TritonModule:
    return mlir.from_text(module.str(), module.context)
