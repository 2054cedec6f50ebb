"""The `Flow` of a loop or a store as we would compile it.

The constants are calibrated against the timing model, on the kernels of docs/performance.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..targets import SIMDS, TDM_STORE_BYTES
from .banks import conflicts
from .copies import Candidate
from .demand import Demand
from .engine import CompileOptions, Copy
from .flow import SHORT_LOOP, Flow, resident
from .plan import Form

LANE_LOAD = 3
"""Instructions for each per-lane load: it, its address, and its mask or its place in LDS."""
READ_BYTES = 1200
"""A wave reads about this much of LDS for each address that it works out."""
_BARRIER = 3
"""Instructions around each barrier of a ping-pong."""
_BUFFER = 3
"""Instructions for each buffer after the first."""
_TILE = 4
"""Registers for each further tile's place in LDS, its index and its mask."""
_BYTE_READ = 12
"""The instructions' worth that it takes to read one byte of a column from LDS, and pack it."""
_WRITE = 4.5
"""How many times as long as its reading it takes to wait for a tile in registers and write it to LDS."""
_SYNC = 0.3
"""LDS latencies lost at a barrier."""
_TURN = 2.5
"""LDS latencies from a tile's arrival to the next copy. A second barrier adds one."""
_STAGED_STALL = 2.35
"""How many times as long a wave stands at the limit in flight, if it then has to wait for the tile itself."""
_GROUPS = 2.4
"""A ping-pong's barriers keep more workgroups than about this many from filling each other's stalls."""


