"""Our replacements for the stock backend's compile stages."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..compat.triton import mlir, stock_passes
from ..compat.triton.mlir import TritonModule
from ..report import SITE_MARK
from . import ir
from .fit import Fitter, Metadata
from .prepare.descriptors import to_pointers
from .prepare.marks import DESCRIPTOR_OPS, Mark, declined, place_marks
from .targets import TARGETS, target_of


class Stages:
    def __init__(self, backend: Any, options: Any) -> None:
        self.backend, self.options, self.mode = backend, options, options.gather_mode
        self.marks: list[Mark] = []
        self.ahead: dict[str, tuple[Any, Any, Metadata]] = {}

    def methods(self) -> dict[str, Callable[[Any, Metadata, Any], Any]]:
        """Replacements for the stock backend's."""
        later = {f"make_{stage}": self.reusing(stage) for stage in ("llir", "amdgcn")}
        return {"make_ttir": self.ttir, "make_ttgir": self.ttgir, **later}

    def ttir(self, module: TritonModule, metadata: Metadata, options: Any) -> TritonModule:
        text = module.str_nodebug()
        descriptors = self.mode in ("auto", "force") and any(name in text for name in DESCRIPTOR_OPS)
        if SITE_MARK in text or descriptors:
            source = ir.parse(mlir.to_generic_text(module))
            self.marks = place_marks(source, descriptors)
            if descriptors:  # stock hands their indices to TDM as they come, out-of-range ones too
                module = to_pointers(source, module.context)
            elif self.mode != "off":
                module = mlir.from_text(ir.print_module(source), module.context)
        return self.backend.make_ttir(module, metadata, options)

    def ttgir(self, module: TritonModule, metadata: Metadata, options: Any) -> TritonModule:
        fitter = Fitter(self.backend, options, metadata, self.marks)
        if (obstacle := self.obstacle()) or (self.mode == "explicit" and not self.marks):
            build = fitter.stock(module, declined(self.marks, obstacle))
        else:
            build = fitter.fit(module)
        self.ahead = build.ahead
        metadata["gather_sites"] = [asdict(site) for site in (*build.sites, *build.tile_sites)]
        return build.module

    def obstacle(self) -> str:
        """Why no site of this kernel can be lowered, if that is so."""
        options = self.options
        if self.mode == "off":
            return 'gather_mode is "off"'
        if target_of(options.arch) is None:
            return f"this package does not know {options.arch}; its targets are {', '.join(TARGETS)}"
        if options.num_ctas != 1:
            return "clusters are not supported; launch with num_ctas=1"
        if options.instrumentation_mode:
            return "Triton's instrumentation does not see our DMA; switch it off"
        return ""

    def reusing(self, stage: str) -> Callable[[Any, Metadata, Any], Any]:
        """The stock stage, unless fitting has already run it on the same input."""

        def run(source: Any, metadata: Metadata, options: Any) -> Any:
            # Triton keeps each backend object for ever, and so this one. It must not hold on to a module.
            early_source, result, later = self.ahead.pop(stage, (None, None, {}))
            if early_source is source and not stock_passes.stages_are_inspected():
                metadata.update(later)
                return result
            return getattr(self.backend, f"make_{stage}")(source, metadata, options)

        return run
