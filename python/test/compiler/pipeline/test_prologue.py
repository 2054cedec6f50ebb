"""What a kernel does before its first tile, which is much of a short launch."""

import itertools

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import ARCHS, assert_equal, row_numbers, sampled, whole_numbers

import triton_amd_gather as tag
from triton_amd_gather.compiler.recipe import Recipe

pytestmark = pytest.mark.simulator_only


@triton.jit
def scores(Q, K, Index, Lengths, Out, scale):
    r = tl.arange(0, 64)
    tile, length = r[:, None] * 64 + r[None, :], tl.load(Lengths)
    q, acc = tl.load(Q + tile), tl.zeros((64, 64), tl.float32)
    for start in range(0, length, 64):
        keys = tl.load(K + tl.load(Index + start + r)[:, None] * 64 + r[None, :])
        acc += tl.where((start + r < length)[None, :], tl.dot(q, keys.T) * scale, 0.0)
    tl.store(Out + tile, acc + tl.load(Lengths + 1))


def launched(arch, mode="auto", **recipe):
    q, keys, index, out = whole_numbers(64, 64), whole_numbers(128, 64), row_numbers(128, 0, 128), torch.empty(64, 64)
    with tag.simulate(arch):
        options = dict(gather_mode=mode, **{"gather_recipe": str(Recipe(**recipe))} if recipe else {})
        compiled = scores[(1,)](q, keys, index, torch.tensor([128, 5]).int(), out, 2.0, **options)
    assert_equal(out, 2 * q.float() @ keys[index.long()].float().view(2, 64, 64).sum(0).T + 5)
    return compiled


@pytest.mark.parametrize("arch", ARCHS[:3])
def test_the_first_indices_are_loaded_before_the_waves_exchange_q(arch):
    before_exchange, exchange, _ = launched(arch, lower=True).asm["ttgir"].partition("ttg.local_alloc %")
    assert exchange and ("raw.ptr.buffer.load" in before_exchange or "llvm.load" in before_exchange)


def test_a_rounded_product_leaves_later_scalars_to_the_scalar_unit():
    compiled = launched("gfx942", lower=False)
    ours, stock = (each.asm["amdgcn"].count("global_load_dword ") for each in (compiled, launched("gfx942", "off")))
    assert '"=s,0"(float' in compiled.asm["llir"] and ours == stock


@triton.jit
def weigh(Table, Index, Out, length):
    r, acc = tl.arange(0, 16), tl.zeros((16, 16), tl.float32)
    for start in range(0, length, 16):
        rows = tl.load(Table + tl.load(Index + start + r)[:, None] * 16 + r[None, :])
        acc = tl.dot(rows, rows, acc)
    tl.store(Out + r[:, None] * 16 + r[None, :], acc)


@pytest.mark.parametrize("arch", ARCHS[:3])
def test_a_list_of_indices_is_cached_before_the_first_dot_and_read_no_further_than_the_loop_goes(arch):
    table, index, out = whole_numbers(64, 16), row_numbers(1024, 0, 64), torch.empty(16, 16)
    with tag.simulate(arch) as sim:
        for mode in "off", "auto":
            weigh[(1,)](table, index, out, 512, gather_mode=mode, num_stages=1)
    tiles = table[index[:512].long()].float().view(-1, 16, 16)
    assert_equal(out, (tiles @ tiles).sum(0))
    stock, ours = sim.launches
    assert ours.traffic("Index").within(stock.traffic("Index"))
    early = itertools.takewhile(lambda step: step.operation.kind != "matrix", ours.traces[0].waves[0].steps())
    reads = (step.addresses for step in early if step.operation.kind == "vmem")
    assert max(len(set(addresses // 64)) for addresses in reads if addresses is not None) == 512 * 4 // 64


@triton.jit
def scaled(Table, Index, Scales, Out, length, rounds):
    r = tl.arange(0, 32)
    first = tl.load(Scales, length > 0, 0.0).to(tl.float32)
    for turn in range(rounds):
        acc = tl.zeros((32, 32), tl.float32)
        for j in range(length):
            rows = tl.load(Table + tl.load(Index + j * 32 + r)[:, None] * 32 + r[None, :])
            acc += tl.dot(rows, rows) * tl.load(Scales + j).to(tl.float32)
        tl.store(Out + turn * 1024 + r[:, None] * 32 + r[None, :], acc * first)


@pytest.mark.parametrize("lower", [True, False])
def test_a_masked_load_of_one_float16_is_not_dropped(lower):
    table, index, scales = whole_numbers(64, 32), row_numbers(96, 0, 64), torch.tensor([3.0, -2, 5]).half()
    out, recipe = torch.empty(2, 32, 32), str(Recipe(lower=lower))
    with tag.simulate("gfx1250"):
        compiled = scaled[(1,)](table, index, scales, out, 3, 2, gather_mode="auto", gather_recipe=recipe)
    tiles = table[index.long()].float().view(3, 32, 32)
    assert_equal(out, 3 * (tiles @ tiles * scales[:, None, None]).sum(0).expand(2, 32, 32))
    assert (tag.explain(compiled)[0].lowering != "stock") == lower


@triton.jit
def add_product(A, B, Index, Out, K, CLEARS: tl.constexpr):
    r, acc = tl.arange(0, 32), tl.zeros((32, 32), tl.float32)
    rows = tl.load(Index + r)[:, None]
    for k in range(0, K, 32):
        acc = tl.dot(tl.load(A + rows * K + k + r[None, :]), tl.load(B + (k + r[:, None]) * 32 + r[None, :]), acc)
    if CLEARS:
        tl.store(Out + r[:, None] * 32 + r[None, :], 0.0)
        tl.debug_barrier()
    tl.store(Out + rows * 32 + r[None, :], acc + tl.load(Out + rows * 32 + r[None, :]))


@sampled("length, clears", [(32, False), (96, False), (96, True)])
def test_a_load_after_the_loop_starts_before_it_unless_a_store_lies_between(arch, length, clears):
    a, b, index = whole_numbers(32, length), whole_numbers(length, 32), torch.randperm(32).int()
    out = torch.ones(32, 32)
    with tag.simulate(arch) as sim:
        compiled = add_product[(1,)](a, b, index, out, length, clears, gather_mode="auto")
    assert_equal(out, a.float() @ b.float() + (not clears))
    rows = tag.explain(compiled)[0]
    assert rows.lowering != "stock" and ("after the loop start early" in rows.reason) != clears
    later = itertools.dropwhile(
        lambda step: step.operation.kind != "matrix", sim.launches[0].traces[0].waves[0].steps()
    )
    loads = [step for step in later if step.operation.kind == "vmem" and not step.operation.stores]
    assert length > 32 or not any(len(step.addresses) for step in loads)
