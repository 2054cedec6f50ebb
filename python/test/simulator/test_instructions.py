"""Instructions whose corners Triton's own output does not reach."""

import pytest
import torch
from simulator import handwritten

from triton_amd_gather.simulator import HazardError, UnsupportedError
from triton_amd_gather.simulator.formats import POISON
from triton_amd_gather.simulator.memory import SCRATCH_BASE

# Y gets the first 1024 bytes of LDS.
DUMP_LDS = """
    s_waitcnt vmcnt(0)
    s_mov_b64 exec, -1
    v_lshlrev_b32 v1, 4, v0
    ds_read_b128 v[4:7], v1
    s_waitcnt lgkmcnt(0)
    global_store_dwordx4 v1, v[4:7], s[6:7]
"""


def lds_after(arch, body, x):
    y = torch.zeros(256, dtype=torch.int32)
    handwritten.run(arch, f"s_mov_b32 m0, 0\n{body}{DUMP_LDS}", x, y)
    return y


@pytest.mark.parametrize("spelling", ["global_load_{} v1, s[4:5] lds", "global_load_lds_{} v1, s[4:5]"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("ubyte", torch.uint8), ("sbyte", torch.int8), ("ushort", torch.uint16), ("sshort", torch.int16)],
)
def test_a_narrow_load_to_lds_fills_a_dword(spelling, name, dtype):
    x = (torch.arange(64) * 1021).to(dtype)
    body = f"v_mul_u32_u24 v1, {dtype.itemsize}, v0\n{spelling.format(name)}"
    assert lds_after("gfx942" if "lds_" in spelling else "gfx90a", body, x).tolist() == x.tolist() + [POISON] * 192


@pytest.mark.parametrize("dwords", [3, 4])
def test_a_wide_load_to_lds_takes_16_bytes_and_needs_gfx950(dwords):
    x = torch.arange(64 * dwords, dtype=torch.int32).view(64, dwords)
    body = f"v_mul_u32_u24 v1, {4 * dwords}, v0\nglobal_load_lds_dwordx{dwords} v1, s[4:5]"
    assert lds_after("gfx950", body, x).view(64, 4).tolist() == [[*row, POISON][:4] for row in x.tolist()]
    with pytest.raises(UnsupportedError, match=f"gfx942 has no such load of {4 * dwords} bytes"):
        lds_after("gfx942", body, x)


def test_a_buffer_lane_out_of_range_writes_zero_and_an_inactive_one_nothing():
    body = """
        s_mov_b64 s[8:9], s[4:5]
        s_mov_b32 s10, 48
        s_mov_b32 s11, 0
        s_mov_b64 exec, 0xffff
        v_lshlrev_b32 v1, 2, v0
        buffer_load_dword v1, s[8:11], 12 offen offset:8 lds
    """
    # The immediate moves both addresses, the scalar offset only the source, and the range covers both.
    expected = [POISON] * 2 + list(range(5, 12)) + [0] * 9 + [POISON] * 238
    assert lds_after("gfx942", body, torch.arange(64, dtype=torch.int32)).tolist() == expected


def test_an_empty_buffer_is_not_scratch_even_at_the_same_address():
    body = f"""
        s_mov_b32 s8, 0
        s_mov_b32 s9, {SCRATCH_BASE >> 32}
        s_mov_b64 s[10:11], 0
        v_lshlrev_b32 v1, 2, v0
        buffer_load_dword v1, s[8:11], 0 offen lds
    """
    assert lds_after("gfx942", body, torch.arange(64, dtype=torch.int32)).tolist() == [0] * 64 + [POISON] * 192


@pytest.mark.parametrize("bits", [8, 32, 64, 128])
def test_async_copies_to_lds_and_back(bits):
    size = bits // 8
    x, y = torch.arange(32 * size).to(torch.uint8).view(32, size), torch.zeros(32, size, dtype=torch.uint8)
    body = f"""
        v_mul_u32_u24 v1, {size}, v0
        v_sub_nc_u32 v2, {31 * size}, v1
        global_load_async_to_lds_b{bits} v2, v1, s[4:5]
        s_wait_asynccnt 0x0
        global_store_async_from_lds_b{bits} v1, v1, s[6:7]
    """
    handwritten.run("gfx1250", body, x, y)
    assert torch.equal(y, x.flip(0))


