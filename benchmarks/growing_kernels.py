"""Kernels of any size, on which overhead.py shows how the time of our passes grows."""

import numpy as np
import triton
import triton.language as tl

from triton_amd_gather import explain
from triton_amd_gather.compat.triton.offline import AlignedBuffer, compile_for


@triton.jit
def gather_gemms(A, B, Index, Out, n, LOOPS: tl.constexpr, GATHERS: tl.constexpr):
    r = tl.arange(0, 32)
    tile = r[:, None] * 32 + r[None, :]
    acc = tl.zeros((32, 32), tl.float32)
    for loop in tl.static_range(LOOPS):
        for k in range(n):
            b = tl.load(B + k * 1024 + tile)
            for gather in tl.static_range(GATHERS):
                rows = tl.load(Index + ((loop * GATHERS + gather) * n + k) * 32 + r)
                acc = tl.dot(tl.load(A + rows[:, None] * 32 + r[None, :]), b, acc)
    tl.store(Out + tile, acc)


def compile_gemms(loops: int = 1, gathers: int = 1) -> None:
    buffers = (AlignedBuffer(np.dtype(dtype)) for dtype in ("float16", "float16", "int32", "float32"))
    kernel = compile_for(gather_gemms, "gfx1250", *buffers, 7, loops, gathers, gather_mode="force")
    assert {site.lowering for site in explain(kernel)} == {"tdm"}, explain(kernel)
