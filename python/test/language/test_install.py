"""How the calls get into `triton.language`. Each case needs a process that has not imported Triton yet."""

import subprocess
import sys
import textwrap

import triton
import triton.language as tl

from triton_amd_gather import gather, scatter
from triton_amd_gather.compat import patches
from triton_amd_gather.compat.triton import language_hook
from triton_amd_gather.compat.triton.offline import AlignedBuffer, compile_for

# What the entry point does, whether or not the package is installed.
INSTALL = "from triton_amd_gather.compat.triton.language_hook import install\ninstall()\n"


def run(tmp_path, *parts):
    script = tmp_path / "script.py"
    script.write_text("\n".join(map(textwrap.dedent, parts)))
    result = subprocess.run([sys.executable, "-W", "error::UserWarning", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_importing_triton_adds_the_calls_and_little_else(tmp_path):
    checks = """
        import sys
        import triton.language as tl
        print(*(call.__module__ for call in (tl.row_view, tl.gather, tl.scatter)))
        print([name for name in ("torch", "triton_amd_gather.compat.triton.frontend") if name in sys.modules])
    """
    assert run(tmp_path, INSTALL, checks).split() == ["triton_amd_gather.language.calls"] * 3 + ["[]"]


def test_the_finder_leaves_once_nothing_is_awaited(tmp_path):
    checks = """
        import os, sys
        os.environ["TRITON_BACKENDS_IN_TREE"] = "1"  # The entry point would await Inductor too.
        finders = lambda: sum(finder.__module__.startswith("triton_amd") for finder in sys.meta_path)
        print(finders())
        import triton.language
        print(finders())
    """
    assert run(tmp_path, INSTALL, checks).split() == ["1", "0"]


def test_a_scatter_that_triton_ships_is_kept(monkeypatch):
    shipped = object()
    monkeypatch.setattr(tl, "scatter", shipped)
    monkeypatch.setattr(tl, "gather", tl.core.gather)
    with patches.apply(patches.NEW_CALLS), patches.apply(patches.GATHER):
        assert (tl.scatter, tl.gather) == (shipped, gather)


def test_another_triton_keeps_its_gather_and_our_calls_say_why_not(tmp_path):
    unsupported = "import triton_amd_gather.compat.versions as versions\nversions.SUPPORTED = ()\n"
    checks = """
        import triton.language as tl
        print(tl.gather is tl.core.gather)
        for call in tl.row_view, tl.scatter:
            try:
                call(None, None, None, None)
            except versions.UnsupportedTritonError as error:
                print(error)
    """
    kept, *errors = run(tmp_path, unsupported, INSTALL, checks).splitlines()
    assert kept == "True"
    assert ["works with Triton 3.8 and 3.9" in error for error in errors] == [True, True]


def through_the_module(Table):
    tl.row_view(Table, (1, 1), 1, 0, 1)


def through_a_name(view):
    scatter(view, tl.arange(0, 2), 0, 0)


def without_our_calls(Table, GATHER: tl.constexpr):
    index = tl.arange(0, 64)
    tl.store(Table + index, GATHER(tl.load(Table + index), 63 - index, 0))


def test_our_source_is_in_the_hash_of_exactly_the_kernels_that_use_it(monkeypatch):
    functions = (through_the_module, through_a_name, without_our_calls)
    before = [triton.jit(function).cache_key for function in functions]
    monkeypatch.setattr(language_hook, "_source_hash", lambda: b"another release")
    after = [triton.jit(function).cache_key for function in functions]
    assert [old != new for old, new in zip(before, after, strict=True)] == [True, True, False]


def test_gather_on_a_tile_gives_the_stock_binary():
    kernel = triton.jit(without_our_calls)
    ours, stock = (compile_for(kernel, "gfx942", AlignedBuffer("float32"), call) for call in (gather, tl.core.gather))
    assert ours.hash != stock.hash
    assert ours.asm["hsaco"] == stock.asm["hsaco"]
