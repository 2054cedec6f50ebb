"""The kernels of the hardware probes, with their inputs and torch references.

Masked rows and columns point at mapped memory that holds other values, so that a wrong assumption shows as a wrong
number wherever that is possible.
"""

from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

from . import Case, Workload

_TABLE_ROWS, _ROWS, _TILES, _PAGE = 256, 32, 5, 16


@triton.jit
def sum_tiles(Table, Index, Keep, Eye, Out, length, live_rows, n_cols, pitch, PAGE: tl.constexpr,
              ROWS: tl.constexpr, COLS: tl.constexpr, MASK: tl.constexpr, DOT: tl.constexpr):  # fmt: skip
    """A weighted sum of gathered tiles. The ring's buffers are reused, so a slot that is not written holds old rows."""
    r, c = tl.arange(0, ROWS), tl.arange(0, COLS)
    total = tl.zeros((ROWS, COLS), tl.float32)
    eye = tl.load(Eye + c[:, None] * COLS + c[None, :])
    for start in range(0, length, ROWS):
        at = start + r
        if MASK == "index":
            rows = tl.load(Index + at, mask=tl.load(Keep + at) != 0, other=0)
        elif MASK == "pages":
            rows = tl.load(Index + at // PAGE, mask=at < length, other=0) * PAGE + at % PAGE
        else:
            rows = tl.load(Index + at)
        pointers = Table + rows[:, None] * pitch + c[None, :]
        if MASK == "pieces":  # which TDM cannot express
            pointers += (c // 8 * 8)[None, :]
        if MASK == "rows" or MASK == "pieces":
            tile = tl.load(pointers, mask=(tl.load(Keep + at) != 0)[:, None], other=0.0)
        elif MASK == "pages":
            tile = tl.load(pointers, mask=(at < length)[:, None], other=0.0)
        elif MASK == "tiles":
            tile = tl.load(pointers, mask=start < live_rows, other=0.0)
        elif MASK == "columns":
            tile = tl.load(pointers, mask=c[None, :] < n_cols, other=0.0)
        else:
            tile = tl.load(pointers)
        total = 2 * total + (tl.dot(tile, eye) if DOT else tile.to(tl.float32))
    tl.store(Out + r[:, None] * COLS + c[None, :], total)


@triton.jit
def sum_columns(Table, Index, Out, pitch, ROWS: tl.constexpr, COLS: tl.constexpr):
    """One list serves the whole loop, so the lowering packs it into 16 bits."""
    r, c = tl.arange(0, ROWS), tl.arange(0, COLS)
    pointers = Table + tl.load(Index + r)[:, None] * pitch + c[None, :]
    total = tl.zeros((ROWS, COLS), tl.float32)
    for start in range(0, pitch, COLS):
        total += tl.load(pointers + start).to(tl.float32)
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


def _table(rng: np.random.Generator, rows: int, pitch: int) -> np.ndarray:
    """Small integers other than zero: every sum is exact, and a missing zero shows."""
    return rng.integers(1, 512, (rows, pitch)).astype(np.float16)


def _gather_case(rng: np.random.Generator, mask: str, columns: int, pitch: int, dot: bool) -> Case:
    table, length, live_rows, n_cols = _table(rng, _TABLE_ROWS, pitch), _TILES * _ROWS - 21, 3 * _ROWS, columns - 5
    index = rng.integers(0, _TABLE_ROWS // (_PAGE if mask == "pages" else 1), _TILES * _ROWS).astype(np.int32)
    keep, at = rng.integers(0, 2, index.shape).astype(np.int32), np.arange(len(index))
    rows = {"index": index * keep, "pages": index[at // _PAGE] * _PAGE + at % _PAGE}.get(mask, index)
    kept_rows = {"rows": keep != 0, "pieces": keep != 0, "pages": at < length, "tiles": at < live_rows}.get(
        mask, at >= 0
    )
    tiles = torch.from_numpy(table).float().index_select(0, torch.from_numpy(rows))
    tiles = tiles[:, (c := torch.arange(columns)) + c // 8 * 8 * (mask == "pieces")]
    tiles[torch.from_numpy(~kept_rows)] = 0
    if mask == "columns":
        tiles[:, n_cols:] = 0
    tiles = tiles.unflatten(0, (_TILES, _ROWS))
    ref = torch.einsum("t,trc->rc", 2.0 ** torch.arange(_TILES).flip(0), tiles).numpy()
    args = dict(Table=table, Index=index, Keep=keep, Eye=np.eye(columns, dtype=np.float16), Out=np.zeros_like(ref))
    sizes = dict(length=length, live_rows=live_rows, n_cols=n_cols, pitch=pitch)
    consts = dict(PAGE=_PAGE, ROWS=_ROWS, COLS=columns, MASK=mask, DOT=dot)
    return Case(args | sizes, consts, (1,), "Out", ref, tolerance=0)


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
    table, index = _table(rng, 2**16, 32), rng.integers(0, 2**16, 64).astype(np.int32)
    ref = torch.from_numpy(table).index_select(0, torch.from_numpy(index)).float().unflatten(1, (2, 16)).sum(1).numpy()
    args = dict(Table=table, Index=index, Out=np.zeros_like(ref), pitch=32)
    return Case(args, dict(ROWS=64, COLS=16), (1,), "Out", ref, tolerance=0)


def gather(
    mask: str = "none", columns: int = 64, pitch: int = 80, dot: bool = False, big: bool = False, waves: int = 4
) -> Workload:
    inputs = partial(_gather_case, mask=mask, columns=columns, pitch=pitch, dot=dot)
    return Workload(
        sum_tiles, inputs, ("Table",), big=("Table",) if big else (), options={"num_warps": waves, "num_stages": 3}
    )


def scatter(kept: int = 8, n_cols: int = 64, pitch: int = 80) -> Workload:
    return Workload(scatter_tile, partial(_scatter_case, kept=kept, n_cols=n_cols, pitch=pitch), ("Table",))


SHORT_LIST = Workload(sum_columns, _short_list_case, ("Table",))
UPDATE = Workload(update_then_gather, _update_case, ("Table",))
