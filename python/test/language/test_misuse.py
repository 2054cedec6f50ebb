"""A misuse gives an error that names the argument and the user's line."""

import re
import runpy

import pytest
import torch
import triton
import triton.language as tl

from triton_amd_gather.compat.triton.offline import compile_for

KERNEL = """\
import triton
import triton.language as tl


@triton.jit
def kernel(Table, Fixed: tl.const, Tiny, n):
    index, tile = tl.arange(0, 8), tl.zeros((8, 16), tl.float32)
    view = tl.row_view(Table, shape=(n, 16), stride=16, start=0, width=16)
    {}
"""
compiled_only = pytest.mark.skipif(triton.knobs.runtime.interpret, reason="the interpreter has no such notion")


def error_of(tmp_path, statement):
    path = tmp_path / "user.py"
    path.write_text(KERNEL.format(statement))
    kernel = runpy.run_path(str(path))["kernel"]
    arguments = (torch.zeros(8, 16), torch.zeros(8, 16), torch.zeros(8, 16, dtype=torch.float8_e5m2), 8)
    with pytest.raises(triton.TritonError) as error:
        kernel[(1,)](*arguments) if triton.knobs.runtime.interpret else compile_for(kernel, "gfx942", *arguments)
    return str(error.value)


@pytest.mark.parametrize(
    "argument, statement",
    [
        ("base", "tl.row_view(n, (n, 16), 16, 0, 16)"),
        ("base", "tl.row_view(Table + index, (n, 16), 16, 0, 16)"),
        ("shape", "tl.row_view(Table, n, 16, 0, 16)"),
        ("shape", "tl.row_view(Table, (n, 16, 2), 16, 0, 16)"),
        ("shape[1]", "tl.row_view(Table, (n, 16.0), 16, 0, 16)"),
        ("stride", "tl.row_view(Table, (n, 16), (16, 1), 0, 16)"),
        ("stride", "tl.row_view(Table, (n, 16), 2**63, 0, 16)"),
        ("start", "tl.row_view(Table, (n, 16), 16, index, 16)"),
        ("width", "tl.row_view(Table, (n, 16), 16, 0, 24)"),
        ("width", "tl.row_view(Table, (n, 16), 16, 0, n)"),
        ("width", "tl.row_view(Table, (n, 16), 16)"),
        ("src", "tl.gather(Table, index, 0)"),
        ("index", "tl.gather(view, index[:, None], 0)"),
        ("index", "tl.gather(view, index * 1.0, 0)"),
        ("index", "tl.gather(view, index > 0, 0)"),
        ("index", "tl.gather(view, n, 0)"),
        ("index", "tl.gather(view, tl.arange(0, 2**17), 0)"),
        ("axis", "tl.gather(view, index, 1)"),
        ("axis", "tl.gather(view, index, n)"),
        ("mask", "tl.gather(view, index, 0, mask=index)"),
        ("mask", "tl.gather(view, index, 0, mask=tl.arange(0, 16) < n)"),
        ("mask", "tl.gather(view, index, 0, mask=tile > 0)"),
        ("mask", "tl.gather(tile, tile.to(tl.int32), 0, mask=index < n)"),
        ("other", "tl.gather(view, index, 0, other=index)"),
        ("other", "tl.gather(view, index, 0, other='zero')"),
        ("dst", "tl.scatter(Table, index, tile, 0)"),
        pytest.param("dst", "tl.scatter(tl.row_view(Fixed, (n, 16), 16, 0, 16), index, 0, 0)", marks=compiled_only),
        ("src", "tl.scatter(view, index, tile.T, 0)"),
        ("src", "tl.scatter(view, index, view, 0)"),
        ("axis", "tl.scatter(view, index, tile, -1)"),
        ("combine", "tl.scatter(view, index, tile, 0, combine='mul')"),
        ("combine", "tl.scatter(view, index, tile, 0, index < n)"),
        ("combine", "tl.scatter(tl.row_view(Tiny, (n, 16), 16, 0, 16), index, tile, 0, combine='add')"),
        pytest.param("dst", "tl.scatter(tile, index[:, None], tile, 0)", marks=compiled_only),
        ("index", "tile = tl.scatter(tile, index, tile, 0)"),
        ("index", "tile = tl.scatter(tile, tile, tile, 0)"),
        ("index", "tile = tl.scatter(tile, tl.zeros((8, 32), tl.int32), 1.0, 0)"),
        ("src", "tile = tl.scatter(tile, tl.zeros((16, 16), tl.int32), tile, 0)"),
        ("src", "tile = tl.scatter(index, index, tile, 0)"),
        ("src", "tile = tl.scatter(index, index, 0.5, 0)"),
        ("axis", "tile = tl.scatter(tile, index[:, None], tile, 2)"),
        ("mask", "tile = tl.scatter(tile, index[:, None], tile, 0, mask=index < n)"),
    ],
)
def test_error_names_the_argument_and_the_line(tmp_path, argument, statement):
    assert re.search(rf"user\.py:9: \w+: `{re.escape(argument)}`", error_of(tmp_path, statement))


@compiled_only
def test_a_loop_cannot_change_the_width_of_a_view(tmp_path):
    error = error_of(tmp_path, "for _ in range(n): view = tl.row_view(Table, (n, 16), 16, 0, 8)")
    assert "width=16" in error
    assert "width=8" in error


@compiled_only
def test_calls_need_a_kernel():
    with pytest.raises(ValueError, match=r"inside a @triton\.jit function"):
        tl.row_view(None, (1, 1), 1, 0, 1)
