"""A request's bits do not depend on its batch: all binaries that a launch may choose among give the same ones."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import assert_declined, assert_moved, on, sampled

import triton_amd_gather as tag
from triton_amd_gather.compat.versions import triton_version
from triton_amd_gather.compiler.recipe import Recipe

MINUS_INFINITY = tl.constexpr(float("-inf"))
SEES_DUAL_ISSUES = pytest.mark.skipif(triton_version() == (3, 8), reason="see Equal bits in docs/limits.md")


@triton.jit
def attend(q, K, Slots, length, tiles, stride, shift, top, total, acc, FORM: tl.constexpr):
    """The loop runs to the batch's longest request, and masks the rest."""
    d = tl.arange(0, 64)
    for tile in range(tiles):
        live = tile * 64 + d < length
        slots = tl.load(Slots + tile * 64 + d, mask=live, other=0)
        k = tl.load(K + slots[:, None] * stride + d[None, :], mask=live[:, None], other=0.0)
        s = tl.dot(q, k.T) * 0.1
        if FORM == "alibi":
            s += (0.0137 * (tile * 64 + d - length).to(tl.float32))[None, :]
        s = tl.where(live[None, :], s, MINUS_INFINITY)
        new = tl.maximum(top, tl.max(s, 1))
        if FORM == "guarded":
            new = tl.where(new > MINUS_INFINITY, new, 0.0)
        fade, p = tl.exp((shift if FORM == "shifted" else top) - new), tl.exp(s - new[:, None])
        if FORM == "weighted":
            p *= (slots.to(tl.float32) * 0.003)[None, :]
        acc = tl.dot(p.to(tl.float16), k, acc * tl.exp(top - new)[:, None])
        total, top = total * fade + tl.sum(p, 1), new
    return top, total, acc


@triton.jit
def decode(Q, K, Slots, Lens, Out, Sums, tiles, stride, shift, FIRST: tl.constexpr, FORM: tl.constexpr):
    b, h, d = tl.program_id(0), tl.arange(0, 16), tl.arange(0, 64)
    at = (b * 16 + h[:, None]) * 64 + d[None, :]
    q, length = tl.load(Q + at), tl.load(Lens + b)
    top, total = tl.full([16], -1.5, tl.float32), tl.full([16], FIRST, tl.float32)
    acc = tl.zeros([16, 64], tl.float32)
    if FORM == "prefix":
        top, total, acc = attend(q, K, Slots + 256, 256, 4, stride, shift, top, total, acc, FORM)
    if FORM == "nested":
        for part in range(3):
            top, total, acc = attend(q, K, Slots + part * 64, length, tiles, stride, shift, top, total, acc, FORM)
    else:
        top, total, acc = attend(q, K, Slots + b * 256, length, tiles, stride, shift, top, total, acc, FORM)
    tl.store(Out + at, acc)
    tl.store(Sums + b * 16 + h, total)


def first_request(gpu, lengths, mode, stride=64, first=0.0, form="plain", kernel=decode, **options):
    """Its results as one vector, and the compiled kernel."""
    generator = torch.Generator().manual_seed(0)
    q, keys = (torch.randn(*shape, generator=generator).half() for shape in ((2, 16, 64), (512, 64)))
    keys, slots = torch.nn.functional.pad(keys, (0, stride - 64)), torch.randperm(512, generator=generator).int()
    *inputs, out, sums = on(
        gpu, q, keys, slots, torch.tensor(lengths).int(), torch.empty(2, 16, 64), torch.empty(2, 16)
    )
    tiles = triton.cdiv(max(lengths), 64)
    compiled = kernel[(len(lengths),)](
        *inputs, out, sums, tiles, stride, 200.0, first, form, gather_mode=mode, **options
    )
    return torch.cat([out[0].flatten(), sums[0]]).cpu(), compiled


def defers(compiled):
    ran = compiled.dispatch.ran[0] if hasattr(compiled, "dispatch") else compiled
    return getattr(ran.metadata, "gather_defers_sums", False)


