"""`tag.ops.grouped_gather_matmul`."""

import pytest
import torch
from inductor.graphs import ROWS, K, N, assert_fused, assert_same, indices, on, values, with_gradients

import triton_amd_gather as tag
from triton_amd_gather.simulator import DeviceAssertionError

pytestmark = pytest.mark.archs("gfx1250", "gfx950")

grouped = tag.ops.grouped_gather_matmul
M = 90
ENDS = [0, 5, 5, 70, 81]
"""Empty groups, one of several blocks, and rows past the last."""


def reference(x, index, w, offsets, b, scale, dest, to, accumulate=True):
    group = torch.searchsorted(offsets, torch.arange(len(scale), device=x.device), right=True)
    live, group = (group < len(w))[:, None], group.clamp(max=len(w) - 1)
    rows = (((x if index is None else x[index])[:, :, None] * w[group]).sum(1) + b[group]) * live
    return dest.index_put((to,), rows * scale[:, None], accumulate)


def everything(dtype=torch.float16, k=K, n=N, ends=ENDS):
    shapes = (ROWS, k), (len(ends), n, k), (len(ends), n), (M,), (ROWS, n)
    x, w, b, scale, dest = (values(*shape, dtype=dtype) for shape in shapes)
    return [x, indices(M, low=-ROWS), w.mT, torch.tensor(ends, dtype=torch.int32), b, scale, dest, indices(M)]


def accumulating(*arguments):
    return grouped(*arguments, accumulate=True)


@pytest.mark.parametrize(
    ("arch", "wrap"), [("gfx1250", lambda f: f), pytest.param("gfx950", torch.compile, marks=pytest.mark.slow)]
)
def test_result_and_gradients(gpu, wrap):
    tag.enable("explicit")
    arguments = on(gpu, *everything())
    assert_same(with_gradients(wrap(accumulating), *arguments), with_gradients(reference, *arguments))
    assert_fused(gpu, 4)


@pytest.mark.slow
@pytest.mark.archs("gfx950", "gfx942")
@pytest.mark.parametrize(
    "ends", [[0, 0], [M, M + 9], sorted(n * n % M for n in range(70))], ids=["none", "past", "many"]
)
def test_offsets(gpu, ends):
    arguments = on(gpu, *everything(k=24, n=16, ends=ends))
    assert_same(accumulating(*arguments), reference(*arguments))


@pytest.mark.parametrize("index", [True, False])
def test_derivatives_on_the_cpu(index):
    arguments = everything(torch.float64, k=3, n=2)
    if not index:
        arguments[:2] = values(M, 3, dtype=torch.float64), None
    arguments = [a if a is None else a.requires_grad_(a.is_floating_point()) for a in arguments]
    assert_same(accumulating(*arguments), reference(*arguments))
    assert torch.autograd.gradcheck(accumulating, arguments, fast_mode=True)


@pytest.mark.simulator_only
@pytest.mark.archs("gfx1250")
@pytest.mark.parametrize("argument", [1, 7])
def test_index_out_of_range(gpu, argument):
    arguments = everything()
    arguments[argument][40] = ROWS
    with pytest.raises(DeviceAssertionError):
        accumulating(*arguments)


@pytest.mark.parametrize(
    ("argument", "bad", "error", "message"),
    [
        (1, indices(2, 45), ValueError, r"index must have the shape \[M\]"),
        (2, values(K, N), ValueError, r"weight must have the shape \[groups, K = 136, N\]"),
        (3, torch.tensor([1, 2]), ValueError, r"offsets must have the shape \[groups = 5\]"),
        (3, torch.zeros(5), TypeError, "offsets must be int32 or int64"),
        (4, values(N), ValueError, "bias must have the shape"),
        (5, values(M, 1), ValueError, "scale must have the shape"),
    ],
)
def test_bad_arguments(argument, bad, error, message):
    arguments = everything()
    arguments[argument] = bad
    with pytest.raises(error, match=f"grouped_gather_matmul: {message}"):
        grouped(*arguments)
