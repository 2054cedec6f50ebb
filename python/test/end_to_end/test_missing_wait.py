"""A passing run on the simulator means something: take away a wait or a barrier, and the same kernel fails."""

import re

import pytest
from support.kernels import check_gemm
from support.lowered import row_numbers, whole_numbers

import triton_amd_gather as tag

pytestmark = pytest.mark.simulator_only
WAITS = r"s_wait_tensorcnt .*|s_wait_asynccnt .*|s_waitcnt .*vmcnt.*"


@pytest.mark.parametrize("mode", ["off", "force"])
@pytest.mark.parametrize("needed", [WAITS, r"s_barrier.*"], ids=["wait", "barrier"])
@pytest.mark.archs("gfx1250", "gfx950")
def test_deleting_what_is_needed_is_a_hazard(gpu, mode, needed):
    arguments = gpu, whole_numbers(50, 160), row_numbers(64, 0, 50)
    check_gemm(*arguments, gather_mode=mode)
    with tag.simulate(gpu.arch, edit=lambda text: re.sub(needed, "", text)), pytest.raises(tag.HazardError):
        check_gemm(*arguments, gather_mode=mode)
