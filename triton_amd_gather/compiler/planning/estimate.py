"""Estimates cycles in the timing model's three regimes, from its parameters and before any code exists.

It knows four things: a unit's throughput, memory's latency, what is in flight during it, and how many workgroups fill
each other's stalls. That ranks two ways to run one loop. It does not predict either's time closely.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..targets import SIMDS, TDM_STORE_BYTES
from .banks import conflicts
from .copies import Candidate
from .demand import Demand
from .engine import CompileOptions, Copy
from .plan import Form

SHORT_LOOP = 8
"""The iterations over which what happens only once is spread."""
_LANE_LOAD = 4
"""Instructions for each per-lane load: it, its address, its mask, and its place in LDS."""
_BARRIER = 6
"""Instructions around each barrier."""
_TDM_LOAD = 4
"""The vector cycles of each TDM instruction."""


@dataclass(frozen=True)
class Flow:
    """One workgroup's iteration."""

    bytes: int
    capped: int
    """Those of the bytes that count against the limit in flight."""
    ahead: float
    """Tiles in flight while it works."""
    work: float
    """Its cycles, if it is alone and memory takes no time."""
    busiest: float
    """Of those, the cycles of the unit that it uses most."""
    resident: int
    chain: int = 1
    """The loads that a tile takes, each of which needs the one before."""
    stalls: float = 0
    """Latencies for which the work stands still."""
    turnaround: float = 0
    """From a tile's arrival to the start of the next copy."""

    def cycles(self, options: CompileOptions) -> dict[str, float]:
        rates = options.target.rates
        return {
            "hbm": self._cycles(rates.hbm_bytes, rates.hbm_latency, rates.in_flight, self.resident),
            "latency": self._cycles(rates.l2_bytes, rates.hbm_latency, rates.in_flight, 1),
            "cached": self._cycles(rates.l2_bytes, rates.l2_latency, rates.in_flight, self.resident),
        }

    def _cycles(self, bandwidth: float, latency: int, in_flight: int, resident: int) -> float:
        stream = max(self.bytes / bandwidth, self.capped / in_flight * latency)
        trip = max(self.chain * latency + self.bytes / bandwidth + self.turnaround, stream)
        work = self.work + self.stalls * latency
        alone = max(work, trip / self.ahead) if self.ahead else work + trip
        # A workgroup starts with its indices and its first tiles, and stalls while those exceed the limit in flight.
        start = latency * (1 + max(self.capped * self.ahead / in_flight, 1)) / SHORT_LOOP
        # The nearer two bounds are, the more often each holds up the other.
        return float((max(stream, self.busiest) ** 6 + (alone / resident) ** 6) ** (1 / 6)) + start / resident


