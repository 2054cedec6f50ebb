"""The ways in which people write a row gather, each with its meaning in torch.

An idiom gives one 32 x 32 tile for each step `k` of a loop up to `n`. `T` is a table with rows of `s` elements, and
`Idx` a list of its rows. The reference gets the same names, and `r`, which is 0 to 31.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import triton
import triton.language as tl


@dataclass(frozen=True)
class Idiom:
    title: str
    tile: triton.JITFunction
    reference: Callable
    n: int = 96
    index: torch.dtype = torch.int32
    padding: int | None = None  # Takes the place of every fifth index.
    on_the_right: bool = False
    by_lanes: bool = False  # TDM cannot express it, so gfx1250 loads lane by lane.
    overlaps: bool = True
    cut_bytes: int = 0  # A load to LDS takes whole vectors, so the ends of rows inside one go through registers.


IDIOMS: dict[str, Idiom] = {}


def idiom(title, reference, **details):
    def register(function):
        IDIOMS[function.__name__] = Idiom(title, triton.jit(function), reference, **details)

    return register


@triton.jit
def R():
    return tl.arange(0, 32)


@triton.jit
def rows_at(T, i, s, k):
    return T + i[:, None] * s + (k + R())[None, :]


def across(T, i, k):
    return T[i.long(), k : k + 32]


def fixed_rows(T, Idx, r, k, n):
    return across(T, Idx[r], k)


def listed_rows(T, Idx, r, k, n):
    return across(T, Idx[k + r], 0)


def kept(T, i, keep, other=0.0, k=0):
    return torch.where(keep[:, None], across(T, i.long() * keep, k), other)


# Indices --------------------------------------------------------------------------------------------------------------


def _index_of_any_type(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + k + R()), s, 0))


for _name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"):
    IDIOMS[f"{_name}_index"] = Idiom(
        f"{_name} indices, loaded in the loop",
        triton.jit(_index_of_any_type),
        lambda T, Idx, r, k, n: across(T, Idx.long()[k + r], 0),
        index=getattr(torch, _name),
    )


@idiom("the same rows at each step", fixed_rows)
def along_m(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + R()), s, k))


@idiom("rows along N", lambda T, Idx, r, k, n: across(T, Idx[r], k).T, on_the_right=True)
def along_n(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + R())[None, :] * s + (k + R())[:, None])


@idiom("rows along the reduction", listed_rows, on_the_right=True)
def along_the_reduction(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + k + R()), s, 0))


@idiom("index split from pairs", lambda T, Idx, r, k, n: across(T, Idx.long()[(k + 2 * r + 1) % 96], 0))
def split_from_pairs(T, Idx, k, n, s):
    pairs = tl.load(Idx + (k + tl.join(2 * R(), 2 * R() + 1)) % 96)
    return tl.load(rows_at(T, tl.split(pairs)[1], s, 0))


@idiom("index widened to 64 bits", listed_rows)
def widened(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + k + R()).to(tl.int64), s, 0))


@idiom("index widened after `[:, None]`", listed_rows)
def widened_after_expand_dims(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + k + R())[:, None].to(tl.int64) * s + R()[None, :])


@idiom("index divided", lambda T, Idx, r, k, n: across(T, (Idx[r] + 3) // 3, k))
def divided(T, Idx, k, n, s):
    return tl.load(rows_at(T, (tl.load(Idx + R()) + 3) // 3, s, k))


@idiom("index wrapped after `[:, None]`", lambda T, Idx, r, k, n: across(T, Idx[k + r] % (n // 8) + 1, 0))
def wrapped_after_expand_dims(T, Idx, k, n, s):
    return tl.load(T + (tl.load(Idx + k + R())[:, None] % (n // 8) + 1) * s + R()[None, :])


@idiom("index selected", lambda T, Idx, r, k, n: across(T, Idx[k + r].where(Idx[k + r] >= 0, 7), 0), padding=-1)
def selected(T, Idx, k, n, s):
    i = tl.load(Idx + k + R())
    return tl.load(rows_at(T, tl.where(i >= 0, i, 7), s, 0))


@idiom("index of an index", lambda T, Idx, r, k, n: across(T, Idx[Idx[k + r]], 0))
def looked_up_twice(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + tl.load(Idx + k + R())), s, 0))


@idiom("index loaded as a column", listed_rows)
def index_loaded_as_a_column(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + k + R()[:, None]) * s + R()[None, :])


@idiom("index loaded through a pointer broadcast to 2-D", listed_rows)
def index_pointer_broadcast(T, Idx, k, n, s):
    return tl.load(T + tl.load(tl.broadcast_to(Idx + k + R()[:, None], (32, 32))) * s + R()[None, :])


@idiom("index from float arithmetic", lambda T, Idx, r, k, n: across(T, Idx[k + r] // 2 + 1, 0), overlaps=False)
def index_from_floats(T, Idx, k, n, s):
    return tl.load(rows_at(T, (tl.load(Idx + k + R()) * 0.5).to(tl.int32) + 1, s, 0))


@idiom("one index for the whole tile", lambda T, Idx, r, k, n: across(T, Idx[k // 32] % 32 + 1 + r, 0))
def scalar_index(T, Idx, k, n, s):
    return tl.load(rows_at(T + (tl.load(Idx + k // 32) % 32 + 1) * s, R(), s, 0))


# Addresses ------------------------------------------------------------------------------------------------------------


def _paged(T, Idx, r, k, n):
    t = k + r
    keep = t < n
    return T.flatten()[((Idx[t // 4] * T.shape[1] + t % 4 * 48)[:, None] + r)].where(keep[:, None], 0)


@idiom("`page * s0 + slot * s1`, with run-time strides", _paged, n=83)
def paged(T, Idx, k, n, s):
    t = k + R()
    offsets = tl.load(Idx + t // 4, mask=t < n, other=0) * s + t % 4 * (s - 208)
    return tl.load(T + offsets[:, None] + R()[None, :], mask=(t < n)[:, None], other=0.0)


@idiom("head and split-K offsets", lambda T, Idx, r, k, n: across(T, Idx[r], 64 + n + k))
def head_and_split_offsets(T, Idx, k, n, s):
    head, split = tl.program_id(0) + 1, tl.program_id(1) + 1
    return tl.load(rows_at(T + head * 64, tl.load(Idx + R()), s, split * n + k))


@idiom("one row read in two pieces", lambda T, Idx, r, k, n: across(T, Idx[k + r], 0) - across(T, Idx[k + r], 32))
def two_pieces(T, Idx, k, n, s):
    i = tl.load(Idx + k + R())
    return tl.load(rows_at(T, i, s, 0)) - tl.load(rows_at(T, i, s, 32))


@idiom("loaded transposed", lambda T, Idx, r, k, n: across(T, Idx[k + r], 0).T)
def loaded_transposed(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + k + R())[None, :] * s + R()[:, None])


@idiom("transposed after the load", lambda T, Idx, r, k, n: across(T, Idx[k + r], 0).T)
def transposed_after(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + k + R()), s, 0)).T


@idiom(
    "`[pages, slots, columns]`, reshaped", lambda T, Idx, r, k, n: across(T, Idx[k // 8 + r // 8] % 48 + 1 + r % 8, 0)
)
def reshaped_pages(T, Idx, k, n, s):
    rows = (tl.load(Idx + k // 8 + tl.arange(0, 4)) % 48 + 1)[:, None] + tl.arange(0, 8)[None, :]
    return tl.load(T + rows[:, :, None] * s + R()[None, None, :]).reshape(32, 32)


@idiom("columns wrapped with `%`", lambda T, Idx, r, k, n: T[Idx[r].long()][:, (k + r) % n], n=80, by_lanes=True)
def wrapped_columns(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + R())[:, None] * s + ((k + R()) % n)[None, :])


@idiom("repeated elements", lambda T, Idx, r, k, n: T[Idx[r].long()][:, (k + r) // 2])
def columns_in_pairs(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + R())[:, None] * s + ((k + R()) // 2)[None, :])


@idiom("a row in pieces", lambda T, Idx, r, k, n: T[Idx[k + r].long()][:, r // 8 * 64 + r % 8], by_lanes=True)
def row_in_pieces(T, Idx, k, n, s):
    return tl.load(T + tl.load(Idx + k + R())[:, None] * s + (R() // 8 * 64 + R() % 8)[None, :])


@idiom("row pointers loaded from memory", listed_rows, index=torch.int64)
def pointers_from_integers(T, Idx, k, n, s):
    rows = (T.to(tl.int64) + tl.load(Idx + k + R()) * s * 2).to(tl.pointer_type(tl.float16))
    return tl.load(tl.multiple_of(rows, 16)[:, None] + R()[None, :])


# Masks ----------------------------------------------------------------------------------------------------------------


@idiom("row mask from a bound", lambda T, Idx, r, k, n: kept(T, Idx[k + r], k + r < n), n=83)
def bound_mask(T, Idx, k, n, s):
    ok = k + R() < n
    return tl.load(rows_at(T, tl.load(Idx + k + R(), mask=ok), s, 0), mask=ok[:, None], other=0.0)


@idiom("row mask from a sentinel", lambda T, Idx, r, k, n: kept(T, Idx[r], Idx[r] < n, k=k), padding=2**20)
def sentinel_mask(T, Idx, k, n, s):
    i = tl.load(Idx + R())
    return tl.load(rows_at(T, i, s, k), mask=i[:, None] < n, other=0.0)


@idiom("row mask from -1, anywhere", lambda T, Idx, r, k, n: kept(T, Idx[k + r], Idx[k + r] != -1), padding=-1)
def minus_one_mask(T, Idx, k, n, s):
    i = tl.load(Idx + k + R())
    return tl.load(rows_at(T, i, s, 0), mask=(i != -1)[:, None], other=0.0)


@idiom("column mask that shrinks", lambda T, Idx, r, k, n: across(T, Idx[r], k) * (r < n - k), n=80)
def shrinking_column_mask(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + R()), s, k), mask=R()[None, :] < n - k, other=0.0)


@idiom(
    "column bound that cuts a vector",
    lambda T, Idx, r, k, n: across(T, Idx[r], k) * (k + r < n),
    n=83,
    cut_bytes=32 * 16,
)
def odd_column_bound(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + R()), s, k), mask=(k + R() < n)[None, :], other=0.0)


def _both(other):
    return lambda T, Idx, r, k, n: kept(T, Idx[r], Idx[r] >= 0, other, k).where(k + r < n, other)


@idiom("row and column masks", _both(0.0), n=80, padding=-1)
def both_masks(T, Idx, k, n, s):
    i = tl.load(Idx + R())
    return tl.load(rows_at(T, i, s, k), mask=(i >= 0)[:, None] & (k + R() < n)[None, :], other=0.0)


@idiom("a non-zero `other`", _both(2.5), n=80, padding=-1)
def nonzero_other(T, Idx, k, n, s):
    i = tl.load(Idx + R())
    return tl.load(rows_at(T, i, s, k), mask=(i >= 0)[:, None] & (k + R() < n)[None, :], other=2.5)


@idiom("a tensor as `other`", lambda T, Idx, r, k, n: kept(T, Idx[k + r], Idx[k + r] >= 0, r + k), padding=-1)
def tensor_other(T, Idx, k, n, s):
    i = tl.load(Idx + k + R())
    return tl.load(rows_at(T, i, s, 0), mask=(i >= 0)[:, None], other=(R() + k)[None, :].to(tl.float16))


@idiom("a mask with no `other`", lambda T, Idx, r, k, n: kept(T + 1, Idx[k + r], Idx[k + r] >= 0), padding=-1)
def no_other(T, Idx, k, n, s):
    i = tl.load(Idx + k + R())
    return tl.where((i >= 0)[:, None], tl.load(rows_at(T, i, s, 0), mask=(i >= 0)[:, None]) + 1, 0)


@idiom(
    "a mask that mixes rows and columns",
    lambda T, Idx, r, k, n: across(T, Idx[r], k) * (r < (r[:, None] % 3) * 16),
    by_lanes=True,
)
def mixed_mask(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + R()), s, k), mask=R()[None, :] < R()[:, None] % 3 * 16, other=0.0)


# Between the load and the dot -----------------------------------------------------------------------------------------


@idiom("dequantized by gathered scales", lambda T, Idx, r, k, n: (across(T, Idx[r], k) - 1) * Idx[Idx[r]][:, None])
def dequantized(T, Idx, k, n, s):
    i = tl.load(Idx + R())
    return (tl.load(rows_at(T, i, s, k)).to(tl.float32) - 1) * tl.load(Idx + i)[:, None]


@idiom("one tile feeding two dots", lambda T, Idx, r, k, n: (x := across(T, Idx[k + r], 0)) @ x.T)
def two_dots(T, Idx, k, n, s):
    x = tl.load(rows_at(T, tl.load(Idx + k + R()), s, 0))
    return tl.dot(x, x.T)


@idiom("a load under an `if`", lambda T, Idx, r, k, n: across(T, Idx[k + r], 0) * (k != 32))
def load_under_if(T, Idx, k, n, s):
    x = tl.zeros((32, 32), tl.float16)
    if k != 32:
        x = tl.load(rows_at(T, tl.load(Idx + k + R()), s, 0))
    return x


@idiom("the same load in both arms of an `if`", lambda T, Idx, r, k, n: across(T, Idx[r], k) * (k + r < n), n=80)
def load_in_both_arms(T, Idx, k, n, s):
    pointers = rows_at(T, tl.load(Idx + R()), s, k)
    if k + 32 <= n:  # noqa: SIM108
        x = tl.load(pointers)
    else:
        x = tl.load(pointers, mask=(k + R() < n)[None, :], other=0.0)
    return x


@idiom("`cache_modifier`", listed_rows)
def cache_modifier(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + k + R(), cache_modifier=".ca"), s, 0), cache_modifier=".cg")


@idiom("`eviction_policy`", listed_rows)
def eviction_policy(T, Idx, k, n, s):
    return tl.load(rows_at(T, tl.load(Idx + k + R()), s, 0), eviction_policy="evict_last")


@idiom("`tl.gather` of a loaded tile, by whole rows", fixed_rows)
def gather_of_a_loaded_tile(T, Idx, k, n, s):
    tile = tl.load(rows_at(T, tl.arange(0, 64), s, k))
    return tl.gather(tile, tl.broadcast_to(tl.load(Idx + R())[:, None], (32, 32)), 0)


@idiom("`desc.gather`, with unsorted rows out of range", _both(0.0), n=80, padding=-1)
def descriptor_gather(T, Idx, k, n, s):
    return tl.make_tensor_descriptor(T, [64, n], [s, 1], [1, 32]).gather(tl.load(Idx + R()), k)


@idiom("`tl.gather` on a `tl.row_view`", _both(0.0), n=80, padding=-1)
def row_view_gather(T, Idx, k, n, s):
    return tl.gather(tl.row_view(T, (64, n), s, k, 32), tl.load(Idx + R()), 0)