@pytest.mark.parametrize("allowed", [1, 2])
def test_async_loads_finish_in_order_though_a_store_is_in_flight(allowed):
    body = f"""
        v_lshlrev_b32 v1, 2, v0
        global_store_async_from_lds_b32 v1, v1, s[6:7] offset:1024
        global_load_async_to_lds_b32 v1, v1, s[4:5]
        global_load_async_to_lds_b32 v1, v1, s[4:5] offset:512
        s_wait_asynccnt {allowed}
        ds_load_b32 v2, v1
        s_wait_dscnt 0x0
        global_store_b32 v1, v2, s[6:7]
    """
    y = torch.zeros(1024, dtype=torch.int32)
    if allowed == 2:  # the store may be the one that has finished
        with pytest.raises(HazardError, match="missing wait"):
            handwritten.run("gfx1250", body, y=y)
    else:
        handwritten.run("gfx1250", body, y=y)
        assert y[:32].tolist() == list(range(32))


def test_a_wave_must_not_end_between_its_signal_and_its_wait():
    with pytest.raises(HazardError, match="ends between its signal and its wait"):
        handwritten.run("gfx1250", "s_barrier_signal -1", waves=2)


def test_a_transposing_read_ignores_exec_on_gfx1250():
    def read_under(mask):
        body = f"""
            v_lshlrev_b32 v1, 4, v0
            global_load_async_to_lds_b128 v1, v1, s[4:5]
            s_wait_asynccnt 0x0
            s_mov_b32 exec_lo, {mask}
            ds_load_tr16_b128 v[4:7], v1
            s_mov_b32 exec_lo, -1
            s_wait_dscnt 0x0
            global_store_b128 v1, v[4:7], s[6:7]
        """
        y = torch.zeros(128, dtype=torch.int32)
        handwritten.run("gfx1250", body, y=y)
        return y.tolist()

    assert read_under(1) == read_under(-1) != list(range(128))


def tdm_gather(rows, *, pad=2, columns=4, valid=1):
    """Gathers from a table of 4 rows of 4 dwords, with `pad` dwords after each. Returns the launch and LDS."""
    group1 = [2 << 16 | 1 << 20 | 1 << 22 | pad - 1 << 25, columns << 16, 4 << 16, 4 << 16, len(rows), 4, 0, 0]
    words = [0xC0000000 | valid, 0, "s4", "s5", *group1, *[*rows, *[0] * 8][:8]]
    body = "".join(f"s_mov_b32 s{8 + n}, {word}\n" for n, word in enumerate(words)) + """
        s_bitset1_b32 s11, 31
        tensor_load_to_lds s[8:11], s[12:19], s[20:23], s[24:27]
        s_wait_tensorcnt 0x0
        v_lshlrev_b32 v1, 2, v0
        ds_load_b32 v2, v1
        s_wait_dscnt 0x0
        global_store_b32 v1, v2, s[6:7]
    """  # fmt: skip
    y = torch.zeros(32, dtype=torch.int32)
    return handwritten.run("gfx1250", body, y=y), y.tolist()


def test_tdm_padding_skips_lds_bytes():
    launch, lds = tdm_gather([2, 0])
    assert lds == [8, 9, 10, 11, POISON, POISON, 0, 1, 2, 3] + [POISON] * 22
    assert not launch.warnings


def test_a_tdm_copy_that_is_switched_off_moves_nothing():
    launch, lds = tdm_gather([2, 0], valid=0)
    assert (lds, launch.skipped_copies, launch.bytes_moved["tdm"]) == ([POISON] * 32, 1, 0)


@pytest.mark.parametrize(("change", "warning"), [({"pad": 1}, "padding fields"), ({"columns": 3}, "column bound")])
def test_what_no_source_promises_of_tdm_is_a_warning(change, warning):
    (given,) = tdm_gather([2, 0], **change)[0].warnings
    assert warning in given and "tensor_load_to_lds" in given