def resident(lds_bytes: float, registers: float, options: CompileOptions) -> int:
    """How many workgroups share a compute unit. None does, if it asks too much."""
    target = options.target
    waves = min(target.simd_waves, target.vgprs // registers)
    return int(min(waves * SIMDS // options.waves, target.lds_bytes // max(lds_bytes, 1)))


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
    ours = Flow(loaded + size, 0, 0, work, port, max(resident(size, 32, options), 1), 1 + is_loaded, stalls=1)
    touched = loaded + waste * size
    stock = Flow(loaded + size, touched, 0, 0, touched / rates.l2_bytes, max(resident(0, registers, options), 1))
    return ours, replace(stock, chain=1 + is_loaded, stalls=is_loaded)


@dataclass(frozen=True)
class Loop:
    """A loop with the tiles that a ring would move."""

    demand: Demand
    tiles: Sequence[Candidate]
    options: CompileOptions
    left_out: int = 0
    """The matrix operands that stay out of the ring, and so lose stock's prefetch."""

    @property
    def bytes(self) -> int:
        return sum(tile.bytes for tile in self.tiles)

    @property
    def staged(self) -> int:
        """The bytes that go through registers."""
        return sum(tile.bytes for tile in self.tiles if not tile.engine.is_dma)

    @property
    def read(self) -> float:
        """The bytes that one wave reads from LDS."""
        return sum(t.bytes / n for t in self.tiles for n in [r.parts for r in t.readers] or [self.options.waves])

    def slowdown(self, copies: Sequence[Copy]) -> float:
        """How many times as long bank conflicts make those reads."""
        target, pairs = self.options.target, zip(self.tiles, copies, strict=True)
        extra = sum(t.bytes / r.parts * conflicts(c.layout, (r,), target) for t, c in pairs for r in t.readers)
        return 1 + extra / self.read

    def registers(self, form: Form) -> float:
        options = self.options
        held = min((1 + form.refills_early) / form.slices, 1) if form.slices else 1 if form.refills_early else 1 / 2
        return self.demand.registers + (held * self.read + self.staged / options.waves) / (4 * options.target.wave_size)

    def ours(self, form: Form, tile_bytes: int, slowdown: float) -> Flow:
        options = self.options
        staged = self.staged
        capped = staged if options.target.has_tdm else self.bytes
        ahead = float(form.distance)
        if form.slices:  # the wait for the next tile comes in the last phase
            ahead -= 1 - 1 / (2 * form.slices) if form.refills_early else 1 / (2 * form.slices)
        if 4 * staged > self.bytes:  # registers hold one tile
            ahead = 1 if 4 * staged > 3 * self.bytes else min(ahead, 1)
        if any(tile.access.streams_indices for tile in self.tiles):  # they are loaded only one iteration before
            ahead = min(ahead, 1)
        scratch = self.demand.scratch * (form.distance > 0 or len(self.tiles) == 1)
        count = resident(form.depth * tile_bytes + scratch, self.registers(form), options)
        flow = self._flow(form, sum(map(self._issue, self.tiles)), capped, ahead, count, slowdown)
        return replace(flow, stalls=flow.stalls + self.left_out)

    def stocks(self, stages: int, ping_pong_slices: int) -> Flow:
        """Stock's pipeliner takes plain loads that feed a dot: by DMA on gfx950 and gfx1250, else through registers."""
        options, accesses = self.options, [tile.access for tile in self.tiles]
        operands = [tile.bytes for tile in self.tiles if tile.feeds_dot]
        is_piped = stages > 1 and operands and all(access.op.name != "tt.gather" for access in accesses)
        in_lds = self.bytes if is_piped else max(operands, default=0)  # without a pipeline, they take turns
        by_dma = is_piped and 16 in options.target.lane_bytes
        buffers = stages if by_dma else max(stages - 1, 1)
        registers = self.registers(Form(2)) + (0 if by_dma else self.bytes / (4 * options.threads))
        count = max(resident(buffers * in_lds, registers, options), 1)
        loads = sum(t.bytes * t.access.repeats[0] * t.access.repeats[1] / t.access.aligned_bytes for t in self.tiles)
        issue = loads / options.threads * _LANE_LOAD * options.target.rates.issue
        capped = 0 if by_dma and options.target.has_tdm else self.bytes
        form = Form(buffers, not by_dma, ping_pong_slices) if ping_pong_slices else Form(1)
        flow = self._flow(form, issue, capped, (stages - 1) * bool(is_piped), count)
        chain = 1 + any(access.loads_indices_in_loop for access in accesses)
        # On gfx950 it issues the next tile before it waits for this one.
        return replace(flow, chain=chain, turnaround=0 if by_dma and capped else flow.turnaround)

    def _issue(self, tile: Candidate) -> float:
        options, target = self.options, self.options.target
        if not tile.engine.lane_bytes:
            return _TDM_LOAD * (tile.engine.queued(tile.access, options)[1] or 0)
        count = -(-tile.bytes // (tile.engine.lane_bytes * options.threads)) * _LANE_LOAD
        # Without transposing reads, a column is read by single bytes and put together. Stock transposes as it writes.
        if tile.access.element_bytes == 1 and tile.access.repeats == (1, 1) and not target.has_transposing_reads:
            count += sum(2 * tile.bytes // (r.parts * target.wave_size) for r in tile.readers if not r.along_row)
        return count * target.rates.issue

    def _flow(self, form: Form, issue: float, capped: int, ahead: float, resident: int, slowdown: float = 1) -> Flow:
        options, rates = self.options, self.options.target.rates
        share = options.waves / SIMDS
        matrix, vector = self.demand.matrix * max(share, 1), (self.demand.vector + issue) * max(share, 1)
        reads = slowdown * self.read * options.waves / (4 * options.target.banks)
        busiest = max(max(matrix, vector) * min(share, 1), reads + self.bytes / (4 * options.target.banks))
        if slices := form.slices:
            early = [1] * (slices - 2) + [2, 0] if form.refills_early else [1] * slices
            phases = [n * reads / slices + 2 * rates.lds_latency for n in early]
            phases[-1 if form.refills_early else 0] += vector + self.staged / (4 * options.target.banks)
            work = sum(max(cycles, matrix / slices) + 2 * _BARRIER * rates.issue for cycles in phases)
            return Flow(self.bytes, capped, ahead, work, max(busiest, work / 1.5), resident)
        # Reads that need not all come first overlap the arithmetic in part.
        barriers = 2 if form.refills_early or form.depth == 1 else 1
        work = matrix + vector + reads / (1 if form.refills_early else 2) + barriers * rates.lds_latency
        stalls, turnaround = max(capped / rates.in_flight - 1, 0), reads / 2 + rates.lds_latency
        turnaround += (reads / 2 + 2 * rates.lds_latency) * form.refills_early
        return Flow(self.bytes, capped, ahead, work, busiest, resident, stalls=stalls, turnaround=turnaround)
