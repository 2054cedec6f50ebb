"""Quantized tiles reach their dots in fewer instructions and fewer passes over LDS, with stock's bits."""

import pytest
import torch
import triton
import triton.language as tl
from support.lowered import ARCHS, assert_equal, row_numbers, sampled, whole_numbers

import triton_amd_gather as tag

pytestmark = pytest.mark.simulator_only


@triton.jit
def int4_rows(A, W, Rows, Out, K, EACH: tl.constexpr, FIRST: tl.constexpr, IS_REVERSED: tl.constexpr):
    """An element of W holds EACH weights, from its bit FIRST on."""
    m, n, k = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 64)
    rows, acc = tl.load(Rows + m), tl.zeros((16, 64), tl.float32)
    shifts = FIRST + 4 * (EACH - 1 - k % EACH if IS_REVERSED else k % EACH)
    for step in range(K // 64):
        a = tl.load(A + rows[:, None] * K + step * 64 + k[None, :])
        packed = tl.load(W + n[None, :] * K + step * (64 // EACH) + k[:, None] // EACH)
        acc = tl.dot(a, (((packed >> shifts[:, None]) & 15).to(tl.float32) - 8).to(tl.float16), acc)
    tl.store(Out + m[:, None] * 64 + n[None, :], acc)


PACKINGS = [(torch.uint8, 2, 0, False), (torch.int32, 8, 0, True), (torch.int16, 2, 6, False)]


@sampled("dtype, each, first, is_reversed", PACKINGS)
def test_four_weights_share_a_mask_if_each_is_half_of_a_byte(arch, dtype, each, first, is_reversed):
    a, rows, out = whole_numbers(32, 256), row_numbers(16, 0, 32), torch.empty(16, 64)
    packed = row_numbers(64 * 256, -(2**31), 2**31, torch.int64).to(dtype).view(64, 256)
    with tag.simulate(arch) as sim:
        compiled = int4_rows[(1,)](a, packed, rows, out, 256, each, first, is_reversed, gather_mode="auto")
    shifts = first + 4 * torch.arange(each).flip([0] * is_reversed)
    weights = (packed[:, : 256 // each, None].long() >> shifts & 15).view(64, 256) - 8
    assert_equal(out, a[rows.long()].float() @ weights.float().T)
    assert all(site.lowering != "stock" for site in tag.explain(compiled))
    converts_high_bytes = any(opcode.startswith("v_cvt_f32_ubyte3") for opcode in sim.launches[0].by_opcode)
    is_constant = each == 2 or arch not in ("gfx942", "gfx90a")  # There a lane holds only half of a word's weights.
    assert converts_high_bytes == (first == 0 and is_constant)


@triton.jit
def attend(Q, Cache, Slots, Out, length, scale):
    r, d = tl.arange(0, 16), tl.arange(0, 256)
    q, acc = tl.load(Q + r[:, None] * 256 + d[None, :]), tl.zeros((16, 256), tl.float32)
    for start in range(0, length, 16):
        rows = (tl.load(Cache + tl.load(Slots + start + r)[:, None] * 256 + d[None, :]) * scale).to(tl.float16)
        acc = tl.dot(tl.dot(q, rows.T).to(tl.float16), rows, acc)
    tl.store(Out + r[:, None] * 256 + d[None, :], acc)


@pytest.mark.parametrize("arch", ARCHS[:3])
def test_two_dots_share_one_buffer_for_a_dequantized_tile(arch):
    q, cache, slots = whole_numbers(16, 256), whole_numbers(32, 256, dtype=torch.int8), row_numbers(64, 0, 32)
    results = {mode: torch.empty(16, 256) for mode in ("off", "auto")}
    with tag.simulate(arch) as sim:
        for mode, out in results.items():
            compiled = attend[(1,)](q, cache, slots, out, 64, 0.5, gather_mode=mode, num_stages=1)
    assert_equal(*results.values())
    in_loop = compiled.asm["ttgir"].partition("scf.for")[2]
    assert in_loop.count("ttg.local_alloc %") == 1 and "ttg.memdesc_trans" in in_loop
    stock, ours = sim.launches
    assert ours.bank_conflicts < stock.bank_conflicts
