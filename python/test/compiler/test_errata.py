"""The errata are found and mended in assembly. The simulator, which knows them independently, judges the result."""

import itertools

import pytest
import torch
from simulator import handwritten

from triton_amd_gather.compat.triton import stock_passes
from triton_amd_gather.compiler.errata import ErratumError, mended
from triton_amd_gather.compiler.targets import TARGETS


def mend(arch, lines):
    text = "kernel:\n" + lines.replace(";", "\n") + "\ns_endpgm\n.amdhsa_kernel kernel\n"
    return mended(text, TARGETS[arch]).removeprefix("kernel:\n").rpartition("\ns_endpgm")[0]


def packed_forms(result, *sources):
    """Every choice of halves for these registers, with some signs."""
    opcodes = ["fma"] if len(sources) == 3 else ["add", "mul"]
    bits = [f"[{','.join(choice)}]" for choice in itertools.product("01", repeat=len(sources))]
    for number, (opcode, low, high) in enumerate(itertools.product(opcodes, bits, bits)):
        signs = f"neg_lo:{bits[number % 3]} neg_hi:{bits[number % len(bits) - 1]}"
        yield f"v_pk_{opcode}_f32 {', '.join([result, *sources])} op_sel:{low} op_sel_hi:{high} {signs}"


def results_of(forms):
    """What each form leaves in v[8:9], and the simulator's warnings."""
    x, y = torch.randn(64, 8, generator=torch.Generator().manual_seed(0)), torch.zeros(len(forms), 64, 2)
    lines = ["v_lshlrev_b32_e32 v1, 5, v0", "v_lshlrev_b32_e32 v2, 3, v0", "s_load_dwordx2 s[10:11], s[4:5], 0x0"]
    for form in forms:
        lines += ["global_load_dwordx4 v[8:11], v1, s[4:5]", "global_load_dwordx4 v[12:15], v1, s[4:5] offset:16"]
        lines += ["s_waitcnt vmcnt(0) lgkmcnt(0)", form, "global_store_dwordx2 v2, v[8:9], s[6:7]"]
        lines += ["v_add_u32_e32 v2, 0x200, v2"]
    return y, handwritten.run("gfx950", "\n".join(lines), x, y).warnings


@pytest.mark.parametrize(
    ("sources", "some_need_a_register"),
    [
        (("v[10:11]", "v[12:13]"), False),
        (("v[8:9]", "s[10:11]"), False),
        (("v[10:11]", "v[12:13]", "v[14:15]"), False),
        (("v[10:11]", "s[10:11]", "v[8:9]"), True),
        (("v[8:9]", "v[8:9]", "v[14:15]"), True),
    ],
    ids=str,
)
def test_a_mended_packed_instruction_gives_the_same_bits(sources, some_need_a_register):
    forms, refused = {}, []
    for form in packed_forms("v[8:9]", *sources):
        try:
            forms[form] = mend("gfx950", form)
        except ErratumError:
            refused.append(form)
    (before, warned), (after, still_warned) = results_of(list(forms)), results_of(list(forms.values()))
    assert len(warned) == sum(form != new for form, new in forms.items()) > 0
    assert not still_warned
    assert torch.equal(before.view(torch.int32), after.view(torch.int32))
    assert bool(refused) == some_need_a_register


def test_commuting_adds_no_instruction_and_other_chips_are_left_alone():
    form = "v_pk_mul_f32 v[8:9], 2.0, v[12:13] op_sel:[0,1] op_sel_hi:[0,1] neg_hi:[0,1]"
    assert (
        mend("gfx950", form).strip() == "v_pk_mul_f32 v[8:9], v[12:13], 2.0 op_sel:[1,0] op_sel_hi:[1,0] neg_hi:[1,0]"
    )
    assert mend("gfx942", form) == form


TDM = "tensor_load_to_lds s[8:11], s[12:19];"
LOOP = ".LBB0_1:;{}s_add_co_i32 s9, s9, -1;s_cmp_lg_u32 s9, 0;s_cbranch_scc1 .LBB0_1;"
MAYBE = "s_cmp_eq_u32 s8, 1;s_cbranch_scc1 .LBB0_2;{}.LBB0_2:;"


