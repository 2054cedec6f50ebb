"""A product that passes a `tl.where` on its way to a sum is rounded alike in all of a kernel's binaries."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import ARCHS, assert_moved, on
from triton.language.extra import libdevice

import triton_amd_gather as tag
from triton_amd_gather.compiler.recipe import Recipe


@triton.jit
def masked(Q, K, Index, Scales, Out, heads, length, FORM: tl.constexpr, ROWS: tl.constexpr):
    r, c, t = tl.arange(0, ROWS), tl.arange(0, 32), tl.arange(0, 64)
    q, s = tl.load(Q + r[:, None] * 32 + c[None, :]), tl.load(Scales)
    b = tl.load(Scales + 1 + t)[None, :]
    tile, live = r[:, None] * 64 + t[None, :], (r < heads)[:, None]
    fixed, acc = tl.load(Scales + tile) * s, tl.zeros((ROWS, 64), tl.float32)
    end = 192 if FORM == "true to the end" else tl.minimum(length, 192) if FORM == "capped sum" else length
    for start in range(0, end, 64):
        inside = (start + t < (192 if FORM == "capped sum" else end))[None, :]
        d = tl.dot(q, tl.load(K + tl.load(Index + start + t)[:, None] * 32 + c[None, :]).T)
        if FORM == "from before the loop":
            x = tl.where(inside, fixed, 0.0) + d
        elif FORM == "negated bound":
            x = tl.where(inside & ~(start + t < length - 64)[None, :], d, d * s) + b
        elif FORM == "rows and a true mask":
            x = tl.where(live & (t < 64)[None, :], d * s, 0.0) + b
        elif FORM == "true":
            x = tl.where((t < 64)[None, :], d * s, 0.0) + b
        elif FORM == "partly true":
            x = tl.where((t < 40)[None, :], d * s, 0.0) + b
        elif FORM == "two products":
            x = tl.where(inside, d * s, d * b) + b
        elif FORM == "capped sum":
            x = tl.sum(tl.where(inside, d * b, 0.0), 1)[:, None]
        elif FORM == "times minus one":
            x = tl.where(inside, d * s, 0.0) * -1.0 + b
        elif FORM == "library":
            x = libdevice.log1p(tl.where(inside, tl.abs(d) * tl.abs(s), 0.0))
        elif FORM == "loaded":
            x = tl.where((tl.load(Index + start + t) > 20)[None, :], d * s, 0.0) + b
        elif FORM == "split":
            even, odd = (d * s).reshape(ROWS, 32, 2).split()
            x = tl.join(even + 0.3, odd - 0.3).reshape(ROWS, 64)
        else:
            x = tl.where(inside, d * s, 0.0) + b
        acc = tl.maximum(acc, x)
    tl.store(Out + tile, acc, live)


AS_STOCK = "bound", "from before the loop", "negated bound", "rows and a true mask", "true", "true to the end", "split"
AS_STOCK += "times minus one", "loaded"
MAY_BE_UNEVEN = "partly true", "two products", "capped sum"
CASES = [
    pytest.param(arch, form, rows, marks=() if (arch, rows) == (ARCHS[n % 3], (64, 16)[n % 2]) else pytest.mark.slow)
    for n, form in enumerate((*AS_STOCK, *MAY_BE_UNEVEN, "library"))
    for arch in ARCHS[:3]
    for rows in (64, 16)
]


def result(gpu, form, rows, mode, **recipe):
    torch.manual_seed(0)
    inputs = torch.randn(64, 32).half(), torch.randn(192, 32).half(), torch.randperm(192).int(), torch.randn(4096)
    *given, out = on(gpu, *inputs, torch.zeros(rows, 64))
    options = {"gather_recipe": str(Recipe(**recipe))} if recipe else {}
    compiled = masked[(1,)](*given, out, rows - 3, 170, form, rows, gather_mode=mode, **options)
    is_uneven = form in MAY_BE_UNEVEN and any("last bits would differ" in site.reason for site in tag.explain(compiled))
    if recipe.get("lower") and not is_uneven:
        assert_moved(gpu, compiled, "K", by="register" if gpu.arch == "gfx942" else None)
    return out


@pytest.mark.parametrize("arch, form, rows", CASES)
def test_all_binaries_round_the_same_products(gpu, form, rows):
    ours, stock = result(gpu, form, rows, "auto", lower=True), result(gpu, form, rows, "off")
    assert torch.equal(ours, result(gpu, form, rows, "auto", lower=False))
    torch.testing.assert_close(ours, stock, **{} if form == "library" else dict(rtol=0, atol=0))
