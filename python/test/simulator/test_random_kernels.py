"""Stock Triton compiles random kernels, and the simulator must agree with torch on them."""

import pytest
from simulator.random_kernels import FAMILIES, Kernel

from triton_amd_gather.simulator import ARCHS, simulate

ROUNDS = [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("round_", ROUNDS)
def test_a_random_kernel_matches_torch(round_, family, arch, tmp_path):
    kernel = Kernel(seed=round_ * len(ARCHS) + ARCHS.index(arch))
    FAMILIES[family](kernel, arch)
    with simulate(arch):
        kernel.run(tmp_path)
    assert kernel.checks
