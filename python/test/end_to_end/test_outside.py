"""Kernels from vLLM and Liger, unmodified, are right in every mode, and under force their rows arrive by DMA."""

import pytest
from support.lowered import assert_moved
from support.outside import CASES

from triton_amd_gather.modes import MODES

pytestmark = [pytest.mark.outside, pytest.mark.simulator_only]


@pytest.mark.parametrize("name", CASES)
def test_third_party_kernel(gpu, name):
    binaries = {}
    for mode in MODES:
        case = CASES[name]()
        kwargs = case.kwargs_for(gpu.arch) | {"gather_mode": mode}
        binary = case.kernel.warmup(**kwargs, grid=case.grid).asm["hsaco"]
        if binary not in binaries.values():
            compiled = case.kernel[case.grid](**kwargs)
            case.check()
        binaries[mode] = binary
    assert binaries["explicit"] == binaries["off"] != binaries["force"]
    if case.expects_dma:
        for table in case.gathered:
            assert_moved(gpu, compiled, table)
