"""Our replacements for the stock backend's compile stages."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ..compat.triton import stock_passes
from ..compat.triton.mlir import TritonModule
from ..report import warn_of_fallback
from . import errata, fit
from .kernel import Kernel, Metadata
from .passes import Leg, run
from .prepare.marks import Mark, declined
from .program import Program
from .targets import TARGETS, target_of


class Stages:
    def __init__(self, backend: Any, options: Any) -> None:
        self.backend, self.options, self.mode = backend, options, options.gather_mode
        self.marks: list[Mark] = []
        self.front: tuple[TritonModule, Program | None, Program | None] = None, None, None
        """What the `ttir` stage gave, and the copies that it kept."""
        self.fault = ""
        self.is_ours = False
        self.ahead: dict[str, tuple[Any, str, Metadata]] = {}
        """For each later stage that fitting has run: its input, its output, and the metadata that it left."""

    def methods(self) -> dict[str, Callable[[Any, Metadata, Any], Any]]:
        """Replacements for the stock backend's."""
        return {"make_ttir": self.ttir, "make_ttgir": self.ttgir, "make_llir": self.llir, "make_amdgcn": self.amdgcn}

    def ttir(self, module: TritonModule, metadata: Metadata, options: Any) -> TritonModule:
        kernel = Kernel(Program(module), self.backend, options, metadata)
        try:
            run(kernel, Leg.FRONT)
        except Exception as error:
            # The fault may be that of stock's passes. And stock's kernel is no stand-in for one half of a split.
            if options.gather_role or kernel.program.has_handed_out(module):
                raise
            self.fault = warn_of_fallback("fell back to stock Triton", error)
            return self.backend.make_ttir(module, metadata, options)
        finally:
            self.marks = kernel.marks
        self.front = kernel.program.native(), kernel.as_written, kernel.with_descriptors
        return kernel.program.native()

    def ttgir(self, module: TritonModule, metadata: Metadata, options: Any) -> TritonModule:
        (ours, as_written, with_descriptors), self.front = self.front, (None, None, None)
        source = Kernel(Program(module), self.backend, options, metadata, self.marks)
        if ours is module and not stock_passes.stages_are_inspected():
            source.as_written, source.with_descriptors = as_written, with_descriptors
        if (obstacle := self.fault or self.obstacle()) or (self.mode == "explicit" and not self.marks):
            kernel = fit.stock(source, declined(self.marks, obstacle))
        else:
            kernel = fit.fit(source)
        sites = (*kernel.sites, *kernel.tile_sites, *kernel.block_sites)
        mark = "; tuned" if options.gather_is_tuned else ""
        metadata.update(kernel.metadata, gather_sites=[asdict(site) | {"reason": site.reason + mark} for site in sites])
        stage_input = result = kernel.program.native()
        for stage, (output, left) in kernel.outputs.items():
            self.ahead[stage], stage_input = (stage_input, output, left), output
        self.is_ours, self.options = kernel.is_ours, kernel.triton_options  # It may have fewer waves.
        return result

    def llir(self, module: TritonModule, metadata: Metadata, options: Any) -> str:
        return self.early("llir", module, metadata) or str(self.backend.make_llir(module, metadata, self.options))

    def amdgcn(self, llir: str, metadata: Metadata, options: Any) -> str:
        make_amdgcn = errata.mending(self.backend.make_amdgcn) if self.is_ours else self.backend.make_amdgcn
        return self.early("amdgcn", llir, metadata) or str(make_amdgcn(llir, metadata, self.options))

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

    def early(self, stage: str, source: Any, metadata: Metadata) -> str:
        """The stage's output, if fitting has already run it on the same input."""
        # Triton keeps each backend object for ever, and so this one. It must not hold on to a module.
        early_source, output, left = self.ahead.pop(stage, (None, "", {}))
        if early_source is not source or stock_passes.stages_are_inspected():
            return ""
        metadata.update(left)
        return output
