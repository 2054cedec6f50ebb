"""Every element type moves by DMA bit for bit, and sub-byte data moves as bytes."""

import pytest
import torch
import triton
import triton.language as tl
from support.kernels import check_gemm
from support.lowered import (
    assert_equal,
    assert_moved,
    assert_narrow_rows_moved,
    on,
    row_numbers,
    sampled,
    whole_numbers,
)

import triton_amd_gather as tag

TYPES = {
    "bool": torch.bool,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "fp8 e4m3": torch.float8_e4m3fn,
    "fp8 e5m2": torch.float8_e5m2,
    "fp8 e4m3 fnuz": torch.float8_e4m3fnuz,
    "fp8 e5m2 fnuz": torch.float8_e5m2fnuz,
    "int16": torch.int16,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "int32": torch.int32,
    "fp32": torch.float32,
    "int64": torch.int64,
    "fp64": torch.float64,
}


@triton.jit
def move_rows(Source, Target, From, To, n):
    rm, rd = tl.arange(0, 32), tl.arange(0, 64)
    for j in range(0, n, 32):
        i, o = tl.load(From + j + rm), tl.load(To + j + rm)
        rows = tl.load(Source + i[:, None] * 64 + rd[None, :], mask=(i >= 0)[:, None], other=0.0)
        tl.store(Target + o[:, None] * 64 + rd[None, :], rows, mask=(o >= 0)[:, None])


@sampled("name", TYPES)
def test_rows_move_bit_for_bit(gpu, name):
    dtype, generator = TYPES[name], torch.Generator().manual_seed(0)
    source = torch.randint(2 if name == "bool" else 256, (70, 64 * dtype.itemsize), generator=generator).byte()
    origins, places = row_numbers(64, -1, 70), torch.randperm(70, generator=generator)[:64]
    origins[5::9] = places[3::7] = -1
    expected = torch.ones_like(source)
    target = expected.to(gpu.device, copy=True)
    expected[places[places >= 0]] = (source[origins] * (origins >= 0)[:, None])[places >= 0]
    tensors = on(gpu, source.view(dtype), target.view(dtype), origins, places)
    compiled = move_rows[(1,)](*tensors, 64, gather_mode="force")
    assert_equal(target, expected)
    assert_moved(gpu, compiled, "Source")
    if gpu.arch == "gfx1250":
        assert_moved(gpu, compiled, "Target", kind="scatter")


@triton.jit
def native_gemm(T, Idx, W, Out, K):
    r, rk = tl.arange(0, 32), tl.arange(0, 64)
    i, acc = tl.load(Idx + r), tl.zeros((32, 32), Out.dtype.element_ty)
    for k in range(0, K, 64):
        x = tl.load(T + i[:, None] * K + (k + rk)[None, :], mask=(i >= 0)[:, None], other=0.0)
        acc = tl.dot(x, tl.load(W + r[None, :] * K + (k + rk)[:, None]), acc, out_dtype=acc.dtype)
    tl.store(Out + r[:, None] * 32 + r[None, :], acc)


@sampled("name", ["int8", "fp8 e4m3", "fp8 e5m2", "bf16", "fp32", "fp64"])
def test_rows_feed_a_dot_of_their_own_type(gpu, name):
    dtype = TYPES[f"{name} fnuz" if "fp8" in name and gpu.arch == "gfx942" else name]
    table, w, index = whole_numbers(50, 192), whole_numbers(32, 192), row_numbers(32, -1, 50)
    out = torch.empty(32, 32, dtype={"int8": torch.int32, "fp64": dtype}.get(name, torch.float32), device=gpu.device)
    compiled = native_gemm[(1,)](*on(gpu, table.to(dtype), index, w.to(dtype)), out, 192, gather_mode="force")
    assert_equal(out, (table[index] * (index >= 0)[:, None]).double() @ w.double().T)
    assert_moved(gpu, compiled, "T")


@sampled("name", ["int8", "fp8 e5m2", "int64"])
def test_rows_are_converted_on_their_way_to_a_dot(gpu, name):
    table = whole_numbers(50, 96).to(gpu.device, TYPES[name])
    assert_moved(gpu, check_gemm(gpu, table, row_numbers(32, -1, 50)), "T")


@pytest.mark.archs("gfx1250")
@pytest.mark.parametrize("rows, warps", [(16, 8), (32, 1), (128, 1), (256, 2), (512, 8)])
def test_any_row_count_is_split_over_instructions_and_waves(gpu, rows, warps):
    table = whole_numbers(300, 96).to(gpu.device)
    assert_moved(gpu, check_gemm(gpu, table, row_numbers(rows, -1, 300), num_warps=warps, n=16), "T")


@pytest.mark.archs("gfx1250")
def test_rows_on_both_sides_of_the_reach_of_a_16_bit_index(gpu):
    table = torch.empty(140_000, 64, dtype=torch.float16, device=gpu.device)
    for rows in [0, 1, 65535], [65535, 65536, 65537], [0, 65536, 131072], [139_990, 139_991, 139_999]:
        table[rows] = whole_numbers(3, 64, seed=rows[1]).to(gpu.device)
        assert_moved(gpu, check_gemm(gpu, table, torch.tensor(rows, dtype=torch.int32)[row_numbers(64, 0, 3)]), "T")


