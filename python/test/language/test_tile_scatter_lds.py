"""On AMD the tile scatter goes through LDS: in linear time, and within what the kernel leaves free."""

import linecache

import pytest
import torch
import triton
import triton.language as tl
from language.cases import assert_same, to_numpy, values
from language.test_tiles import random_index, scattered

import triton_amd_gather as tag


def check_sum(device, shape, dtype=torch.float32, **options):
    dst, src, index = values(shape, dtype), values(shape, dtype, 1), random_index(shape, 0, shape[0], False)
    assert_same(scattered(device, dst, index, src, 0, "add", **options), to_numpy(dst.scatter_add(0, index, src)))


@pytest.mark.simulator_only
@pytest.mark.archs("gfx950")
@pytest.mark.parametrize("small, large", [((1024,), (4096,)), ((16, 128), (64, 128))])
def test_work_is_linear_in_the_tile(gpu, small, large):
    for shape in small, large:
        check_sum(gpu.device, shape)
    before, after = (launch.instructions for launch in gpu.sim.launches)
    assert after < 5 * before


@pytest.mark.simulator_only
@pytest.mark.archs("gfx942")
def test_a_tile_larger_than_lds_goes_in_windows(gpu):
    check_sum(gpu.device, (128, 128), torch.float64, num_warps=16)
    assert gpu.sim.launches[-1].lds_bytes <= 64 * 1024


@triton.jit
def beside_a_gemm_kernel(A, B, Index, Out, K):
    rows, columns, depth = tl.arange(0, 64)[:, None], tl.arange(0, 128)[None, :], tl.arange(0, 128)
    acc = tl.zeros((64, 128), tl.float32)
    index = tl.load(Index + rows)
    for k in range(0, K, 128):
        a, b = tl.load(A + rows * K + k + depth[None, :]), tl.load(B + (k + depth[:, None]) * 128 + columns)
        acc = tl.scatter(acc, index, tl.dot(a, b), 0, "add")
    tl.store(Out + rows * 128 + columns, acc)


@pytest.mark.archs("gfx942")
def test_buffers_of_a_pipelined_loop_keep_their_room(gpu):
    """The operands take 48 of the 64 KiB, and the tile has 32."""
    a, b, index = values((64, 256), torch.float16), values((256, 128), torch.float16, 1), random_index((64,), 0, 64, 0)
    out = torch.empty(64, 128, device=gpu.device)
    inputs = (tensor.to(gpu.device) for tensor in (a, b, index))
    kernel = beside_a_gemm_kernel[(1,)](*inputs, out, 256, num_warps=8, num_stages=2)
    assert 48 * 1024 < kernel.metadata.shared <= 64 * 1024
    assert_same(out, to_numpy(torch.zeros(64, 128).index_add(0, index, a.float() @ b.float())))
    (site,) = tag.explain(kernel)
    assert (site.kind, site.lowering) == ("scatter", "stock")
    assert "through LDS atomics, in 2 passes" in site.reason
    assert "tl.scatter(" in linecache.getline(__file__, int(site.location.removeprefix(f"{__file__}:")))