@pytest.mark.parametrize(("rows", "valid"), [([0] * 9, 1), ([0], 5), ([0], 1 | 1 << 20)])
def test_a_malformed_tdm_descriptor(rows, valid):
    with pytest.raises(HazardError) as caught:
        tdm_gather(rows, valid=valid)
    assert caught.value.kind == "tdm_descriptor"


@pytest.mark.parametrize(
    ("arch", "lines", "expected"),
    [
        ("gfx1250", "v_mov_b32 v44 /*v300*/, v0\nv_mov_b32 v44, 0\nv_mov_b32 v2, v44 /*v300*/", lambda n: n),
        ("gfx1250", "v_mov_b32 v2, 7\nv_dual_mov_b32 v0, v2 :: v_dual_add_nc_u32 v2, v0, v2", lambda n: n + 7),
        ("gfx1250", "v_mov_b32 v2, 5\nv_mov_b16 v2.h, v0.l", lambda n: n << 16 | 5),
        ("gfx1250", "v_mov_b32 v2, 1\ns_add_pc_i64 .LBB0_1-.Lhere\nv_mov_b32 v2, 2\n.LBB0_1:", lambda n: 1),
        ("gfx1250", "v_permlanex16_b32 v2, v0, 0x33333333, 0x33333333", lambda n: 19 if n < 16 else 3),
        ("gfx942", "v_mov_b32 v2, -1\nv_mov_b32_dpp v2, v0 row_shr:2", lambda n: n - 2 if n % 16 >= 2 else -1),
        ("gfx942", "v_mov_b32_sdwa v2, v0 dst_sel:BYTE_2 dst_unused:UNUSED_PAD", lambda n: n << 16),
        ("gfx1250", "v_cmp_lt_u32_dpp s8, v0, v0 row_xmask:2 row_mask:0x1\nv_mov_b32 v2, s8", lambda n: 0xCCCC),
        ("gfx1250", "v_cvt_pk_i16_f32 v2, 0xc0300000, 0x7f000000", lambda n: 0x7FFFFFFE),
        ("gfx942", "v_sad_u8 v2, v0, 0x0120, 3", lambda n: abs(n - 32) + 4),
        ("gfx942", "v_sub_u32 v2, v0, 9\nv_sat_pk_u8_i16 v2, v2", lambda n: max(n - 9, 0)),
    ],
)
def test_one_result_for_each_lane(arch, lines, expected):
    lanes, store = (32, "b32") if arch == "gfx1250" else (64, "dword")
    y = torch.zeros(lanes, dtype=torch.int32)
    handwritten.run(arch, f"v_lshlrev_b32 v1, 2, v0\n{lines}\nglobal_store_{store} v1, v2, s[6:7]", y=y, vgprs=320)
    assert y.tolist() == [expected(lane) for lane in range(lanes)]


@pytest.mark.parametrize("space", ["global", "flat"])
def test_an_inactive_lanes_address_does_not_matter(space):
    off = ", off" * (space == "global")
    body = f"""
        v_mov_b32 v3, {SCRATCH_BASE >> 32}
        s_mov_b64 exec, 2
        v_mov_b64 v[2:3], s[4:5]
        {space}_load_dword v4, v[2:3]{off} offset:28
        v_mov_b64 v[2:3], s[6:7]
        s_waitcnt vmcnt(0)
        {space}_store_dword v[2:3], v4{off}
    """
    y = torch.zeros(1, dtype=torch.int32)
    handwritten.run("gfx942", body, y=y)
    assert y == 7


def test_gfx1250_has_a_bf16_constant_only_in_its_upper_half():
    y = torch.ones(2, dtype=torch.bfloat16)
    with pytest.warns(RuntimeWarning, match="LLVM miscompiled.*handwritten.py:2.*2.0 reads as zero"):
        handwritten.run("gfx1250", "v_mov_b32 v1, 0\nv_pk_add_bf16 v2, v1, 2.0\nglobal_store_b32 v1, v2, s[6:7]", y=y)
    assert y.tolist() == [0, 2]
