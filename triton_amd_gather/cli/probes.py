"""One small kernel for each thing that the lowering assumes about the hardware and no document promises.

Each has a torch reference, and all but one go through the real lowering. Masked rows and columns point at mapped memory
that holds other values, so a wrong assumption shows as a wrong number wherever that is possible.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.gfx1250 import tdm

from ..workloads import Case, Workload
from ..workloads.peers.tiles import wave_uniform_rows

_TABLE_ROWS, _ROWS, _TILES = 256, 32, 5
_TDM, _GFX9 = ("gfx1250",), ("gfx90a", "gfx942", "gfx950")


@triton.jit
def sum_tiles(Table, Index, Keep, Eye, Out, tiles, live_tiles, n_cols, pitch,
              ROWS: tl.constexpr, COLS: tl.constexpr, MASK: tl.constexpr, DOT: tl.constexpr):  # fmt: skip
    """A weighted sum of gathered tiles. The ring's buffers are reused, so a slot that is not written holds old rows."""
    r, c = tl.arange(0, ROWS), tl.arange(0, COLS)
    total = tl.zeros((ROWS, COLS), tl.float32)
    eye = tl.load(Eye + c[:, None] * COLS + c[None, :])
    for t in range(tiles):
        pointers = Table + tl.load(Index + t * ROWS + r)[:, None] * pitch + c[None, :]
        if MASK == "rows":
            tile = tl.load(pointers, mask=(tl.load(Keep + t * ROWS + r) != 0)[:, None], other=0.0)
        elif MASK == "tiles":
            tile = tl.load(pointers, mask=t < live_tiles, other=0.0)
        elif MASK == "columns":
            tile = tl.load(pointers, mask=c[None, :] < n_cols, other=0.0)
        else:
            tile = tl.load(pointers)
        total = 2 * total + (tl.dot(tile, eye) if DOT else tile.to(tl.float32))
    tl.store(Out + r[:, None] * COLS + c[None, :], total)


@triton.jit
def scatter_tile(Source, Index, Keep, Table, n_cols, pitch, ROWS: tl.constexpr, COLS: tl.constexpr):
    r, c = tl.arange(0, ROWS), tl.arange(0, COLS)
    tile = tl.load(Source + r[:, None] * COLS + c[None, :])
    mask = (tl.load(Keep + r) != 0)[:, None] & (c[None, :] < n_cols)
    tl.store(Table + tl.load(Index + r)[:, None] * pitch + c[None, :], tile, mask=mask)


@triton.jit
def update_then_gather(Table, Index, Out, ROWS: tl.constexpr, COLS: tl.constexpr):
    """The first load leaves the old rows in the caches. Other waves then gather the new ones."""
    r, c = tl.arange(0, ROWS), tl.arange(0, COLS)
    offsets = r[:, None] * COLS + c[None, :]
    tl.store(Table + offsets, tl.load(Table + offsets) + 1)
    tl.debug_barrier()
    tl.store(Out + offsets, tl.load(Table + tl.load(Index + r)[:, None] * COLS + c[None, :]))


@gluon.jit
def gather_by_short_list(Table, Index, Out, n_rows, ROWS: gl.constexpr, COLS: gl.constexpr):
    """In Gluon the index type sets the list's width, whichever the lowering would choose."""
    SHARED: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    BLOCKED: gl.constexpr = gl.BlockedLayout([1, 8], [16, 2], [4, 1], [1, 0])
    table = tdm.make_tensor_descriptor(Table, [n_rows, COLS], [COLS, 1], [ROWS, COLS], SHARED)
    tile = gl.allocate_shared_memory(gl.float16, [ROWS, COLS], SHARED)
    tdm.async_gather(table, gl.load(Index + gl.arange(0, ROWS, wave_uniform_rows(ROWS))), tile)
    tdm.async_wait(0)
    r, c = gl.arange(0, ROWS, gl.SliceLayout(1, BLOCKED)), gl.arange(0, COLS, gl.SliceLayout(0, BLOCKED))
    gl.store(Out + r[:, None] * COLS + c[None, :], tile.load(BLOCKED))


def _table(rng: np.random.Generator, rows: int, pitch: int) -> np.ndarray:
    """Small integers other than zero: every sum is exact, and a missing zero shows."""
    return rng.integers(1, 512, (rows, pitch)).astype(np.float16)


def _gather_case(rng: np.random.Generator, mask: str, columns: int, pitch: int, dot: bool) -> Case:
    table, live_tiles, n_cols = _table(rng, _TABLE_ROWS, pitch), _TILES - 2, columns - 5
    index = rng.integers(0, _TABLE_ROWS, (_TILES, _ROWS)).astype(np.int32)
    keep = rng.integers(0, 2, index.shape).astype(np.int32)
    tiles = torch.from_numpy(table).float()[torch.from_numpy(index).long(), :columns]
    if mask == "rows":
        tiles[torch.from_numpy(keep) == 0] = 0
    elif mask == "tiles":
        tiles[live_tiles:] = 0
    elif mask == "columns":
        tiles[..., n_cols:] = 0
    ref = torch.einsum("t,trc->rc", 2.0 ** torch.arange(_TILES).flip(0), tiles).numpy()
    args = dict(Table=table, Index=index, Keep=keep, Eye=np.eye(columns, dtype=np.float16), Out=np.zeros_like(ref))
    sizes = dict(tiles=_TILES, live_tiles=live_tiles, n_cols=n_cols, pitch=pitch)
    return Case(args | sizes, dict(ROWS=_ROWS, COLS=columns, MASK=mask, DOT=dot), (1,), "Out", ref, tolerance=0)


