"""gfx1250's TDM descriptor, as the four register groups of one instruction. The layout is in docs/hardware.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...planning.engine import Violation
from ...planning.layout import log2
from ...symbolic import algebra as a
from ...symbolic.code import Call, vector
from ...symbolic.expr import THREADS, Expr
from ...targets import TDM_LIST_ROWS, TDM_MAX_TILE_DIM, TDM_PAD_AMOUNTS, TDM_PAD_INTERVALS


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


def violations(call: TdmCall) -> Iterator[Violation]:
    descriptor = call.descriptor
    if descriptor.element_bytes not in (1, 2, 4, 8):
        yield Violation("transfer size", f"elements of {descriptor.element_bytes} bytes", "1, 2, 4 or 8")
    if any(group.deps & THREADS for group in call.args):
        yield Violation("wave-uniform descriptor", "a field that differs between lanes", "one value for the wave")
    for name, size in (("columns", descriptor.tile_columns), ("rows", descriptor.tile_rows)):
        if size.high > TDM_MAX_TILE_DIM:
            yield Violation("field width", f"a tile of up to {size.high} {name}", f"at most {TDM_MAX_TILE_DIM}")
    if len(descriptor.indices) > TDM_LIST_ROWS:
        yield Violation("index count", f"a list of {len(descriptor.indices)} dwords", f"at most {TDM_LIST_ROWS}")
    listed = len(descriptor.indices) * (1 + descriptor.is_short.high)
    if descriptor.indices and descriptor.tile_rows.high > listed:
        yield Violation("index count", f"up to {descriptor.tile_rows.high} rows", f"at most the {listed} in the list")
    interval, padding = descriptor.interval, descriptor.padding
    if padding and call.stores:
        yield Violation("padding", f"{padding} bytes in a store", "0, as only loads pad")
    if padding and (interval not in TDM_PAD_INTERVALS or interval & interval - 1):
        allowed = f"a power of two from {TDM_PAD_INTERVALS[0]} to {TDM_PAD_INTERVALS[-1]}"
        yield Violation("padding", f"an interval of {interval} bytes", allowed)
    if padding and (padding not in TDM_PAD_AMOUNTS or padding % 4):
        allowed = f"a multiple of 4 from {TDM_PAD_AMOUNTS[0]} to {TDM_PAD_AMOUNTS[-1]}"
        yield Violation("padding", f"an amount of {padding} bytes", allowed)
