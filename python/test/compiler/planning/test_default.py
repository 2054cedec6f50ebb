"""What the default rule decides, and that the timing model agrees."""

import os
from dataclasses import replace

import pytest
from support.corpus.cases import CASES
from support.corpus.sources import is_at_hand
from support.corpus.survey import compare
from support.lowered import ARCHS, assert_moved
from support.stock_hazards import stock_hazard

import triton_amd_gather as tag
from triton_amd_gather.compat.versions import triton_version
from triton_amd_gather.compiler import targets
from triton_amd_gather.compiler.planning.default import FEW_RELOADS, check_compiled, within_reach
from triton_amd_gather.compiler.planning.engine import CompileOptions
from triton_amd_gather.compiler.planning.footprint import Footprint
from triton_amd_gather.compiler.recipe import Recipe
from triton_amd_gather.simulator.machines import MACHINES
from triton_amd_gather.simulator.timing import parameters
from triton_amd_gather.workloads import SHIPPED_TILES, WORKLOADS

TIE = 0.96  # The model's noise: see docs/simulator.md.


def lowers(compiled):
    return any(site.lowering != "stock" for site in tag.explain(compiled))


@pytest.mark.parametrize(
    ("name", "arch", "recipe"), [("moe", "gfx950", Recipe(lower=False)), ("scatter", "gfx1250", Recipe(scatter=False))]
)
def test_a_kernel_that_is_left_alone_has_stocks_binary(name, arch, recipe):
    auto = WORKLOADS[name].compile(arch, gather_mode="auto", gather_recipe=str(recipe))
    assert not lowers(auto) and any("its recipe" in site.reason for site in tag.explain(auto))
    assert auto.asm["amdgcn"] == WORKLOADS[name].compile(arch, gather_mode="off").asm["amdgcn"]


@pytest.mark.archs("gfx1250")
def test_a_recipe_can_name_a_tdm_scatter(gpu):
    run = WORKLOADS["scatter"].run(gpu.device, gather_mode="auto", gather_recipe=str(Recipe(scatter=True)))
    run.check()
    assert_moved(gpu, run.kernel, "Out", kind="scatter")


@pytest.mark.archs("gfx942")
@pytest.mark.simulator_only
def test_waves_per_eu_keeps_no_workgroup_of_ours_off_a_unit(gpu):
    for mode in "off", "auto":
        run = WORKLOADS["sparse"].run(gather_mode=mode, waves_per_eu=1, num_stages=1)
        run.check()
    assert_moved(gpu, run.kernel, "KV", "register")
    stock, ours = (launch.model().resident for launch in gpu.sim.launches)
    assert stock == 1 < ours


def refusal_of(ours, stock, is_shallow=True, chip="full"):
    options = CompileOptions(targets.TARGETS["gfx950"], 4, 2, "auto", recipe=Recipe(chip=chip))
    refusal = check_compiled(ours, stock, is_shallow, options)
    return refusal and refusal.reason


def test_a_kernel_that_spills_in_its_loop_is_declined_unless_stocks_does_too():
    ours, stock = Footprint(65536, 256, spills=12, reloads=9), Footprint(65536, 256, spills=4, reloads=1)
    assert "spill 12 VGPRs and reload 9 values in its loops, against 1" in refusal_of(ours, stock)
    assert not refusal_of(ours, ours)


@pytest.mark.parametrize("ours", [Footprint(65536, 260, 0, 0), Footprint(90000, 128, 0, 0)])
def test_a_kernel_that_crowds_out_a_workgroup_is_declined_unless_it_runs_far_ahead(ours):
    stock = Footprint(65536, 256, 0, 0)
    assert "would hold 1 of its workgroups, against 2" in refusal_of(ours, stock)
    assert refusal_of(ours, None)
    assert not refusal_of(ours, ours) and not refusal_of(ours, stock, is_shallow=False)
    assert not refusal_of(ours, stock, chip="idle")


@pytest.mark.parametrize(
    "lds_bytes, vgprs, on_idle, on_full",
    [
        (32768, 259, 2, 2),
        (32768, 300, None, 2),
        (32768, 400, None, None),
        (40000, 259, None, None),
        (0, 200, None, None),
    ],
)
def test_llvm_is_asked_to_save_registers_only_within_reach_and_if_lds_has_room(lds_bytes, vgprs, on_idle, on_full):
    options, ours = CompileOptions(targets.TARGETS["gfx942"], 4, 2, "auto"), Footprint(lds_bytes, vgprs, 0, 0)
    assert [within_reach(ours, options, is_idle) for is_idle in (True, False)] == [on_idle, on_full]


@pytest.mark.slow
def test_a_form_that_spills_gives_way_to_a_leaner_one(monkeypatch, tmp_path):
    def forms():
        return SHIPPED_TILES["moe_256x256x64"].compile("gfx1250", gather_mode="auto").metadata.gather_forms

    def spilling(assembly, lds_bytes, of=Footprint.of):
        return replace(of(assembly, lds_bytes), reloads=20 * ("s_setprio" in assembly))

    assert "ping-pong" in forms()[0]
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Footprint, "of", spilling)
    assert forms() == ["plain"]