@sampled("first, form", [(0.0, "plain"), (1.0, "guarded")])
def test_a_request_of_one_tile_has_stocks_bits_alone_and_beside_a_longer_one(gpu, first, form):
    """Alone, Triton makes a constant of the loop's bound, and so removes the loop."""
    stock, _ = first_request(gpu, [60], "off", first=first, form=form)
    alone, _ = first_request(gpu, [60], "auto", first=first, form=form)
    beside, compiled = first_request(gpu, [60, 250], "force", first=first, form=form)
    assert_moved(gpu, compiled, "K")
    assert defers(compiled)
    assert torch.equal(alone, stock) and torch.equal(beside, stock)


@sampled("first, form", [(0.3, "plain"), (1.0, "shifted")])
def test_a_sum_that_is_not_proved_safe_to_defer_has_stocks_bits(gpu, first, form):
    """The shifted decay overflows, which would turn the zeros of a deferred sum into NaN."""
    stock, _ = first_request(gpu, [250], "off", first=first, form=form)
    ours, compiled = first_request(gpu, [250], "force", first=first, form=form)
    assert_moved(gpu, compiled, "K")
    assert stock[-16:].isinf().all() == (form == "shifted")
    assert torch.equal(ours, stock) and not defers(compiled)


@pytest.mark.archs("gfx950")
@pytest.mark.parametrize("form", ["alibi", "weighted", "prefix", "nested"])
def test_other_attentions_have_the_same_bits_alone_and_beside_a_longer_request(gpu, form):
    """The first two give LLVM more products to fuse. The others have a loop that stays when Triton removes one."""
    beside, compiled = first_request(gpu, [60, 250], "force", form=form)
    if form == "weighted":
        assert_declined(compiled, "last bits would differ")
    else:
        assert_moved(gpu, compiled, "K")
    assert torch.equal(beside, first_request(gpu, [60], "force", form=form)[0])


@triton.jit
def row_sums(Table, Index, Out, tiles):
    r, d = tl.arange(0, 32), tl.arange(0, 128)
    total = tl.zeros([32], tl.float32)
    for tile in range(tiles):
        total += tl.sum(tl.load(Table + tl.load(Index + tile * 32 + r)[:, None] * 128 + d[None, :]), 1)
    tl.store(Out + r, total)


@pytest.mark.archs("gfx950")
def test_a_sum_that_stock_splits_in_two_has_stocks_bits(gpu):
    table, index, stock, ours = on(gpu, torch.randn(160, 128), torch.randperm(160).int(), *torch.empty(2, 32))
    row_sums[(1,)](table, index, stock, 5, gather_mode="off")
    assert_moved(gpu, row_sums[(1,)](table, index, ours, 5, gather_mode="force"), "Table")
    assert torch.equal(ours, stock)


@pytest.mark.archs("gfx950")
def test_a_launch_that_fails_a_guard_and_gets_no_dma_keeps_the_bits(gpu):
    kernel = triton.jit(decode.fn)
    even, compiled = first_request(gpu, [250], "force", stride=72, kernel=kernel)
    assert_moved(gpu, compiled, "K")
    odd, compiled = first_request(gpu, [250], "force", stride=67, kernel=kernel)
    assert {site.lowering for site in tag.explain(compiled)} == {"stock"}
    assert torch.equal(odd, first_request(gpu, [250], "force", stride=67, kernel=triton.jit(decode.fn))[0])
    assert torch.equal(even, odd) and not torch.equal(odd, first_request(gpu, [250], "off", stride=67)[0])


@pytest.mark.archs("gfx950")
@pytest.mark.parametrize("recipe", [Recipe(lower=False), Recipe(chip="full", share_dots=False, form="early")], ids=str)
def test_every_recipe_keeps_the_bits(gpu, recipe):
    taken, compiled = first_request(gpu, [250], "auto")
    assert_moved(gpu, compiled, "K")
    other, compiled = first_request(gpu, [250], "auto", gather_recipe=str(recipe))
    assert {site.lowering for site in tag.explain(compiled)} == {"lds_dma" if recipe.insists else "stock"}
    assert torch.equal(taken, other) and not torch.equal(taken, first_request(gpu, [250], "off")[0])


