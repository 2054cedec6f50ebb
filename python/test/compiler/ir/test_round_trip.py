"""Reading and printing IR changes nothing: not the binary, and not a name, path or string, however awkward."""

import runpy

import hypothesis
import pytest
import triton
from hypothesis import strategies as st
from support.lowered import ARCHS
from triton._C.libtriton import ir as libtriton
from triton.compiler import make_backend

import triton_amd_gather as tag
from triton_amd_gather.compat.triton import mlir
from triton_amd_gather.compat.triton.offline import AlignedBuffer, compile_for, gpu_target
from triton_amd_gather.compiler import ir
from triton_amd_gather.compiler.ir.locations import names, source_lines
from triton_amd_gather.compiler.ir.syntax import quote, unquote
from triton_amd_gather.workloads import WORKLOADS


def context_for(arch):
    context = libtriton.context()
    libtriton.load_dialects(context)
    make_backend(gpu_target(arch)).load_dialects(context)
    return context


def round_trip(module):
    return mlir.from_text(ir.print_module(ir.parse(mlir.to_generic_text(module))), module.context)


@pytest.mark.parametrize(
    "name, arch",
    [
        pytest.param(name, ARCHS[number % 4], marks=pytest.mark.slow if number % 5 else ())
        for number, name in enumerate(WORKLOADS)
    ],
)
def test_a_workload_keeps_its_binary(name, arch, monkeypatch, tmp_path):
    expected, stages_seen = WORKLOADS[name].compile(arch, gather_mode="off"), []

    def hook(backend=None, stages=None, *_):
        if stages is None:  # Triton asks for a cache key.
            return "round trip", "round trip"

        def through_our_ir(stage, stock):
            def run(source, metadata):
                module = stock(source, metadata)
                stages_seen.append(stage)
                return round_trip(module)

            return run

        stages.update({stage: through_our_ir(stage, stages[stage]) for stage in ("ttir", "ttgir")})

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.knobs.runtime, "add_stages_inspection_hook", hook)
    assert WORKLOADS[name].compile(arch, gather_mode="off").asm["hsaco"] == expected.asm["hsaco"]
    assert stages_seen == ["ttir", "ttgir"]


CHARACTERS = "\"\\\n\t\r %#^@!<>(){}[],:='é字🙂\x0b\x1c\u2028"
PIECES = [*CHARACTERS, " loc(", "}, {", "({", "})", "->", ">=", "#loc1", "//", "\n^bb0:", "\\22"]
awkward = st.lists(st.sampled_from(PIECES) | st.text("ab01._-$", min_size=1, max_size=3), max_size=8).map("".join)
words = awkward.filter(bool)


@hypothesis.seed(0)
@hypothesis.settings(max_examples=200, deadline=None, database=None)
@hypothesis.given(function=words, variable=words, path=words, key=words, string=awkward)
def test_awkward_names_paths_and_strings(function, variable, path, key, string):
    assert unquote(quote(string)) == string
    where = f"loc({quote(variable)}({quote(path)}:7:3))"
    text = f"""
        tt.func public @{quote(function)}(%n: i32 {where}, %ok: i1 {where}) {{
          %r:2 = scf.for %i = %n to %n step %n iter_args(%a = %n, %b = %n) -> (i32, i32) : i32 {{
            tt.print {quote(string)} {{hex = false, isSigned = array<i32: 1>}} : %a : i32 {where}
            scf.if %ok {{
              tt.assert %ok, {quote(string)} : i1 loc(callsite({quote(path)}:1:2 at {quote(string)}:3:4))
            }} else {{
              tt.assert %ok, {quote(path)} : i1 loc(fused[{quote(path)}:1:2, {quote(variable)}])
            }}
            scf.yield %b, %a : i32, i32 {where}
          }} {{{quote("x." + key)} = [{quote(string)}, {{{quote(key)}}}]}} {where}
          cf.cond_br %ok, ^one(%r#1 : i32), ^one(%n : i32) {where}
        ^one(%x: i32 {where}):
          tt.return {where}
        }} {where}
    """
    original = mlir.from_text(f"module {{{text}}} loc(unknown)", context_for("gfx950"))
    assert mlir.to_generic_text(round_trip(original)) == mlir.to_generic_text(original)

    module = ir.parse(mlir.to_generic_text(original))
    printing = next(op for op in module.op.nested() if op.name == "tt.print")
    assert unquote(printing.get("prefix")) == string
    assert (source_lines(module, printing.loc), names(module, printing.loc)) == ([(path, 7)], [variable])


@pytest.mark.parametrize("text", ["", "module {\n}", '"builtin.module"() ({', '%0 = "a.b"(%1) : (i32) -> i32'])
def test_text_that_is_not_generic_mlir_is_refused(text):
    with pytest.raises(ir.ParseError, match="line"):
        ir.parse(text)


KERNEL = """\
import triton
import triton.language as tl

@triton.jit
def kernel(T, Idx, n):
    größe, loc, bb0 = tl.arange(0, 16), tl.zeros((16, 16), tl.float32), tl.row_view(T, (50, 16), 16, 0, 16)
    for j in range(0, n, 16):
        loc += tl.gather(bb0, tl.load(Idx + j + größe), 0)
    tl.device_assert(n > 0, 'a "quote", }) loc( and\\n^bb1: a line')
    tl.store(T + größe[:, None] * 16 + größe[None, :], loc)
"""


@pytest.mark.parametrize("folder", ['a "b" #loc1 (c', "é 字\\}, {%0"])
def test_a_kernel_in_an_awkward_file_is_lowered(tmp_path, folder):
    path = tmp_path / folder / "my kernel.py"
    path.parent.mkdir()
    path.write_text(
        f"# {folder}\n{KERNEL}".replace("größe", f"größe{len(folder)}"), encoding="utf-8-sig", newline="\r\n"
    )
    kernel = runpy.run_path(str(path))["kernel"]
    compiled = compile_for(kernel, "gfx1250", AlignedBuffer("float32"), AlignedBuffer("int32"), 48, debug=True)
    assert [(site.lowering, site.location) for site in tag.explain(compiled)] == [("tdm", f"{path}:9")]