@pytest.mark.outside
@pytest.mark.skipif(triton_version() != (3, 9), reason="the registers depend on the release's LLVM")
def test_a_kernel_that_misses_a_workgroup_by_a_few_registers_gets_it():
    launch = CASES["vllm_prefix_prefill_large"]("gfx942")
    stock, ours = (Footprint.of(launch.compile(mode).asm["amdgcn"], 0) for mode in ("off", "auto"))
    assert ours.vgprs <= 256 < stock.vgprs and ours.reloads <= FEW_RELOADS


@pytest.mark.parametrize("arch", ARCHS)
def test_the_rule_has_the_simulators_limits(arch):
    assert targets.TARGETS[arch].in_flight == parameters.CHIPS[arch].in_flight
    assert targets.TARGETS[arch].granules == (MACHINES[arch].lds_granule, MACHINES[arch].vgpr_granule)


def test_one_stage_is_still_pipelined():
    workload = WORKLOADS["paged_decode_p16"]
    with tag.simulate("gfx950") as sim:
        for mode in ("off", "auto"):
            workload.run(case=workload.make(tiles=16), gather_mode=mode, num_stages=1).check()
    stock, ours = sim.launches
    assert stock.loop.overlap == 0 < ours.loop.overlap
    assert ours.model().speedup_over(stock.model()).mean > 1


def test_the_first_indices_load_while_the_query_does():
    with tag.simulate("gfx950") as sim:
        WORKLOADS["paged_prefill_p16"].run(gather_mode="auto").check()
    opcodes = [step.operation.instruction.opcode for step in sim.launches[0].traces[0].waves[0].steps()]
    query_in_lds = next(n for n, opcode in enumerate(opcodes) if opcode.startswith("ds_write"))
    assert opcodes.index("buffer_load_dword") < query_in_lds


@pytest.mark.parametrize(("engine", "ways"), [(None, ("lds_dma", "lds_dma")), ("dma", ("tdm", "lds_dma"))])
def test_narrow_rows_take_per_lane_loads_unless_the_recipe_names_tdm(engine, ways):
    with tag.simulate("gfx1250") as sim:
        WORKLOADS["moe"].run(gather_mode="auto", gather_recipe=str(Recipe(engine=engine)), BK=32).check()
    moved = [{way for way, size in sim.launches[0].traffic(name).read.items() if size} for name in "AB"]
    assert moved == [{way} for way in ways]


def test_a_full_chip_keeps_its_second_workgroup_and_an_idle_one_gets_more_buffers():
    with tag.simulate("gfx950") as sim:
        for chip in "full", "idle":
            WORKLOADS["paged_decode_p16"].run(gather_mode="auto", gather_recipe=str(Recipe(chip=chip))).check()
    full, idle = sim.launches
    assert full.model().resident >= 2 and idle.lds_bytes > full.lds_bytes


def test_auto_keeps_the_padding_that_avoids_bank_conflicts():
    with tag.simulate("gfx1250") as sim:
        SHIPPED_TILES["moe_16x64x256"].run(gather_mode="auto", gather_recipe=str(Recipe(chip="full"))).check()
    assert sim.launches[0].traffic("A").read["lds_dma"] > 0
    assert sim.launches[0].loop.bank_conflicts == 0


# On gfx1250 stock's descriptor kernels are hazards, and so have no modelled time.
COMPARED = [(name, arch) for name in WORKLOADS for arch in ARCHS if stock_hazard(arch, name) != "tdm_order"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arch"), COMPARED)
def test_auto_is_not_modelled_slower_than_stock(name, arch):
    """The launch itself leaves the chip idle. The binary for a full chip is held to the two regimes in which it is."""
    workload, full = WORKLOADS[name], {"gather_recipe": str(Recipe(chip="full"))}
    with tag.simulate(arch) as sim:
        for options in {"gather_mode": "off"}, {"gather_mode": "auto"}, {"gather_mode": "auto"} | full:
            workload.run(**options).check()
    stock, idle, full = (launch.model() for launch in sim.launches)
    assert idle.speedup_over(stock).launch >= 0.97
    assert full.speedup_over(stock).regimes["hbm"] * full.speedup_over(stock).regimes["cached"] >= TIE**2


CORPUS = [
    # What aiter's kernels need is no wheel. CI has time for the others on one target, and for a third on the rest.
    (name, arch)
    for number, (name, case) in enumerate(CASES.items())
    for arch in case.archs
    if not name.endswith(("twin", "_small", "_large")) and is_at_hand(case.module)
    if arch in ("gfx1250", ("gfx950", "gfx942", None)[number % 3]) or "CORPUS_AITER" in os.environ
]


@pytest.mark.outside
@pytest.mark.parametrize(("name", "arch"), CORPUS)
def test_a_production_kernel_is_unchanged_explained_and_no_slower(name, arch):
    outcome = compare(CASES[name](arch))
    assert outcome.sites and all(site.reason for site in outcome.sites)
    assert outcome.speedup >= 0.97 or triton_version() != (3, 9)
    assert not outcome.has_dot or outcome.runs_stock or outcome.rows_by in ("tdm", "lds_dma") or arch != "gfx1250"