@triton.jit
def biased(Q, K, Slots, Slopes, Out, n):
    """Each score is a sum of two products, of which LLVM may fuse either."""
    d, t = tl.arange(0, 64), tl.arange(0, 32)
    q, slopes = tl.load(Q + d[:, None] * 64 + d[None, :]), tl.load(Slopes + d)
    top, acc = tl.full([64], -1e20, tl.float32), tl.zeros([64, 64], tl.float32)
    for j in range(0, n, 32):
        k = tl.load(K + tl.load(Slots + j + t)[:, None] * 64 + d[None, :])
        s = tl.dot(q, k.T) * 0.1 + slopes[:, None] * (j + t).to(tl.float32)[None, :]
        new = tl.maximum(top, tl.max(s, 1))
        acc, top = tl.dot(tl.exp(s - new[:, None]).to(tl.float16), k, acc * tl.exp(top - new)[:, None]), new
    tl.store(Out + d[:, None] * 64 + d[None, :], acc)


def with_bias(gpu, mode, **options):
    generator, out = torch.Generator().manual_seed(0), torch.empty(64, 64, device=gpu.device)
    q, keys, slopes = (torch.randn(*shape, generator=generator) for shape in ((64, 64), (320, 64), (64,)))
    given = on(gpu, q.half(), keys.half(), torch.randperm(320, generator=generator).int(), slopes * 0.03)
    return out, biased[(1,)](*given, out, 320, gather_mode=mode, **options)


@pytest.mark.archs("gfx950")
def test_a_sum_of_two_products_has_stocks_bits_and_each_remedy_lowers_it(gpu, monkeypatch):
    """Stock fuses the first product in some elements, and the second in others."""
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")  # As under torch.compile.
    stock, (ours, compiled) = with_bias(gpu, "off")[0], with_bias(gpu, "auto")
    assert torch.equal(ours, stock) and "last bits would differ" in tag.explain(compiled)[0].reason
    ours, compiled = with_bias(gpu, "auto", enable_fp_fusion=False)
    assert_moved(gpu, compiled, "K")
    assert torch.equal(ours, with_bias(gpu, "off", enable_fp_fusion=False)[0])
    ours, compiled = with_bias(gpu, "fast", gather_recipe=str(Recipe(parts=1)))
    assert_moved(gpu, compiled, "K")
    torch.testing.assert_close(ours, stock, rtol=0, atol=1e-2)


@triton.jit
def weighted(Table, Index, Weights, Out, n, FORM: tl.constexpr):
    r, c = tl.arange(0, 32), tl.arange(0, 64)
    tile, acc = r[:, None] * 64 + c[None, :], tl.zeros((32, 64), tl.float32)
    fixed, bias = tl.load(Table + tile), tl.load(Weights + c)[None, :]
    for j in tl.range(0, n, 32, loop_unroll_factor=2 if FORM == "carried" else None):
        x, w = tl.load(Table + tl.load(Index + j + r)[:, None] * 64 + c[None, :]), tl.load(Weights + j + r)[:, None]
        if FORM == "invariant":
            acc = tl.maximum(acc, x * w + fixed * bias)
        elif FORM == "carried":
            acc = (acc + x) * w
        elif FORM == "scanned":
            acc += tl.cumsum(x * w, 0) * fixed
        else:
            acc = tl.dot((w + r[None, :]).to(tl.float16), x.to(tl.float16), acc)
    tl.store(Out + tile, acc * 0.1 + bias if FORM == "after the loop" else acc)


@pytest.mark.parametrize(
    "arch, form, is_lowered",
    [
        ("gfx950", "invariant", True),
        ("gfx950", "after the loop", True),
        ("gfx950", "carried", False),
        pytest.param("gfx1250", "scanned", False, marks=SEES_DUAL_ISSUES),
    ],
)
def test_products_that_llvm_moves_or_pairs_keep_stocks_bits(gpu, form, is_lowered):
    torch.manual_seed(0)
    *given, stock, ours = on(
        gpu, torch.randn(160, 64), torch.randperm(160).int(), torch.randn(160), *torch.empty(2, 32, 64)
    )
    weighted[(1,)](*given, stock, 160, form, gather_mode="off")
    compiled = weighted[(1,)](*given, ours, 160, form, gather_mode="auto")
    assert torch.equal(ours, stock)
    if is_lowered:
        assert_moved(gpu, compiled, "Table", but_for=32 * 64 * 4)
    else:
        assert_declined(compiled, "last bits would differ")
