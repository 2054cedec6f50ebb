"""What `auto` decides, and that the timing model agrees."""

from dataclasses import asdict
from statistics import geometric_mean

import pytest
from support import outside
from support.lowered import ARCHS, assert_declined, dma_of
from support.stock_hazards import stock_hazard

import triton_amd_gather as tag
from triton_amd_gather.compat.versions import triton_version
from triton_amd_gather.compiler import targets
from triton_amd_gather.compiler.planning.cost import Footprint, check_spills
from triton_amd_gather.simulator.timing import parameters
from triton_amd_gather.workloads import WORKLOADS

TIE = 0.96  # The model's noise: see docs/simulator.md.


def lowers(compiled):
    return any(site.lowering != "stock" for site in tag.explain(compiled))


@pytest.mark.parametrize(
    ("name", "arch", "options", "reason"),
    [
        ("moe", "gfx942", {}, "4 bytes a lane"),
        ("sparse", "gfx90a", {}, "4 bytes a lane"),
        ("embedding_bag", "gfx1250", {}, "no matrix work"),
        ("scatter", "gfx1250", {}, "no matrix work"),
        ("moe", "gfx950", {"BK": 128, "num_warps": 8}, "stock pipelines this loop"),
        ("mxfp4", "gfx950", {}, "rows this narrow"),
        ("paged_decode_p16", "gfx950", {"BN": 128, "num_stages": 1}, "no second workgroup"),
    ],
)
def test_a_declined_kernel_is_stocks_and_force_overrides(name, arch, options, reason):
    stock, auto, force = (WORKLOADS[name].compile(arch, gather_mode=m, **options) for m in ("off", "auto", "force"))
    assert_declined(auto, reason)
    assert auto.asm["amdgcn"] == stock.asm["amdgcn"]
    assert dma_of(arch) in {site.lowering for site in tag.explain(force)}


def test_spills_are_declined_unless_the_gain_pays_for_them():
    ours, stock = Footprint(65536, spills=12, reloads=2), Footprint(65536, spills=4, reloads=0)
    assert "spill 12 VGPRs and reload 2 values in its loops, against 4 and 0" in check_spills(ours, stock, 0).reason
    assert check_spills(ours, stock, 200) is not None
    assert check_spills(ours, stock, 400) is None
    assert check_spills(ours, ours, 0) is None


@pytest.mark.parametrize("arch", ARCHS)
def test_the_estimate_has_the_models_parameters(arch):
    ours = asdict(targets.RATES[arch])
    assert ours == {name: getattr(parameters.CHIPS[arch], name) for name in ours}
    assert (targets.HIT_LATENCY, targets.TDM_STORE_BYTES) == (parameters.HIT_LATENCY, parameters.TDM_STORE_BYTES)


def test_one_stage_is_still_pipelined():
    workload = WORKLOADS["paged_decode_p16"]
    with tag.simulate("gfx950") as sim:
        for mode in ("off", "auto"):
            workload.run(case=workload.make(tiles=16), gather_mode=mode, num_stages=1).check()
    stock, ours = sim.launches
    assert (stock.loop.overlap, ours.loop.overlap) == (0, 1)
    assert ours.model().speedup_over(stock.model()).mean > 1


def test_the_first_indices_load_while_the_query_does():
    with tag.simulate("gfx950") as sim:
        WORKLOADS["paged_prefill_p16"].run(gather_mode="auto").check()
    opcodes = [step.operation.instruction.opcode for step in sim.launches[0].traces[0].waves[0].steps()]
    query_in_lds = next(n for n, opcode in enumerate(opcodes) if opcode.startswith("ds_write"))
    assert opcodes.index("buffer_load_dword") < query_in_lds


def test_short_dense_rows_leave_tdm_to_the_gather():
    with tag.simulate("gfx1250") as sim:
        WORKLOADS["moe"].run(gather_mode="auto", BK=32).check()
    moved = {name: {way for way, size in sim.launches[0].traffic(name).read.items() if size} for name in "AB"}
    assert moved == {"A": {"tdm"}, "B": {"lds_dma"}}


def test_auto_gives_up_a_buffer_to_keep_a_second_workgroup():
    for mode, depth in (("auto", 2), ("force", 3)):
        compiled = WORKLOADS["paged_decode_p16"].compile("gfx950", gather_mode=mode, num_stages=3)
        assert all(f"ring of {depth}" in site.reason for site in tag.explain(compiled))
        assert compiled.metadata.shared // (2 * 64 * 128 * 2) == depth


def test_the_model_shows_the_loss_that_auto_avoids():
    with tag.simulate("gfx942") as sim:
        for mode in ("off", "force"):
            WORKLOADS["moe"].run(gather_mode=mode).check()
    stock, ours = sim.launches
    assert ours.model().speedup_over(stock.model()).high < TIE


# On gfx1250 stock's descriptor kernels are hazards, and so have no modelled time.
COMPARED = [(name, arch) for name in WORKLOADS for arch in ARCHS if stock_hazard(arch, name) != "tdm_order"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "arch"), COMPARED)
def test_auto_is_not_modelled_slower_than_stock(name, arch):
    workload = WORKLOADS[name]
    if not lowers(auto := workload.compile(arch, gather_mode="auto")):
        assert "desc" in name or auto.asm["amdgcn"] == workload.compile(arch, gather_mode="off").asm["amdgcn"]
        return
    with tag.simulate(arch) as sim:
        for mode in ("off", "auto"):
            workload.run(gather_mode=mode).check()
    stock, ours = sim.launches
    assert ours.model().speedup_over(stock.model()).mean >= (1 if triton_version() == (3, 9) else TIE)


@pytest.mark.outside
def test_third_party_loops_are_a_quarter_shorter_on_gfx1250():
    ratios = []
    for name in (name for name, build in outside.CASES.items() if build().expects_dma):
        with tag.simulate("gfx1250") as sim:
            for mode in ("off", "auto"):
                case = outside.CASES[name]()
                case.kernel[case.grid](**case.kwargs_for("gfx1250"), gather_mode=mode)
                case.check()
        stock, ours = sim.launches
        print(f"{name}: {stock.loop.instructions:g} instructions in stock's loop, {ours.loop.instructions:g} in ours")
        assert ours.model().speedup_over(stock.model()).mean >= TIE
        ratios.append(ours.loop.instructions / stock.loop.instructions)
    assert len(ratios) == 4
    assert geometric_mean(ratios) <= 0.75
