from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl

import triton_amd_gather as tag


@triton.jit
def fill(X, value):
    tl.store(X, value)


def filled(value):
    x = torch.zeros(1)
    return fill[(1,)](x, value).metadata.target.arch, x.item()


def filled_on(arch):
    with tag.simulate(arch):
        return filled(2.0)


def test_a_second_thread_is_refused_and_the_process_stays_whole():
    before = triton.runtime.driver._active
    with ThreadPoolExecutor(2) as pool:
        with tag.simulate("gfx950:sramecc+:xnack-") as sim:
            with pytest.raises(RuntimeError, match="another thread"):
                pool.submit(filled_on, "gfx1250").result()
            assert list(pool.map(filled, (3.0, 4.0))) == [("gfx950", 3), ("gfx950", 4)] and len(sim.launches) == 2
        assert triton.runtime.driver._active is before
        assert pool.submit(filled_on, "gfx1250").result() == ("gfx1250", 2)
