"""One module, in whichever form a step wants it: libtriton's for stock's passes, or ours for editing."""

from __future__ import annotations

from ..compat.triton import mlir
from ..compat.triton.mlir import TritonModule
from . import ir


class Program:
    """It is converted only when a step asks for the form that it is not in."""

    def __init__(self, module: TritonModule) -> None:
        self.context = module.context
        self._native: TritonModule | None = module
        self._parsed: ir.Module | None = None
        self._handed_out: TritonModule | None = None

    def read(self) -> ir.Module:
        """Our form, to look at."""
        if self._parsed is None:
            self._parsed = ir.parse(mlir.to_generic_text(self._native))
        return self._parsed

    def edit(self) -> ir.Module:
        """Our form, to change."""
        module, self._native = self.read(), None
        return module

    def native(self) -> TritonModule:
        """libtriton's form, to change."""
        self._native = self._handed_out = self._current()
        self._parsed = None
        return self._native

    def has_handed_out(self, module: TritonModule) -> bool:
        """Whether `module` may have been changed."""
        return self._handed_out is module

    def mentions(self, *words: str) -> bool:
        """A quick test that spares most kernels the conversion. It looks at ops, attributes and named layouts."""
        if self._native is None:
            module = self.read()
            named = (
                text
                for op in module.op.nested()
                for text in (op.name, *op.attributes, *op.attributes.values(), *op.properties.values())
            )
            text = " ".join([*module.aliases.values(), *named])
        else:
            text = self._native.str_nodebug()
        return any(word in text for word in words)

    def copy(self) -> Program:
        return Program(self._current() if self._native is None else mlir.copy(self._native))

    def __str__(self) -> str:
        return str(self._current().str())

    def _current(self) -> TritonModule:
        return mlir.from_text(ir.print_module(self.read()), self.context) if self._native is None else self._native