@pytest.mark.simulator_only
@pytest.mark.archs("gfx1250")
def test_small_row_numbers_take_16_bit_lists_and_so_fewer_instructions(gpu):
    table, index = torch.zeros(70_000, 64, dtype=torch.float16), row_numbers(64, 0, 100)
    table[:100] = table[-100:] = whole_numbers(100, 64)
    for rows in index, torch.where(index % 2 == 0, index, 69_900 + index):
        assert_moved(gpu, check_gemm(gpu, table, rows), "T")
    small, large = (launch.by_opcode["tensor_load_to_lds"] for launch in gpu.sim.launches)
    assert small < large


# MXFP4 (iree-org/iree#23758) ------------------------------------------------------------------------------------------

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype=torch.float64)


@triton.jit
def mxfp4_gemm(A, As, B, Bs, Idx, Out, start, K, START: tl.constexpr, BK: tl.constexpr):
    """Values `start` to `start + K` of rows that hold 1024. START is used instead, unless it is None."""
    start = start if START is None else START
    r, rp, rs = tl.arange(0, 32), tl.arange(0, BK // 2), tl.arange(0, BK // 32)
    i, acc = tl.load(Idx + r), tl.zeros((32, 32), tl.float32)
    for k in range(0, K, BK):
        at = start * 32 + k
        a = tl.gather(tl.row_view(A, (50, 512), 512, at // 2, BK // 2), i, 0)
        a_scales = tl.gather(tl.row_view(As, (50, 32), 32, start + k // 32, BK // 32), i, 0)
        b = tl.load(B + r[None, :] * 512 + (k // 2 + rp)[:, None])
        acc = tl.dot_scaled(a, a_scales, "e2m1", b, tl.load(Bs + r[:, None] * 32 + k // 32 + rs[None, :]), "e2m1", acc)
    tl.store(Out + r[:, None] * 32 + r[None, :], acc)


def packed_rows(count, seed):
    generator = torch.Generator().manual_seed(seed)
    data = torch.randint(256, (count, 512), generator=generator)
    scales = torch.randint(126, 129, (count, 32), generator=generator)
    values = E2M1[torch.stack([data & 15, data >> 4], -1).view(count, -1)]
    return data.byte(), scales.byte(), values * torch.exp2(scales - 127.0).repeat_interleave(32, 1)


@pytest.mark.archs("gfx1250", "gfx950")
@pytest.mark.parametrize("block", [128, 32], ids=["4-byte scale rows", "1-byte scale rows"])
@pytest.mark.parametrize("groups, static", [(4, True), (16, False)], ids=["static offset", "dynamic offset"])
def test_mxfp4_rows_and_their_scales_keep_the_views_offset(gpu, groups, static, block):
    (a, a_scales, a_values), (b, b_scales, b_values) = packed_rows(50, 0), packed_rows(32, 1)
    index, out = row_numbers(32, 0, 50), torch.empty(32, 32, device=gpu.device)
    tensors = on(gpu, a, a_scales, b, b_scales, index)
    compiled = mxfp4_gemm[(1,)](*tensors, out, groups, 384, groups if static else None, block)
    assert_equal(out, a_values[index, 32 * groups :][:, :384] @ b_values[:, :384].T)
    if block == 128:
        assert_moved(gpu, compiled, "A")
        assert_narrow_rows_moved(gpu, compiled, "As")
    else:
        assert_narrow_rows_moved(gpu, compiled, "A")
        assert "too narrow" in tag.explain(compiled)[1].reason


@triton.jit
def from_a_nibble(A, NIBBLES: tl.constexpr):
    tl.row_view(A, (50, 512), 512, NIBBLES / 2, 64)


@pytest.mark.archs("gfx950")
def test_a_view_cannot_start_inside_a_byte(gpu):
    with pytest.raises(triton.CompilationError, match=r"`start` must be one integer.*1\.5"):
        from_a_nibble[(1,)](torch.zeros(50, 512, dtype=torch.uint8, device=gpu.device), 3)


@triton.jit
def bf16_gemm_and_add(T, Idx, W, Out, K):
    r = tl.arange(0, 32)
    i, acc = tl.load(Idx + r), tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 32):
        x = tl.load(T + i[:, None] * K + (k + r)[None, :])
        acc = tl.dot(x.to(tl.bfloat16), tl.load(W + r[None, :] * K + (k + r)[:, None]), acc)
    tl.atomic_add(Out + r[:, None] * 32 + r[None, :], acc)


@pytest.mark.simulator_only
@pytest.mark.archs("gfx90a")
def test_on_gfx90a_the_other_ops_lower_as_in_stock(gpu):
    """Matrix instructions, atomics and their cache controls all differ between gfx90a and gfx942."""
    table, w, index = whole_numbers(50, 96), whole_numbers(32, 96, dtype=torch.bfloat16), row_numbers(32, 0, 50)
    out = torch.zeros(32, 32)
    for mode in "off", "force":
        compiled = bf16_gemm_and_add[(1,)](table, index, w, out, 96, gather_mode=mode)
    assert_equal(out, 2 * table[index].double() @ w.double().T)
    assert_moved(gpu, compiled, "T")
    telling = ("mfma", "atomic", "wbl2", "inv")
    stock, ours = ({op for op in run.by_opcode if any(word in op for word in telling)} for run in gpu.sim.launches)
    assert ours == stock
    assert "v_mfma_f32_16x16x16bf16_1k" in ours or "v_mfma_f32_32x32x8bf16_1k" in ours
