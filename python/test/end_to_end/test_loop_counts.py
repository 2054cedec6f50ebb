"""The figures of docs/performance.md do not regress. All are exact counts from a launch of 16 tiles."""

import pytest

import triton_amd_gather as tag
from triton_amd_gather.compat.versions import triton_version
from triton_amd_gather.workloads import PEERS, WORKLOADS

pytestmark = pytest.mark.skipif(triton_version() != (3, 9), reason="the counts are those of Triton 3.9's LLVM")

# 1.10 times the peer's loop.
LIMITS = {
    ("moe", "gfx1250"): 144,
    ("moe", "gfx950"): 93,
    ("moe", "gfx942"): 191,
    ("paged_decode_p16", "gfx1250"): 341,
    ("paged_decode_p16", "gfx950"): 210,
    ("sparse", "gfx1250"): 407,
    ("sparse", "gfx950"): 259,
}


@pytest.mark.parametrize(("name", "arch"), LIMITS)
def test_plain_source_reaches_the_peer(name, arch):
    mode = "force" if arch == "gfx942" else "auto"
    with tag.simulate(arch) as sim:
        WORKLOADS[name].run(gather_mode="off").check()
        for workload, options in ((PEERS[name, arch], {}), (WORKLOADS[name], {"gather_mode": mode})):
            workload.run(case=workload.make(tiles=16), **options).check()
    stock, peer, ours = sim.launches
    read = ours.traffic(WORKLOADS[name].gathered[0]).read
    assert {mechanism for mechanism in read if read[mechanism]} == {"tdm" if arch == "gfx1250" else "lds_dma"}
    assert ours.loop.instructions <= LIMITS[name, arch]
    assert ours.loop.overlap >= 0.9
    assert ours.loop.dependent_copies == 0
    assert ours.loop.bank_conflicts <= stock.loop.bank_conflicts
    assert ours.spills == 0
    assert ours.vgprs <= 1.10 * peer.vgprs
    assert ours.instructions <= 1.15 * peer.instructions
