"""The `Flow` of a loop as stock would compile it. Its rules are those of Triton's LowerLoops.cpp for AMD."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..analysis.access import RowAccess
from ..analysis.consumers import Users
from ..analysis.tracing import REREADS
from ..ir import Module
from ..ir.encodings import BlockedEncoding, encoding_of
from .copies import Candidate
from .demand import REDUCTION_BYTES
from .engine import CompileOptions
from .estimate import LANE_LOAD, READ_BYTES, Loop
from .flow import Flow, resident
from .plan import Form

_SECTOR = 64
_WIDE_ADDRESS = 18
"""The further instructions of a load whose offsets need 64 bits."""
_INDEX_WAIT = 600
"""The cycles that an iteration spends on indices, from their load to the addresses."""
_VECTOR_WAIT = 300
"""Those that it spends waiting for a vector, such as of scales."""
_REREAD = 2.4
"""The weight of each further wave that reads the whole of a dot's operands, and repeats its work."""
_LATE = 0.18
"""The share of an iteration that passes before it starts its loads to registers."""


class Way(Enum):
    DMA = auto()
    STAGED = auto()
    """Loaded an iteration ahead, and written to a buffer at that iteration's end."""
    HELD = auto()
    """Loaded an iteration ahead, and kept in registers."""
    IN_PLACE = auto()


@dataclass(frozen=True)
class StockLoad:
    tile: Candidate
    way: Way
    bytes: int
    """With every repeated element."""
    vector: int
    """The bytes of one lane's load."""
    sectors: float
    """The bytes that its instructions take from the first-level cache, which serves whole sectors."""
    uses_lds: bool
    is_wide: bool
    """Whether its offsets need 64 bits."""


def stock_load(tile: Candidate, stages: int, users: Users, module: Module, options: CompileOptions) -> StockLoad:
    access = tile.access
    size, (vector, lanes) = tile.bytes * _repeats(access, module), _along_a_row(access, module)
    used = min(access.row_bytes, _SECTOR)
    followers = users.get(access.op.result, [])
    is_buffered = all(op.name in ("ttg.convert_layout", "ttg.local_alloc") for op in followers)
    then = {op.name for follower in followers for result in follower.results for op in users.get(result, ())}
    if stages < 2 or not tile.feeds_dot or access.op.name == "tt.gather":
        way = Way.IN_PLACE
    elif vector < 4:  # it leaves narrow loads alone, but for scales
        way = Way.STAGED if is_buffered and "tt.dot" not in then else Way.IN_PLACE
    elif is_buffered:  # a transposed tile gets DMA only if one dot reads it, in several waves
        is_plain = "tt.trans" not in then or (
            len(followers) == 1 and all(r.parts < options.waves for r in tile.readers)
        )
        way = Way.DMA if 16 in options.target.lane_bytes and is_plain else Way.STAGED
    else:
        way = Way.HELD
    is_wide = not access.has_small_table
    return StockLoad(tile, way, size, vector, size * used / min(vector * lanes, used), is_buffered, is_wide)


def _repeats(access: RowAccess, module: Module) -> int:
    """How often each element is loaded. A lane loads it once for the neighbours that repeat it."""
    layout = encoding_of(access.op.result, module)
    runs = layout.run if isinstance(layout, BlockedEncoding) else (1, 1)
    return math.prod(max(count // run, 1) for count, run in zip(access.repeats, runs, strict=False))


def _along_a_row(access: RowAccess, module: Module) -> tuple[int, int]:
    """The bytes of a lane's load, and the lanes that load from one row."""
    layout, axis = encoding_of(access.op.result, module), access.column_axis
    vector = min(access.aligned_bytes, access.masked_bytes) if access.repeats[axis] == 1 else access.element_bytes
    if access.op.name in REREADS or not isinstance(layout, BlockedEncoding):
        return vector, _SECTOR
    return min(vector, layout.run[axis] * access.element_bytes), layout.lanes[axis]


def stock_flow(loop: Loop, loads: Sequence[StockLoad], stages: int, ping_pong_slices: int, loads_vectors: bool) -> Flow:
    options, target, ways = loop.options, loop.options.target, {load.way for load in loads}
    buffers, all_by_dma = stages if Way.DMA in ways else max(stages - 1, 1), ways == {Way.DMA}
    form = Form(buffers, Way.DMA not in ways, ping_pong_slices) if ping_pong_slices else Form(1 + all_by_dma)
    instructions = sum(
        max(x.bytes / x.vector / options.threads, 1) * (LANE_LOAD + _WIDE_ADDRESS * x.is_wide) for x in loads
    )
    capped = sum(load.tile.bytes for load in loads if load.way is not Way.DMA or not target.has_tdm)
    instructions += (buffers > 1 and not target.has_tdm) * loop.read / READ_BYTES / 2
    in_lds = [load for load in loads if load.uses_lds]
    # Where we share a dot among waves, each of stock's reads all of its operands.
    read = sum(loop.read_of(load.tile) for load in in_lds) * (1 + _REREAD * (loop.demand.sharers - 1))
    flow = loop.flow(form, instructions, capped, _held(in_lds), read)
    work = (
        flow.work
        + _INDEX_WAIT * any(load.tile.access.loads_indices_in_loop for load in loads)
        + _VECTOR_WAIT * loads_vectors
    )
    # A wait for a load to registers is one for all that came before.
    ahead = 0 if Way.IN_PLACE in ways else stages - 1 if all_by_dma else 1
    if all_by_dma:  # With two buffers on gfx950, it issues the next tile before it waits for this one.
        turnaround = flow.turnaround * (target.has_tdm or stages > 2)
    else:
        turnaround = _LATE * work * bool(ahead and not ping_pong_slices)
    port = sum(load.sectors for load in loads) / target.rates.l2_bytes
    return replace(
        flow,
        ahead=ahead,
        work=work,
        units=(*flow.units, port),
        resident=max(resident(_lds_bytes(loop, loads, buffers), _registers(loop, loads), options), 1),
        chain=1 + loop.streams_indices,
        turnaround=turnaround + port - loop.bytes / target.rates.l2_bytes,
    )


def _held(loads: Sequence[StockLoad]) -> int:
    """The bytes that go through registers."""
    return sum(load.bytes for load in loads if load.way is not Way.DMA)


def _lds_bytes(loop: Loop, loads: Sequence[StockLoad], buffers: int) -> float:
    """Operands that have no buffer change their layout through LDS, one after another."""
    buffered = sum(load.bytes for load in loads if load.way in (Way.DMA, Way.STAGED))
    padding = any(load.way is Way.DMA for load in loads) * (1 + loop.options.target.has_tdm) / 32
    converted = [load.bytes for load in loads if load.way is Way.IN_PLACE and load.uses_lds]
    return buffers * buffered * (1 + padding) + max(
        [loop.demand.scratch * (loop.demand.scratch > REDUCTION_BYTES), *converted]
    )


def _registers(loop: Loop, loads: Sequence[StockLoad]) -> float:
    """On the low side: it is safer to expect too many of stock's workgroups than too few."""
    options, demand = loop.options, loop.demand
    operands = 0.75 * loop.read / max(demand.dots, 1) / (4 * options.target.wave_size)
    addresses = sum(load.bytes / load.vector for load in loads) * (1 + options.target.has_tdm)
    return demand.registers + operands + (_held(loads) / 4 + addresses) / options.threads
