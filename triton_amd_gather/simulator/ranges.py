"""Sets of bytes, as arrays of [start, end) rows."""

import numpy as np

from .formats import Array


def merge(ranges: Array) -> Array:
    """The union, as sorted rows that do not touch."""
    if not len(ranges):
        return ranges
    ranges = ranges[np.argsort(ranges[:, 0], kind="stable")]
    starts, reach = ranges[:, 0], np.maximum.accumulate(ranges[:, 1])
    return _joined(starts, reach, starts[1:] > reach[:-1])


def runs(starts: Array, ends: Array) -> Array:
    """Joins each piece to the one before if it starts where that ends, which leaves `merge` less to sort."""
    return _joined(starts, ends, starts[1:] != ends[:-1])


def _joined(starts: Array, ends: Array, gaps: Array) -> Array:
    return np.stack([starts[np.append(True, gaps)], ends[np.append(gaps, True)]], 1)


def positions(ranges: Array) -> Array:
    """Every byte of the rows, in their order."""
    sizes = ranges[:, 1] - ranges[:, 0]
    return np.asarray(np.repeat(ranges[:, 1] - sizes.cumsum(), sizes) + np.arange(sizes.sum()))


def overlapping(starts: Array, ends: Array, merged: Array) -> Array:
    """For each piece, whether it shares a byte with a merged set."""
    return np.asarray(merged[:, 0].searchsorted(ends) > merged[:, 1].searchsorted(starts, "right"))
