"""Every workload is right on every target in every mode, and under force its tables move by DMA."""

import pytest
from support.lowered import ARCHS, assert_moved, assert_overlapped
from support.stock_hazards import stock_hazard

import triton_amd_gather as tag
from triton_amd_gather.modes import MODES
from triton_amd_gather.workloads import PEERS, WORKLOADS

SCATTERED = ("C", "Out")
FEED_NO_DOT = ("index_select", "embedding_bag", "embedding_bag_range3", "scatter", "scatter_add", "scatter_desc")
ALWAYS = {  # The rest of the matrix takes turns, or is `slow`.
    *((name, arch, "force") for name in ("moe", "sparse") for arch in ARCHS),
    *(("moe_explicit", arch, "explicit") for arch in ARCHS),
    ("scatter", "gfx1250", "force"),
}


def matrix():
    for number, name in enumerate(WORKLOADS):
        sample = {(ARCHS[number % 4], "force"), (ARCHS[(number + 1) % 2], "auto")}
        for arch in ARCHS:
            for mode in MODES:
                is_quick = (name, arch, mode) in ALWAYS or ((arch, mode) in sample and "prefill" not in name)
                # test_stock_binary.py shows that `explicit` is `off` for a kernel with none of our calls.
                if mode != "explicit" or name == "moe_explicit":
                    yield pytest.param(arch, name, mode, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("arch, name, mode", list(matrix()))
def test_workload(gpu, name, mode):
    workload = WORKLOADS[name]
    keeps_stock = mode in ("off", "explicit") or (mode, gpu.arch) == ("auto", "gfx90a")
    if keeps_stock and gpu.sim and (kind := stock_hazard(gpu.arch, name)):
        with pytest.raises(tag.HazardError) as hazard:
            workload.run(gather_mode=mode)
        assert hazard.value.kind == kind
        return
    run = workload.run(gpu.device, gather_mode=mode)
    run.check()
    if mode == "force" or (mode == "explicit" and name == "moe_explicit"):
        for table in workload.gathered:
            if table not in SCATTERED:
                assert_moved(gpu, run.kernel, table)
            elif gpu.arch == "gfx1250" and mode == "force" and name != "scatter_add":
                assert_moved(gpu, run.kernel, table, kind="scatter")
        if workload.gathered and name not in FEED_NO_DOT:
            assert_overlapped(gpu)


@pytest.mark.slow
@pytest.mark.parametrize("name, arch", PEERS)
def test_peer(gpu, name):
    PEERS[name, gpu.arch].run(gpu.device).check()
