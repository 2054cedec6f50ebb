"""LDS bank conflicts: how many passes one instruction needs."""

import functools

import numpy as np

from .formats import Array
from .machines import Machine

# A pass serves the lanes whose numbers differ by XORs of these. They are consecutive lanes, except for gfx9's
# 16-byte reads (AMD's Composable Kernel notes on LDS bank conflicts).
_WIDE_READ_GROUPS = {"gfx90a": (1, 2, 20), "gfx942": (1, 2, 20), "gfx950": (1, 2, 12, 20)}


@functools.cache
def _geometry(machine: Machine, size: int, write: bool) -> tuple[int, Array]:
    """The number of banks, and the pass to which each lane belongs."""
    banks = 32 if machine.arch == "gfx950" and (write or size <= 4) else machine.lds_banks
    lanes = np.arange(machine.lanes)
    if size > 8 and not write and machine.gfx9:
        members = [0]
        for step in _WIDE_READ_GROUPS[machine.arch]:
            members += [member ^ step for member in members]
        return banks, (lanes[:, None] ^ np.array(members)).min(1)
    return banks, lanes // (banks // (1 if size <= 4 else 2 if size == 8 else 4))


def count_passes(machine: Machine, lanes: Array, addresses: Array, size: int, write: bool) -> tuple[int, int]:
    """(passes, how many of them are due to conflicts). Lanes that name the same dword share it."""
    banks, groups = _geometry(machine, size, write)
    dwords = addresses[:, None] // 4 + np.arange(max(1, size // 4))
    distinct = np.unique(groups[lanes][:, None] << 32 | dwords & 0xFFFFFFFF)
    load = np.bincount((distinct >> 32) * banks + distinct % banks, minlength=machine.lanes * banks)
    depth = load.reshape(-1, banks).max(1)
    return int(depth.sum()), int(depth.sum() - np.count_nonzero(depth))