@pytest.mark.parametrize(
    ("lines", "waits"),
    [
        (TDM * 11, 0),
        (TDM * 13, 2),
        (LOOP.format(TDM) + TDM, 2),
        (LOOP.format("s_wait_tensorcnt 0x8;" + TDM * 3), 0),
        (TDM * 10 + MAYBE.format(TDM) + TDM, 1),
    ],
)
def test_a_tdm_instruction_waits_where_some_path_fills_the_queue(lines, waits):
    lines = "s_mov_b32 s8, 0;s_mov_b32 s9, 20;" + lines
    assert bool(handwritten.run("gfx1250", lines.replace(";", "\n")).warnings) == bool(waits)
    assert mend("gfx1250", lines).count("s_wait_tensorcnt 0xa") == waits
    assert not handwritten.run("gfx1250", mend("gfx1250", lines)).warnings


@pytest.mark.parametrize("name", ["callee", '"callee_with_-1.5 in its name"'])
def test_a_called_function_may_find_the_queue_full_and_leave_it_so(name):
    callee = f".type {name},@function;{name}:;" + TDM + "s_set_pc_i64 s[30:31];"
    text = f"{callee}kernel:;{TDM}s_swap_pc_i64 s[30:31], s[0:1];{TDM}s_endpgm;.amdhsa_kernel kernel"
    opcodes = [line.split()[0] for line in mended(text.replace(";", "\n"), TARGETS["gfx1250"]).splitlines()]
    waits = [before == "s_wait_tensorcnt" for before, opcode in itertools.pairwise(opcodes) if opcode in TDM]
    assert waits == [True, False, True]


def test_a_copy_that_llvm_gave_up_on_is_refused():
    with pytest.raises(ErratumError, match="could not copy"):
        mended("kernel:\n\t ; illegal copy v4 to s6\n\ts_endpgm\n", TARGETS["gfx942"])


def test_only_an_offset_is_scaled():
    scaled, plain = "global_load_b32 v1, v2, s[4:5] scale_offset", "global_load_b32 v1, v[2:3], off offset:8"
    assert mend("gfx1250", f"{scaled};{plain} scale_offset") == f"{scaled}\n\t{plain}"


EXPERT = "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_SCHED_MODE, 0, 2), 2;s_mov_b32 s9, 2;"
ADDRESS, COPY = "v_lshlrev_b32_e32 v1, 2, v0;", "global_load_async_to_lds_b32 v1, v1, s[4:5];"
WRITTEN, READ = "s_wait_alu depctr_va_vdst(0);", "s_wait_alu depctr_vm_vsrc(0);"


@pytest.mark.parametrize(
    ("lines", "races"),
    [
        (ADDRESS + COPY, True),
        (ADDRESS + WRITTEN + COPY + ADDRESS, True),
        (ADDRESS + WRITTEN + COPY + "v_dual_mov_b32 v2, 0 :: v_dual_mov_b32 v1, 0;", True),
        (ADDRESS + WRITTEN + LOOP.format(COPY + READ + "s_wait_asynccnt 0x0;" + ADDRESS), True),
        (ADDRESS + WRITTEN + COPY + READ + ADDRESS, False),
    ],
)
def test_expert_scheduling_goes_if_any_release_leaves_an_async_copy_unguarded(lines, races, monkeypatch):
    monkeypatch.setattr(stock_passes, "guards_async_copies", lambda: True)
    assert bool(handwritten.run("gfx1250", (EXPERT + lines).replace(";", "\n")).warnings) == races
    assert ("SCHED_MODE" not in mend("gfx1250", EXPERT + lines)) == races
    assert not handwritten.run("gfx1250", mend("gfx1250", EXPERT + lines)).warnings


def test_halves_that_read_two_scalar_registers_are_refused_on_gfx9():
    legal = "kernel:\n\tv_fma_f32 v44, s2, v18, s2 ; s3\n\tv_mul_f32_e32 v1, s3, v2\n\ts_endpgm\n"
    assert mended(legal, TARGETS["gfx950"]) == legal
    with pytest.raises(ErratumError, match="two scalar registers"):
        mended(legal.replace("v18, s2", "v18, s3"), TARGETS["gfx950"])