def store_flows(tile: Candidate, is_loaded: bool, is_matrix: bool, options: CompileOptions) -> tuple[Flow, Flow]:
    """Ours and stock's, for a tile that is stored where it stands, and with `is_loaded` is also loaded there.

    Ours load their indices anew, which a load needs anyway. A matrix layout has 16 rows in each instruction: stock's
    stores then take half a sector of each, and ours meet in the banks of a buffer that TDM cannot pad.
    """
    rates, size, loaded = options.target.rates, tile.bytes, tile.bytes * is_loaded
    waste, conflicts = (2, min(max(tile.access.row_bytes // 16, 1), 16)) if is_matrix else (1, 1)
    to_lds = (size - loaded) * conflicts / (4 * options.target.banks)
    registers = size / (4 * options.threads) + 32
    port = loaded / rates.l2_bytes + size / TDM_STORE_BYTES
    work = port - (loaded + size) / rates.l2_bytes + 4 * rates.lds_latency + to_lds
    ours = Flow(loaded + size, 0, 0, work, (port,), max(resident(size, 32, options), 1), 1 + is_loaded, stalls=1)
    touched = loaded + waste * size
    # The more rows a tile has, the more of them are repeats, which stock's loads find in the first-level cache.
    missed = touched - int(loaded * min(tile.access.rows / 1024, 1 / 2))
    count = max(resident(0, registers, options), 1)
    return ours, Flow(loaded + size, missed, 0, 0, (touched / rates.l2_bytes,), count, 1 + is_loaded, stalls=is_loaded)


@dataclass(frozen=True)
class Loop:
    """A loop with the tiles that a ring would move."""

    demand: Demand
    tiles: Sequence[Candidate]
    options: CompileOptions
    left_out: int = 0
    """The matrix operands that stay out of the ring, and so lose stock's prefetch."""

    @cached_property
    def bytes(self) -> int:
        return sum(tile.bytes for tile in self.tiles)

    @cached_property
    def staged(self) -> int:
        """The bytes that go through registers."""
        return sum(tile.bytes for tile in self.tiles if not tile.engine.is_dma)

    @cached_property
    def read(self) -> float:
        """The bytes that one wave reads from LDS."""
        return sum(map(self.read_of, self.tiles))

    def read_of(self, tile: Candidate) -> float:
        return sum(tile.bytes / n for n in [r.parts for r in tile.readers] or [self.options.waves])

    def slowdown(self, copies: Sequence[Copy]) -> float:
        """How many times as long bank conflicts make those reads."""
        target, pairs = self.options.target, zip(self.tiles, copies, strict=True)
        extra = sum(t.bytes / r.parts * conflicts(c.layout, (r,), target) for t, c in pairs for r in t.readers)
        return 1 + extra / self.read

    def registers(self, form: Form) -> float:
        """Those that hold the tile's operands, its staged bytes, and an address for each load."""
        options, held = self.options, 1.0
        if form.slices:
            held = min((1 + form.refills_early) / form.slices, 1)
        elif not form.refills_early:
            held = (0.25 if options.waves > SIMDS and form.distance else 0.75) / max(self.demand.dots, 1)
        tile = (held * self.read + 1.25 * self.staged / options.waves) / (4 * options.target.wave_size)
        return self.demand.registers + tile + sum(map(self._loads, self.tiles)) + _TILE * max(len(self.tiles) - 2, 0)

    @cached_property
    def streams_indices(self) -> bool:
        return any(tile.access.streams_indices for tile in self.tiles)

    def ours(self, form: Form, tile_bytes: int, slowdown: float) -> Flow:
        options, target, staged = self.options, self.options.target, self.staged
        capped = staged if target.has_tdm else self.bytes
        ahead = float(form.distance)
        if form.slices:  # the wait for the next tile comes in the last phase
            ahead -= 1 - 0.85 / form.slices if form.refills_early else 0.45 / form.slices
        if 4 * staged > self.bytes or self.streams_indices:  # registers hold one tile, or its indices
            ahead = min(ahead, 1)
        scratch = self.demand.scratch * (form.distance > 0 or len(self.tiles) == 1)
        count = resident(form.depth * tile_bytes + scratch, self.registers(form), options)
        instructions = sum(map(self._instructions, self.tiles)) + _BUFFER * (form.depth - 1)
        if form.depth > 1 and not target.has_tdm:  # each read's address moves with the buffer
            instructions += self.read / READ_BYTES
        flow = self.flow(form, instructions, capped, staged, slowdown * self.read)
        if 4 * staged > 3 * self.bytes:
            flow = replace(flow, turnaround=0, crowding=_STAGED_STALL * max(capped / target.rates.in_flight - 1, 0))
            ahead = 1
        return replace(flow, ahead=ahead, resident=count, stalls=self.left_out)

    def _loads(self, tile: Candidate) -> int:
        """Each lane's."""
        return -(-tile.bytes // (tile.engine.lane_bytes * self.options.threads)) if tile.engine.lane_bytes else 0

    def _instructions(self, tile: Candidate) -> float:
        """Those that one wave spends on a tile. TDM's are too few to count."""
        target = self.options.target
        count: float = self._loads(tile) * LANE_LOAD
        # Without transposing reads, a column is read by single bytes and put together. Stock transposes as it writes.
        if tile.access.element_bytes == 1 and tile.access.repeats == (1, 1) and not target.has_transposing_reads:
            count += sum(
                _BYTE_READ * tile.bytes / (r.parts * target.wave_size) for r in tile.readers if not r.along_row
            )
        return count

    def flow(self, form: Form, instructions: float, capped: int, staged: int, read: float) -> Flow:
        """Of one workgroup with nothing ahead. The `instructions`, and the bytes `read` from LDS, are one wave's."""
        options, rates = self.options, self.options.target.rates
        share, per_cycle = options.waves / SIMDS, 4 * options.target.banks
        matrix, vector = self.demand.matrix, self.demand.vector + instructions * rates.issue
        reads = read * options.waves / per_cycle
        writes = _WRITE * (staged + self.demand.exchanged) / per_cycle
        units = matrix * share, vector * share, reads + writes + bool(read) * self.bytes / per_cycle
        matrix, vector, stored = matrix * max(share, 1), vector * max(share, 1), self.demand.stored
        trips = max(min(self.demand.trips, SHORT_LOOP), 1)
        flow = Flow(self.bytes + stored, capped + stored, 0, 0, units, resident=1, trips=trips)
        if slices := form.slices:
            early = [1] * (slices - 2) + [2, 0] if form.refills_early else [1] * slices
            phases = [n * reads / slices + _SYNC * rates.lds_latency for n in early]
            phases[-1 if form.refills_early else 0] += vector + writes
            work = sum(max(cycles, matrix / slices) + 2 * _BARRIER * rates.issue for cycles in phases)
            return replace(flow, work=work, units=(*units, work / _GROUPS))
        # Reads that need not all come first overlap the arithmetic in part.
        exposed = reads * (1.1 if form.refills_early else 0.5 if share <= 1 else 0.85)
        barriers = 2 if form.refills_early or form.depth == 1 else 1
        work = matrix + vector + writes + exposed + barriers * _SYNC * rates.lds_latency
        first_reads = reads / 3 * (2 if form.refills_early else share <= 1)
        turnaround = (_TURN + form.refills_early) * rates.lds_latency + first_reads
        # Any excess over the limit stalls a wave, unless it has a whole tile to read from LDS meanwhile.
        reads_meanwhile = form.depth > 1 and not form.refills_early and share <= 1 and not staged
        is_crowded = flow.capped > rates.in_flight and not reads_meanwhile
        crowding = 0.9 * max(flow.capped / rates.in_flight - 1, 0.5) * is_crowded
        return replace(flow, work=work, crowding=crowding, turnaround=turnaround)
