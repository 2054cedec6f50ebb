"""On gfx9, where a wave's loads complete in order and stall it at a limit: what an iteration does when."""

import itertools
import re

import pytest

import triton_amd_gather as tag
from triton_amd_gather.workloads import WORKLOADS

pytestmark = pytest.mark.simulator_only


def an_iteration(**options):
    """A wave's instructions from one of the loop's barriers to the next. The tiles are 16 + 1 + 16 + 1 KiB."""
    workload = WORKLOADS["mxfp4"]
    with tag.simulate("gfx950") as sim:
        workload.run(case=workload.make(tiles=6), gather_mode="force", **options).check()
    instructions = [step.operation.instruction for step in sim.launches[0].traces[0].waves[-1].steps()]
    middle = [n for n, x in enumerate(instructions) if x.opcode.startswith("v_mfma")]
    barriers = [n for n, x in enumerate(instructions[: middle[len(middle) // 2]]) if x.opcode == "s_barrier"]
    return instructions[barriers[-2] : barriers[-1]]


def test_lds_is_read_between_the_copies_of_a_tile_that_exceeds_the_limit():
    kinds = (re.match("buffer_load|ds_read|v_mfma", x.opcode) for x in an_iteration())
    order = [kind for kind, _ in itertools.groupby(found[0] for found in kinds if found)]
    assert order == ["buffer_load", "ds_read", "buffer_load", "v_mfma"]


def test_a_wait_leaves_all_of_the_next_tile_in_flight_though_its_scales_are_too_few_for_every_lane():
    instructions = an_iteration(num_warps=8, num_stages=3)
    loads = sum(x.opcode.startswith("buffer_load") for x in instructions)
    assert loads == 2 + 1 + 2 + 1
    assert re.findall(r"vmcnt\((\d+)\)", " ".join(x.text for x in instructions)) == [str(loads)]
