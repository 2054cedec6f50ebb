"""One kernel's way through the compile stages: where our passes run, and what happens if their result does not fit."""

import re
import warnings
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from . import ir
from .compat import mlir, stock_passes
from .compat.mlir import TritonModule
from .lowering import tile_scatter
from .marks import ATTRIBUTE, DESCRIPTOR_OPS, Mark, declined, place_marks
from .passes import after_stock_passes, lower_gathers
from .planning.plan import Launch
from .report import FallbackWarning, Site
from .targets import TARGETS

Metadata = dict[str, Any]
_ATTEMPTS = 3


class Stages:
    def __init__(self, backend: Any, options: Any) -> None:
        self.backend, self.options, self.mode = backend, options, options.gather_mode
        self.marks: list[Mark] = []
        self.tile_sites: list[Site] = []
        self.ahead: dict[str, tuple[Any, Any, Metadata]] = {}
        """For each stage that was run early: its input, its output, and the metadata that it left."""

    def methods(self) -> dict[str, Callable[[Any, Metadata, Any], Any]]:
        """Replacements for the stock backend's."""
        later = {f"make_{stage}": self.reusing(stage) for stage in ("llir", "amdgcn")}
        return {"make_ttir": self.ttir, "make_ttgir": self.ttgir, **later}

    def ttir(self, module: TritonModule, metadata: Metadata, options: Any) -> TritonModule:
        text = module.str_nodebug()
        descriptors = self.mode in ("auto", "force") and any(name in text for name in DESCRIPTOR_OPS)
        if ATTRIBUTE in text or descriptors:
            source = ir.parse(mlir.to_generic_text(module))
            self.marks = place_marks(source, descriptors)
            if self.mode != "off":
                module = mlir.from_text(ir.print_module(source), module.context)
            if descriptors:  # stock hands their indices to TDM as they come, out-of-range ones too
                stock_passes.descriptors_to_pointers(module)
        return self.backend.make_ttir(module, metadata, options)

    def ttgir(self, module: TritonModule, metadata: Metadata, options: Any) -> TritonModule:
        if (obstacle := self.obstacle()) or (self.mode == "explicit" and not self.marks):
            result = self.scatter_tiles(self.backend.make_ttgir(module, metadata, options))
            sites = declined(self.marks, obstacle)
        else:
            stock_passes.until_pipeliner(self.backend.make_ttgir, module, options)
            result, sites = self.lower(module, metadata)
        metadata["gather_sites"] = [asdict(site) for site in (*sites, *self.tile_sites)]
        return result

    def obstacle(self) -> str:
        """Why no site of this kernel can be lowered, if that is so."""
        options = self.options
        if self.mode == "off":
            return 'gather_mode is "off"'
        if options.arch not in TARGETS:
            return f"{options.arch} has no DMA that this package drives; the targets are {', '.join(TARGETS)}"
        if options.num_ctas != 1:
            return "clusters are not supported; launch with num_ctas=1"
        if options.instrumentation_mode:
            return "Triton's instrumentation does not see our DMA; switch it off"
        return ""

    def lower(self, module: TritonModule, metadata: Metadata) -> tuple[TritonModule, list[Site]]:
        """Lower within less and less LDS until the kernel fits. `module` stays whole, for stock to finish if none does."""
        options = self.options
        launch = Launch(TARGETS[options.arch], options.num_warps, options.num_stages, self.mode)
        text, budget = mlir.to_generic_text(module), launch.target.lds_bytes
        sites = declined(self.marks, "")
        try:
            for attempt in range(_ATTEMPTS + 1):
                edited = ir.parse(text)
                outcome = lower_gathers(edited, self.marks, launch, budget if attempt < _ATTEMPTS else 0)
                sites = outcome.sites
                if not outcome.lds_bytes:
                    break
                result = self.finish(mlir.from_text(ir.print_module(edited), module.context), metadata, lowered=True)
                edited = ir.parse(mlir.to_generic_text(result))
                after_stock_passes(edited)
                result = mlir.from_text(ir.print_module(edited), module.context)
                used, spills = self.look_ahead(result, metadata)
                if used > launch.target.lds_bytes:
                    budget = outcome.lds_bytes - (used - launch.target.lds_bytes)
                elif spills and self.mode != "force":
                    return self.fewer_spills(result, spills, module, metadata, sites)
                else:
                    return result, sites
        except Exception as error:
            reason = f"internal error, please report it: {type(error).__name__}: {error}"
            warnings.warn(
                f"triton_amd_gather fell back to stock Triton after an {reason}", FallbackWarning, stacklevel=1
            )
            sites = [replace(site, lowering="stock", reason=reason) for site in sites]
        return self.finish(module, metadata, lowered=False), sites

    def fewer_spills(
        self, ours: TritonModule, spills: int, module: TritonModule, metadata: Metadata, sites: list[Site]
    ) -> tuple[TritonModule, list[Site]]:
        ahead = dict(self.ahead)
        stock = self.finish(module, metadata, lowered=False)
        used, stock_spills = self.look_ahead(stock, metadata)
        if stock_spills >= spills or used > TARGETS[self.options.arch].lds_bytes:
            self.ahead = ahead
            return ours, sites
        reason = f"with DMA the kernel spills {spills} VGPRs, against {stock_spills}; use a smaller tile or more warps"
        return stock, [s if s.lowering == "stock" else replace(s, lowering="stock", reason=reason) for s in sites]

    def finish(self, module: TritonModule, metadata: Metadata, lowered: bool) -> TritonModule:
        result = stock_passes.from_pipeliner(self.backend.make_ttgir, module, metadata, self.options, lowered)
        return self.scatter_tiles(result)

    def scatter_tiles(self, module: TritonModule) -> TritonModule:
        """Tile scatters go last, into the LDS that everything else leaves free."""
        if self.mode == "off" or tile_scatter.PREFIX not in module.str_nodebug():
            return module
        edited = ir.parse(mlir.to_generic_text(module))
        self.tile_sites = tile_scatter.lower_tile_scatters(edited, self.options.arch)
        return mlir.from_text(ir.print_module(edited), module.context)

    def look_ahead(self, module: TritonModule, metadata: Metadata) -> tuple[int, int]:
        """The kernel's LDS bytes and spilled VGPRs, which only the later stages know. Their results are kept."""
        later = dict(metadata)
        llir = self.backend.make_llir(mlir.from_text(module.str(), module.context), later, self.options)
        self.ahead["llir"] = module, llir, dict(later)
        amdgcn = self.backend.make_amdgcn(llir, later, self.options)
        self.ahead["amdgcn"] = llir, amdgcn, later
        return later["shared"], sum(map(int, re.findall(r"\.vgpr_spill_count:\s+(\d+)", amdgcn)))

    def reusing(self, stage: str) -> Callable[[Any, Metadata, Any], Any]:
        def run(source: Any, metadata: Metadata, options: Any) -> Any:
            # Triton keeps each backend object for ever, and so this one. It must not hold on to a module.
            early_source, result, later = self.ahead.pop(stage, (None, None, {}))
            if early_source is source and not stock_passes.stages_are_inspected():
                metadata.update(later)
                return result
            return getattr(self.backend, f"make_{stage}")(source, metadata, options)

        return run
