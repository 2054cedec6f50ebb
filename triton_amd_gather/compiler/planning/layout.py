"""Where each element of a tile lies in LDS."""

from dataclasses import dataclass

from ..symbolic import algebra as a
from ..symbolic.expr import Expr


def log2(power: int) -> int:
    return power.bit_length() - 1


@dataclass(frozen=True)
class TileLayout:
    """Rows lie one after another, in an order of our choosing, either padded or swizzled.

    A row's *position* is its place in that order. Bit i of the position is bit `order[i]` of the row number.
    """

    rows: int
    row_bytes: int
    element_bytes: int
    order: tuple[int, ...]
    interval: int = 0
    padding: int = 0
    """This many bytes are skipped after every `interval` bytes."""
    per_phase: int = 1
    phases: int = 1
    piece: int = 16
    """A row's pieces of this many bytes are numbered XOR (row // per_phase) % phases."""

    @property
    def data_bytes(self) -> int:
        return self.rows * self.row_bytes

    @property
    def bytes(self) -> int:
        """The distance between two buffers of a ring."""
        return self.padded(self.data_bytes)

    def padded(self, offset: int) -> int:
        return offset + offset // self.interval * self.padding if self.padding else offset

    def offset_of(self, row: int, byte: int) -> int:
        position = sum((row >> bit & 1) << i for i, bit in enumerate(self.order))
        return self.padded(position * self.row_bytes + (byte ^ row // self.per_phase % self.phases * self.piece))

    def padded_offset(self, offset: Expr) -> Expr:
        if not self.padding:
            return offset
        return a.add(offset, a.mul(a.shift_right(offset, log2(self.interval)), self.padding))

    def row_at(self, position: Expr) -> Expr:
        return deposit(position, self.order)

    def swizzled(self, row: Expr, byte: Expr) -> Expr:
        """The byte of `row` that lies `byte` bytes into its place."""
        phase = a.low_bits(a.shift_right(row, log2(self.per_phase)), log2(self.phases))
        return a.binary("xori", byte, a.mul(phase, self.piece))

    def encoding(self, column_axis: int) -> str:
        """The same layout as an attribute, by which Triton reads the tile."""
        if not self.padding:
            return (
                f"#ttg.swizzled_shared<{{vec = {self.piece // self.element_bytes if self.phases > 1 else 1}, "
                f"perPhase = {self.per_phase}, maxPhase = {self.phases}, order = [{column_axis}, {1 - column_axis}]}}>"
            )
        bases = [[0, 1 << bit] for bit in range(log2(self.row_bytes // self.element_bytes))]
        bases += [[1 << bit, 0] for bit in self.order]
        offsets = [basis if column_axis else basis[::-1] for basis in bases]
        interval, padding = self.interval // self.element_bytes, self.padding // self.element_bytes
        return f"#ttg.padded_shared<[{interval}:+{padding}] {{offset = {offsets}, block = []}}>"


def deposit(x: Expr, targets: tuple[int, ...]) -> Expr:
    """Move bit i of `x` to bit `targets[i]`, a run of neighbouring bits at a time."""
    result, first = a.const(0), 0
    for end in range(1, len(targets) + 1):
        if end == len(targets) or targets[end] != targets[end - 1] + 1:
            result = a.add(result, a.mul(a.low_bits(a.shift_right(x, first), end - first), 1 << targets[first]))
            first = end
    return result
