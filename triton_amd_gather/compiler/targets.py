"""What each architecture can do. Sources are in docs/hardware.md."""

from dataclasses import dataclass

from ..compat.archs import family

KIB = 1024


@dataclass(frozen=True)
class Target:
    arch: str
    wave_size: int
    lds_bytes: int
    banks: int
    lane_bytes: tuple[int, ...]
    """The sizes of a per-lane async load that fill LDS without gaps, widest first."""
    b128_phase: tuple[int, ...]
    """Lanes that one cycle of a 16-byte LDS read serves."""
    has_tdm: bool = False
    has_split_waits: bool = False
    """gfx12: each kind of memory instruction has its own counter. On gfx9 all vector loads complete in order."""
    has_buffer_to_lds: bool = True
    """gfx9: a wave's load to LDS fills consecutive slots from M0, and has a buffer form."""
    aligns_loads_to_lds: bool = True
    """Whether their global address must be a multiple of their size."""
    has_transposing_reads: bool = False
    rounds_to_bf16: bool = False
    misreads_packed_halves: bool = False
    """An erratum: a packed fp32 instruction whose low half reads certain high halves may give a wrong result."""
    vgprs: int = 512
    """The registers that the waves on one SIMD share, for each lane."""
    simd_waves: int = 8
    granules: tuple[int, int] = (512, 8)
    """A workgroup's LDS and a wave's registers are rounded up to these."""
    streaming_bits: int = 0
    """The cache bits of a load with the `.cg` modifier."""
    in_flight: int = 32 * KIB
    """A wave stalls when the unit's per-lane requests exceed this many bytes. Those of gfx1250's DMA do not count."""
    bytes_ahead: int = 64 * KIB
    """With this many bytes issued ahead on a compute unit, its path to memory is never idle."""
    tiles_ahead: int = 4
    """So many of the shortest iterations last as long as a load from memory."""


_CDNA3_PHASE = (*range(4), *range(20, 24))
_CDNA4_PHASE = (*range(4), *range(12, 16), *range(20, 28))

TARGETS = {
    target.arch: target
    for target in (
        Target("gfx90a", 64, 64 * KIB, 32, (4,), _CDNA3_PHASE, in_flight=16 * KIB),
        Target("gfx942", 64, 64 * KIB, 32, (4,), _CDNA3_PHASE, streaming_bits=3),
        Target(
            "gfx950",
            64,
            160 * KIB,
            64,
            (16, 4),
            _CDNA4_PHASE,
            has_transposing_reads=True,
            rounds_to_bf16=True,
            misreads_packed_halves=True,
            granules=(1280, 8),
            streaming_bits=3,
        ),
        Target(
            "gfx1250",
            32,
            320 * KIB,
            64,
            (16, 8, 4),
            tuple(range(16)),
            has_tdm=True,
            has_split_waits=True,
            has_buffer_to_lds=False,
            aligns_loads_to_lds=False,
            has_transposing_reads=True,
            rounds_to_bf16=True,
            vgprs=1024,
            simd_waves=16,
            granules=(2 * KIB, 16),
            in_flight=26 * KIB,
            bytes_ahead=128 * KIB,
            tiles_ahead=8,
        ),
    )
}


def target_of(arch: str) -> Target | None:
    return TARGETS.get(family(arch))


SIMDS = 4
TDM_IN_FLIGHT = 11
"""More TDM instructions than this in flight in one wave can deadlock the chip."""
TDM_LIST_ROWS = 8
"""The 32-bit indices in one instruction's list. Twice as many 16-bit ones fit."""
TDM_MAX_TILE_DIM = 65535
TDM_PAD_INTERVALS = range(16, 1024 + 1)
TDM_PAD_AMOUNTS = range(8, 512 + 1)
"""In bytes. Sources disagree on the smallest encoding of each, so it is left out."""
MAX_WAIT_COUNT = 63
