"""gfx1250's TDM descriptor, as the four register groups of one instruction. The layout is in docs/hardware.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...planning.layout import log2
from ...symbolic import algebra as a
from ...symbolic.expr import Expr
from ..code import Call, vector


@dataclass(frozen=True)
class TdmCall(Call):
    descriptor: Descriptor
    stores: bool


@dataclass(frozen=True)
class Descriptor:
    address: Expr
    lds: Expr
    element_bytes: int
    stride: Expr
    """In elements, 64-bit and not negative."""
    tile_columns: Expr
    tile_rows: Expr
    column_bound: Expr
    row_bound: Expr
    """Past either bound, a load writes zeros to LDS and a store writes nothing."""
    interval: int = 0
    padding: int = 0
    indices: Sequence[Expr] = ()
    """The dwords of a gather or scatter's row list. Without them, rows are evenly spaced."""
    is_short: Expr = a.FALSE
    """Whether each dword holds two 16-bit indices."""

    def load(self) -> TdmCall:
        return TdmCall("llvm.amdgcn.tensor.load.to.lds", self._groups(), self, stores=False)

    def store(self) -> TdmCall:
        return TdmCall("llvm.amdgcn.tensor.store.from.lds", self._groups(), self, stores=True)

    def _groups(self) -> tuple[Expr, ...]:
        zero = a.const(0)
        mode = a.select(self.is_short, a.const(2 << 30 | 1), 3 << 30 | 1) if self.indices else a.const(1)
        high = a.binary("ori", a.low_bits(_high(self.address), 25), 2 << 30)
        options = log2(self.element_bytes) << 16
        if self.padding:
            options |= 1 << 20 | log2(self.interval // 8) << 22 | self.padding // 4 - 1 << 25
        shape = (
            a.const(options),
            _halves(zero, self.column_bound),
            _halves(a.shift_right(self.column_bound, 16), self.row_bound),
            _halves(a.shift_right(self.row_bound, 16), self.tile_columns),
            self.tile_rows,
            a.resize(self.stride, "i32"),
            a.low_bits(_high(self.stride), 16),
            zero,
        )
        indices = [*self.indices, *[zero] * (8 - len(self.indices))]
        first = vector(mode, self.lds, a.resize(self.address, "i32"), high)
        return first, vector(*shape), vector(*indices[:4]), vector(*indices[4:]), vector(*[zero] * 8), zero


def _high(x: Expr) -> Expr:
    return a.resize(a.shift_right(x, 32), "i32")


def _halves(low: Expr, high: Expr) -> Expr:
    return a.binary("ori", low, a.mul(high, 1 << 16))
