"""The registers and LDS that a kernel takes: guessed before a loop has code, and read from the assembly after."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..analysis.consumers import first_operands, goes_through_lds, is_elementwise, wave_bytes
from ..analysis.tracing import loaded_by
from ..ir import Module, Op, Value, bit_width, pointee, shape_of
from ..ir.encodings import BlockedEncoding, encoding_of
from ..ir.types import byte_size
from ..ir.views import Constant, Dot, For, Load, Store, returns_early
from ..targets import KIB, SIMDS
from .copies import Candidate
from .engine import CompileOptions
from .forms import is_read_as_it_is
from .plan import Ring

_FREE = ("arith.constant", "tt.bitcast", "ttg.convert_layout")
_TEMPORARIES = 16
"""The registers that a lane of a 64-lane wave needs for addresses and temporaries."""
_TILE = 4
"""The registers for each further tile's place in LDS, its index and its mask."""
_REDUCTION_BYTES = 2048
_MOST_SCRATCH = 32 * KIB
"""A larger tile changes its layout in pieces."""


def resident(lds_bytes: float, registers: float, options: CompileOptions) -> int:
    """The number of workgroups that share a compute unit. It is 0 if one alone asks too much."""
    target = options.target
    lds, vgprs = (math.ceil(max(x, 1) / n) * n for x, n in zip((lds_bytes, registers), target.granules, strict=True))
    waves = max(min(target.simd_waves, target.vgprs // vgprs), options.waves_per_eu)
    return min(waves * SIMDS // options.waves, target.lds_bytes // lds)


def costs_no_workgroup(lds_bytes: int, more: int, options: CompileOptions) -> bool:
    """Whether a unit holds as many with `more` bytes of LDS. The loss of one among many does not count."""
    return resident(more, 0, options) >= min(resident(lds_bytes, 0, options), 2)


def most_registers(options: CompileOptions) -> int:
    """The number of registers beyond which LLVM spills."""
    return options.target.vgprs // max(options.waves_per_eu, -(-options.waves // SIMDS))


@dataclass(frozen=True)
class Footprint:
    """What a compiled kernel takes."""

    lds_bytes: int
    vgprs: int
    """Those that a wave is given. LLVM adds idle ones so that a SIMD holds no more waves than it was told."""
    spills: int
    reloads: int
    """The number of instructions inside loops that read a spilled register."""

    @classmethod
    def of(cls, assembly: str, lds_bytes: int) -> Footprint:
        def count(field: str) -> int:
            return max((int(rest.split(None, 1)[0]) for rest in assembly.split(field)[1:]), default=0)

        reloads, in_loop = 0, False
        for line in assembly.splitlines():  # LLVM's comments name a block's loop, and each reload
            if line.startswith((".LBB", "; %bb.")):
                in_loop = False
            in_loop |= "Loop" in line
            if in_loop and "Folded Reload" in line:
                reloads += 1
        vgprs = max(count(".vgpr_count:"), count(".amdhsa_next_free_vgpr"))
        return cls(lds_bytes, vgprs, count(".vgpr_spill_count:"), reloads)


class LoopNeeds:
    """A rough guess at what a loop takes once `tiles` are in a ring. `needed` are the ops that it keeps."""

    def __init__(
        self, loop: Op, tiles: Sequence[Candidate], needed: Collection[Op], module: Module, options: CompileOptions
    ) -> None:
        self.tiles, self.options, self.dots = tiles, options, list(Dot.inside(loop))
        self.is_staged = 2 * sum(tile.bytes for tile in tiles if not tile.engine.is_dma) > sum(t.bytes for t in tiles)
        """Whether most bytes go through registers, which hold only one tile ahead."""
        self.may_be_skipped = returns_early(module)
        """Whether the kernel may return before the loop."""
        operands = {loaded_by(x) for dot in self.dots for x in dot.factors}
        loads = {op for op in needed if Load.of(op)} | {tile.access.op for tile in tiles}
        is_plain = (is_read_as_it_is(t.access) and not t.access.loads_indices_in_loop for t in tiles)
        is_gemm = len(first_operands(loop, loads)) == len(loads) and len(self.dots) == 1 and all(is_plain)
        self.is_plain_gemm = is_gemm and operands == loads and all(tile.engine.lane_bytes == 16 for tile in tiles)
        """Whether the loop loads just the two operands of its one dot, untransposed, whole and with no index."""
        self.is_transposed_gemm = is_gemm and any(op.name == "tt.trans" for op in needed)
        exchanged = [op.operands[0] for op in needed if goes_through_lds(op, loop, module)]
        reduces = len(self.dots) > 1 or any(op.name == "tt.reduce" for op in needed)
        sizes = [min(byte_size(x.type), _MOST_SCRATCH) for x in exchanged]
        self.scratch = max([_REDUCTION_BYTES if reduces else 0, *sizes])
        """The bytes of LDS that the loop takes besides its ring."""

        def registers(value: Value) -> float:
            return wave_bytes(value, module, options.waves) / (4 * options.target.wave_size)

        kept = {value for value in For(loop).carried if len(shape_of(value.type)) > 1 and not pointee(value.type)}
        kept |= {factor for dot in self.dots for factor in dot.factors if not loop.defines(factor)}
        products = [dot.op.result for dot in self.dots if Constant.of(dot.accumulator.op)]
        computed = [x for x in exchanged if isinstance(encoding_of(x, module), BlockedEncoding)]
        self.restages = sum(byte_size(x.type) for x in computed) >= sum(tile.bytes for tile in tiles)
        """Whether the tiles, once converted, pass through LDS again on their way to a dot."""
        self._body = sum(map(registers, kept)) + _TEMPORARIES * 64 / options.target.wave_size
        self._body += max(map(registers, products), default=0) + 2 * max(map(registers, computed), default=0)
        if self.dots:  # a copy of a product that is stored
            self._body += sum(registers(store.tile) for store in Store.inside(loop))
        if len(self.dots) > 1:  # a softmax keeps a share of its intermediate results alive
            results = (op.results[0] for op in needed if is_elementwise(op) and op.name not in _FREE)
            elements = sum(registers(x) * 32 / bit_width(x.type) for x in results if shape_of(x.type))
            self._body += _TEMPORARIES + elements / 4 / len(self.dots)

    def registers(self, ring: Ring) -> float:
        """The registers of one lane, with those for the tiles' operands, their staged bytes and their addresses."""
        options, form = self.options, ring.form
        if form.slices:
            held = min((2 if form.refills_early else 1) / form.slices, 1)
        elif form.refills_early or form.reads_ahead:
            held = 1
        else:
            held = (0.25 if options.waves > SIMDS and form.distance else 0.75) / max(len(self.dots), 1)
        read = sum(t.bytes / n for t in self.tiles for n in [r.parts for r in t.readers] or [options.waves])
        staged = max(sum(c.layout.data_bytes for c in group if not c.engine.is_dma) for group in ring.groups)
        by_lanes = (tile for tile in self.tiles if tile.engine.lane_bytes)
        addresses = sum(math.ceil(tile.bytes / (tile.engine.lane_bytes * options.threads)) for tile in by_lanes)
        data = (held * read + 1.25 * staged / options.waves) / (4 * options.target.wave_size)
        return self._body + data + addresses + _TILE * max(len(self.tiles) - 2, 0)