def _scatter_case(rng: np.random.Generator, kept: int, n_cols: int, pitch: int) -> Case:
    """Of each eight rows, which share an index list, the first `kept` are written."""
    source, table = -_table(rng, _ROWS, 64), _table(rng, _TABLE_ROWS, pitch)
    index, keep = rng.permutation(_TABLE_ROWS)[:_ROWS].astype(np.int32), np.arange(_ROWS) % 8 < kept
    ref = torch.tensor(table)
    ref[:, :n_cols].index_copy_(0, torch.from_numpy(index[keep]).long(), torch.from_numpy(source[keep, :n_cols]))
    args = dict(Source=source, Index=index, Keep=keep.astype(np.int32), Table=table, n_cols=n_cols, pitch=pitch)
    return Case(args, dict(ROWS=_ROWS, COLS=64), (1,), "Table", ref.numpy(), tolerance=0)


def _update_case(rng: np.random.Generator) -> Case:
    table, index = _table(rng, _ROWS, 128), rng.permutation(_ROWS).astype(np.int32)
    ref = (torch.from_numpy(table) + 1).index_select(0, torch.from_numpy(index)).numpy()
    args = dict(Table=table, Index=index, Out=np.zeros_like(table))
    return Case(args, dict(ROWS=_ROWS, COLS=128), (1,), "Out", ref, tolerance=0)


def _short_list_case(rng: np.random.Generator) -> Case:
    """Half of the indices have their top bit set."""
    table, index = _table(rng, 2**16, 16), rng.integers(0, 2**16, 64)
    ref = torch.from_numpy(table).index_select(0, torch.from_numpy(index)).numpy()
    args = dict(Table=table, Index=index.astype(np.int16), Out=np.zeros_like(ref), n_rows=2**16)
    return Case(args, dict(ROWS=64, COLS=16), (1,), "Out", ref, tolerance=0)


def _gather(mask: str = "none", columns: int = 64, pitch: int = 80, dot: bool = False, big: bool = False) -> Workload:
    inputs = partial(_gather_case, mask=mask, columns=columns, pitch=pitch, dot=dot)
    return Workload(sum_tiles, inputs, ("Table",), big=("Table",) if big else ())


def _scatter(kept: int = 8, n_cols: int = 64, pitch: int = 80) -> Workload:
    return Workload(scatter_tile, partial(_scatter_case, kept=kept, n_cols=n_cols, pitch=pitch), ("Table",))


@dataclass(frozen=True)
class Probe:
    assumption: str
    archs: tuple[str, ...]
    workload: Workload


PROBES = {
    "tdm_small_stride": Probe(
        "a TDM gather takes a stride smaller than its row, a base lowered by 2 GiB and a row bound near 2^32",
        _TDM,
        _gather(),
    ),
    "tdm_column_bound": Probe(
        "the column bound of a TDM gather holds under an unsorted list of rows that are in range",
        _TDM,
        _gather("columns"),
    ),
    "tdm_zero_row_bound": Probe(
        "a TDM gather of one repeated index under a row bound of zero writes zeros", _TDM, _gather("tiles")
    ),
    "tdm_unaligned_rows": Probe("a TDM gather takes rows that are aligned to one element", _TDM, _gather(pitch=67)),
    "tdm_narrow_padding": Probe(
        "a TDM gather pads LDS correctly when its rows are narrow", _TDM, _gather(columns=32, dot=True)
    ),
    "tdm_16_bit_list": Probe(
        "bit 30 of a TDM descriptor selects a list of 16 unsigned 16-bit indices when clear",
        _TDM,
        Workload(gather_by_short_list, _short_list_case, ("Table",)),
    ),
    "tdm_scatter_short_list": Probe("a TDM scatter ignores the unused end of its index list", _TDM, _scatter(kept=3)),
    "tdm_scatter_column_bound": Probe(
        "the column bound of a TDM scatter holds under an unsorted list of rows that are aligned to one element",
        _TDM,
        _scatter(n_cols=59, pitch=67),
    ),
    "lds_buffer_load": Probe(
        "a buffer load to LDS works, with its base lowered by 2 GiB and offsets past 2^31", _GFX9, _gather()
    ),
    "lds_buffer_out_of_range": Probe(
        "a lane of a buffer load to LDS whose offset is out of range writes zeros", _GFX9, _gather("rows")
    ),
    "lds_buffer_empty": Probe(
        "a buffer load to LDS from a buffer of no records reads nothing, and is counted", _GFX9, _gather("tiles")
    ),
    "lds_global_lanes_off": Probe(
        "a global load to LDS leaves alone the slots of lanes that are switched off", _GFX9, _gather("rows", big=True)
    ),
    "dma_after_store": Probe(
        "after a barrier, DMA sees what other waves of the workgroup have stored",
        _TDM + _GFX9,
        Workload(update_then_gather, _update_case, ("Table",)),
    ),
}
