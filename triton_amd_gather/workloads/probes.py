"""What the lowering assumes about the hardware, each with a kernel that the real lowering turns into a test of it."""

from dataclasses import dataclass

from . import Workload
from .probe_kernels import SHORT_LIST, UPDATE, gather, scatter

_TDM, _GFX9 = ("gfx1250",), ("gfx90a", "gfx942", "gfx950")


@dataclass(frozen=True)
class Probe:
    assumption: str
    archs: tuple[str, ...]
    workload: Workload


PROBES = {
    "tdm_small_stride": Probe(
        "a TDM gather takes a stride smaller than its row, a base lowered by 2 GiB and a row bound of 2^32-1",
        _TDM,
        gather(),
    ),
    "tdm_column_bound": Probe(
        "the column bound of a TDM gather holds under an unsorted list of rows that are in range",
        _TDM,
        gather("columns"),
    ),
    "tdm_no_row": Probe(
        "a TDM gather writes zeros for a list that repeats the index 2^32-1, under that row bound",
        _TDM,
        gather("tiles"),
    ),
    "tdm_run_row_bound": Probe(
        "a TDM load of evenly spaced rows, aligned to one element, writes zeros past its row bound, even one of zero",
        _TDM,
        gather("pages", pitch=67),
    ),
    "tdm_unaligned_rows": Probe("a TDM gather takes rows that are aligned to one element", _TDM, gather(pitch=67)),
    "tdm_narrow_padding": Probe(
        "a TDM gather pads LDS correctly when its rows are narrow", _TDM, gather(columns=32, dot=True)
    ),
    "tdm_16_bit_list": Probe(
        "bit 30 of a TDM descriptor selects a list of 16 unsigned 16-bit indices when clear",
        _TDM,
        SHORT_LIST,
    ),
    "tdm_scatter_short_list": Probe("a TDM scatter ignores the unused end of its index list", _TDM, scatter(kept=3)),
    "tdm_scatter_column_bound": Probe(
        "the column bound of a TDM scatter holds under an unsorted list of rows that are aligned to one element",
        _TDM,
        scatter(n_cols=59, pitch=67),
    ),
    "async_lane_dropped": Probe(
        "a lane's async load to an address outside LDS is dropped", _TDM, gather("pieces", columns=16, waves=16)
    ),
    "async_unaligned": Probe(
        "a lane's 16-byte async load takes an address that is aligned to one element", _TDM, gather("pieces", pitch=131)
    ),
    "lds_buffer_load": Probe(
        "a buffer load to LDS works, with its base lowered by 2 GiB and offsets past 2^31", _GFX9, gather()
    ),
    "lds_buffer_out_of_range": Probe(
        "a lane of a buffer load to LDS whose offset is out of range writes zeros", _GFX9, gather("rows")
    ),
    "lds_buffer_empty": Probe(
        "a buffer load to LDS from a buffer of no records reads nothing, and is counted", _GFX9, gather("tiles")
    ),
    "lds_global_lanes_off": Probe(
        "a global load to LDS leaves alone the slots of lanes that are switched off",
        _GFX9,
        gather("rows", columns=4, big=True),
    ),
    "lds_global_constant": Probe(
        "a global load to LDS reads a constant in the kernel's binary",
        _TDM + _GFX9,
        gather("pieces", pitch=128, big=True),
    ),
    "masked_index_load": Probe(
        "a buffer load to registers takes offsets past 2^31, and gives zero for one that is out of range",
        _TDM + _GFX9,
        gather("index"),
    ),
    "dma_after_store": Probe(
        "after a barrier, DMA sees what other waves of the workgroup have stored",
        _TDM + _GFX9,
        UPDATE,
    ),
}
