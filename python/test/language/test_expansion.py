"""What the calls expand to: the form that the compiler recognizes, which any backend can compile."""

import inspect
import re

import pytest
import torch
import triton
import triton.language as tl
from language import test_rows, test_tiles
from triton.backends.compiler import GPUTarget

from triton_amd_gather.compat.triton.offline import AlignedBuffer, compile_for

NVIDIA = GPUTarget("cuda", 80, 32)


@triton.jit
def copy_rows(Table, Index, n_rows, N_COLS: tl.constexpr, START: tl.constexpr, COMBINE: tl.constexpr):
    view = tl.row_view(Table, shape=(n_rows, N_COLS), stride=64, start=START, width=32)
    index = tl.load(Index + tl.arange(0, 64))
    rows = tl.gather(view, index, 0)
    tl.scatter(view, index + 1, rows, 0, combine=COMBINE)


def compile_copy(dtype="float16", n_cols=64, start=0, combine=None, arch="gfx942", **options):
    buffers = AlignedBuffer(dtype), AlignedBuffer("int32")
    return compile_for(copy_rows, arch, *buffers, 100, n_cols, start, combine, **options)


def user_line(text):
    lines, first = inspect.getsourcelines(copy_rows.fn)
    return next(number for number, line in enumerate(lines, first) if text in line)


@pytest.mark.parametrize(
    "dtype, combine, write", [("float16", None, "store"), ("bool", None, "store"), ("float32", "add", "atomic_rmw")]
)
def test_each_call_is_one_marked_access_at_the_users_line(dtype, combine, write):
    source = compile_copy(dtype, combine=combine, gather_mode="off").asm["source"]
    aliases = dict(re.findall(r"^(#loc\d*) = (.*)", source, re.MULTILINE))
    marks = re.findall(r'(%\w+) = tt\.addptr .*amd_gather\.site = "(\w+)".* loc\((#loc\d+)\)', source)
    assert [kind for _, kind, _ in marks] == ["gather", "scatter"]
    for (pointers, kind, location), access in zip(marks, ("load", write), strict=True):
        assert re.findall(rf"tt\.(\w+) [^=\n]*{pointers}\b", source) == [access]
        while location.startswith("#") or "#loc" in location:
            location = aliases[re.search(r"#loc\d*", location)[0]]
        assert f'{__file__}":{user_line(f"tl.{kind}(")}:' in location


@pytest.mark.parametrize("n_cols, start, comparisons", [(64, 32, []), (48, 32, ["slt"]), (64, -16, ["sge"])])
def test_constants_decide_column_comparisons(n_cols, start, comparisons):
    source = compile_copy(n_cols=n_cols, start=start, gather_mode="off").asm["source"]
    assert re.findall(r"arith\.cmpi (\w+), .* : tensor<32xi64>", source) == comparisons * 2


def test_alignment_stays_visible_to_triton():
    assembly = compile_copy(n_cols=48, start=32, gather_mode="off").asm["amdgcn"]
    assert set(re.findall(r"_store_(\w+)", assembly)) == {"dwordx4"}
    assert "_load_dwordx4" in assembly
    assert "_load_ushort" not in assembly


@pytest.mark.parametrize(
    "dtype, combine, instruction",
    [
        ("float16", None, r"st\.global\.v4"),
        ("float16", "add", r"(atom|red)\.global\S*\.add\.noftz\S*f16"),
        ("bfloat16", "max", r"atom\.global\S*\.cas\.b32"),
        ("float32", "min", r"(atom|red)\.global\S*\.max\.u32"),
    ],
)
def test_views_compile_for_nvidia(dtype, combine, instruction):
    kernel = compile_copy(dtype, combine=combine, arch=NVIDIA)
    assert re.search(instruction, kernel.asm["ptx"])
    assert kernel.asm["cubin"]


def test_views_in_loops_compile_for_nvidia():
    buffers = map(AlignedBuffer, ("float32", "int64", "float32"))
    assert compile_for(test_rows.travelling_view_kernel, NVIDIA, *buffers, 11, 4).asm["cubin"]


@pytest.mark.parametrize("shape, options", [((64, 128), {}), ((4096,), {"gather_mode": "auto"})])
def test_the_portable_tile_scatter_stays_small(shape, options):
    tiles = [torch.empty(shape, dtype=dtype) for dtype in (torch.float32, torch.int32, torch.float32)]
    sizes = (tiles[0].numel(),) * 3, (shape,) * 3
    kernel = compile_for(test_tiles.scatter_kernel, NVIDIA, *tiles, *sizes, 0, "add", **options)
    elements_per_thread = tiles[0].numel() // 128
    assert kernel.asm["ptx"].count(";") < 100 * elements_per_thread
    assert kernel.metadata.shared <= 48 * 1024
