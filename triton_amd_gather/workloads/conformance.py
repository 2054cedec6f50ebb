"""The kernels whose results `check` compares: the workloads, and each call of the language against torch."""

from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

from . import WORKLOADS, Case, Workload

_ROWS, _COLS, _TABLE_ROWS = 32, 64, 20
_REDUCTIONS = {"add": "sum", "max": "amax", "min": "amin"}

# Stock passes the unsorted, out-of-range rows of the descriptor workloads to TDM, which is not safe to try on a GPU.
_SAFE_WORKLOADS = (
    "moe",
    "moe_i64_kmask",
    "moe_explicit",
    "paged_decode_p16",
    "paged_decode_p16_big",
    "paged_prefill_p16",
    "sparse",
    "mxfp4",
    "tile_gather",
    "index_select",
    "embedding_bag",
    "scatter",
)


@triton.jit
def move_rows(Src, Index, Dst, n_rows, ROWS: tl.constexpr, COLS: tl.constexpr, COMBINE: tl.constexpr):
    """Gathers by the first half of Index, and scatters by the second."""
    r = tl.arange(0, ROWS)
    rows = tl.gather(tl.row_view(Src, (n_rows, COLS), COLS, 0, COLS), tl.load(Index + r), 0)
    tl.scatter(tl.row_view(Dst, (n_rows, COLS), COLS, 0, COLS), tl.load(Index + ROWS + r), rows, 0, combine=COMBINE)


@triton.jit
def scatter_in_tile(Src, Index, Dst, ROWS: tl.constexpr, COLS: tl.constexpr, COMBINE: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    tl.store(Dst + at, tl.scatter(tl.load(Dst + at), tl.load(Index + at), tl.load(Src + at), 1, combine=COMBINE))


def _values(rng: np.random.Generator, rows: int, dtype: type) -> np.ndarray:
    """Small integers, whose sum is exact in any order."""
    return rng.integers(-50, 50, (rows, _COLS)).astype(dtype)


def _rows_case(rng: np.random.Generator, dtype: type, combine: str | None) -> Case:
    src, dst = _values(rng, _TABLE_ROWS, dtype), _values(rng, _TABLE_ROWS, dtype)
    index = np.stack([rng.permutation(_ROWS) - 4, rng.permutation(_ROWS) // (2 if combine else 1) - 2])
    reads, writes = torch.from_numpy(index)
    rows = torch.nn.functional.pad(torch.from_numpy(src), (0, 0, 4, _ROWS))[reads + 4]
    kept = (writes >= 0) & (writes < _TABLE_ROWS)
    scatter = (0, writes[kept, None].expand(-1, _COLS), rows[kept])
    before = torch.from_numpy(dst)
    ref = before.scatter_reduce(*scatter, _REDUCTIONS[combine]) if combine else before.scatter(*scatter)
    args = dict(Src=src, Index=index, Dst=dst, n_rows=_TABLE_ROWS)
    return Case(args, dict(ROWS=_ROWS, COLS=_COLS, COMBINE=combine), (1,), "Dst", ref.numpy(), tolerance=0)


def _tile_case(rng: np.random.Generator, dtype: type, combine: str) -> Case:
    src, dst = _values(rng, _ROWS, dtype), _values(rng, _ROWS, dtype)
    index = rng.integers(0, _COLS, src.shape)
    ref = torch.from_numpy(dst).scatter_reduce(1, torch.from_numpy(index), torch.from_numpy(src), _REDUCTIONS[combine])
    args = dict(Src=src, Index=index, Dst=dst)
    return Case(args, dict(ROWS=_ROWS, COLS=_COLS, COMBINE=combine), (1,), "Dst", ref.numpy(), tolerance=0)


def _rows(dtype: type, combine: str | None) -> Workload:
    return Workload(move_rows, partial(_rows_case, dtype=dtype, combine=combine), ("Src", "Dst"))


def _tile(dtype: type, combine: str) -> Workload:
    return Workload(scatter_in_tile, partial(_tile_case, dtype=dtype, combine=combine), ())


CONFORMANCE = {
    "rows_int8": _rows(np.int8, None),
    "rows_float64": _rows(np.float64, None),
    "rows_add_float16": _rows(np.float16, "add"),
    "rows_max_float32": _rows(np.float32, "max"),
    "tile_add_float32": _tile(np.float32, "add"),
    "tile_min_int32": _tile(np.int32, "min"),
} | {name: WORKLOADS[name] for name in _SAFE_WORKLOADS}
