import json
import os
import runpy
from pathlib import Path

import pytest
import torch
from triton.backends.compiler import GPUTarget

import triton_amd_gather as tag
from triton_amd_gather.compat.triton.offline import AlignedBuffer, compile_for

KERNEL = """\
import sys, torch, triton, triton.language as tl

@triton.jit
def pick(Table, Index, Out, WIDTH: tl.constexpr):
    r, c = tl.arange(0, 16), tl.arange(0, WIDTH)
    rows = tl.load(Table + tl.load(Index + r)[:, None] * WIDTH + c[None, :])
    tl.store(Out + r[:, None] * WIDTH + c[None, :], rows)

def run(device, **options):
    table, index = torch.randn(50, 64, device=device), torch.randint(50, (16,), device=device)
    out = torch.zeros(16, 64, device=device)
    pick[(1,)](table, index, out, 64, **options)
    return torch.equal(out, table[index])
"""


def test_json_survives_whatever_a_script_prints(cli):
    Path("kernels [v2]").mkdir()
    Path("kernels [v2]/rows.py").write_text(KERNEL)
    script = """\
import atexit, os, sys
from rows import run
atexit.register(print, "at exit")
os.write(1, b"from C")
assert __name__ == "__main__" and sys.argv[1:] == ["--json", "two words"]
os.chdir("/")
assert run("cpu") and run("cpu")
"""
    Path("kernels [v2]/main.py").write_text(script, encoding="utf-8-sig", newline="\r\n")
    argv = "--arch", "gfx1250", "--json", "--mode", "force", "--", "--json", "two words"
    status, out, err = cli("explain", "kernels [v2]/main.py", *argv)
    report = json.loads(out)
    assert (status, report["version"], report["script_exit_code"]) == (0, 1, 0), err
    assert "at exit" in err and "from C" in err
    (kernel,) = report["kernels"]
    assert (kernel["name"], kernel["mode"], kernel["constants"]) == ("pick", "force", {"WIDTH": "64"})
    (site,) = kernel["sites"]
    assert (site["kind"], site["lowering"]) == ("gather", "tdm") and site["location"].endswith("[v2]/rows.py:6")


def test_a_script_written_for_cuda_runs(cli):
    script = """
assert torch.cuda.is_available() and torch.cuda.get_device_properties(0).gcnArchName == "gfx950"
assert run("cuda") and run(torch.device("cuda", torch.cuda.current_device())) and run(0)
x = torch.rand(4, device="cuda:0", generator=torch.Generator(device="cuda").manual_seed(0))
assert x.is_cuda and x.cpu().cuda().to("cuda", torch.half).dtype == torch.half
torch.nn.Linear(4, 4).to("cuda").cuda()(x)
torch.set_default_device("cuda")
with torch.cuda.device(x.device):
    assert run(None)
torch.cuda.synchronize()
linear = torch.nn.Linear(4, 4).cuda()
with torch.autocast(x.device.type, torch.bfloat16):
    assert (linear(x).dtype, linear(x).softmax(0).dtype) == (torch.bfloat16, torch.float32)
    assert torch.is_autocast_enabled() and torch.compile(linear, backend="aot_eager")(x).dtype == torch.bfloat16
assert linear(x).dtype == torch.float32
from triton_amd_gather.virtual_gpu.session import innermost
assert triton.testing.do_bench(lambda: run("cuda")) == innermost().launches[-1].model().microseconds / 1000
print("took", triton.testing.do_bench(lambda: x + 1))

counts = torch.histc(torch.tensor([0, 1, 1], dtype=torch.int32, device="cuda"), bins=2, min=0, max=1)
assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 2])
a = torch.full((1, 1), 2047, device="cuda").half()
assert torch.mm(a, a, out_dtype=torch.float32).item() == 2047**2
assert torch.addmm(a, a, a, torch.float32, beta=2).item() == 2047**2 + 2 * 2047
from torch._inductor.runtime.hints import DeviceProperties
from torch._dynamo.device_interface import get_interface_for_device
assert DeviceProperties.create(x.device)[:4] == ("hip", 0, 256, "gfx950")
import amdsmi
[handle] = amdsmi.amdsmi_get_processor_handles()
assert amdsmi.amdsmi_get_gpu_asic_info(handle)["target_graphics_version"] == "gfx950"
assert get_interface_for_device("cuda").get_device_properties(x.device).warp_size == 64
"""
    Path("script.py").write_text(KERNEL + script)
    status, out, err = cli("explain", "script.py", "--arch", "gfx950")
    assert status == 0 and "took nan" in err, err
    assert 'pick on gfx950, gather_mode="auto"' in out and "WIDTH=64" in out
    (row,) = (line for line in out.splitlines() if line.startswith("script.py:6"))
    assert row.split()[1:3] == ["gather", "stock"] and "in no `for` loop" in row


def test_a_script_that_fails_still_gets_its_sites(cli):
    """Its kernel is in Triton's cache already, from another file."""
    Path("original.py").write_text(KERNEL)
    with tag.simulate("gfx950"):
        assert runpy.run_path("original.py")["run"]("cpu", gather_mode="auto")
    Path("script.py").write_text(KERNEL + 'assert run("cpu"), "the output was not written"')
    status, out, err = cli("explain", "script.py", "--arch", "gfx950", "--compile-only")
    assert status == 1 and "\nscript.py:6" in out
    assert "AssertionError: the output was not written" in err and "--compile-only" in err and "runpy" not in err


def test_a_cached_kernel_names_its_files_as_they_are_now(tmp_path):
    inner = "import triton, triton.language as tl\n@triton.jit\ndef rows(T, I):\n"
    inner += "    return tl.load(T + tl.load(I + tl.arange(0, 16))[:, None] * 32 + tl.arange(0, 32)[None, :])\n"
    outer = "import triton, triton.language as tl\n@triton.jit\ndef total(T, I):\n    tl.store(T, tl.sum(rows(T, I)))\n"
    for folder in (tmp_path / "before", tmp_path / "after"):
        folder.mkdir()
        (folder / "inner.py").write_text(inner)
        (folder / "outer.py").write_text(outer)
        rows = runpy.run_path(str(folder / "inner.py"))["rows"]
        total = runpy.run_path(str(folder / "outer.py"), {"rows": rows})["total"]
        with tag.simulate("gfx950"):
            compiled = total[(1,)](torch.zeros(32), torch.zeros(16).int(), gather_mode="auto")
            with pytest.raises(tag.HazardError) as caught:
                total[(1,)](torch.zeros(32), torch.ones(16).int(), gather_mode="auto")
        assert tag.explain(compiled)[0].location == caught.value.location == f"{folder / 'inner.py'}:4"
    assert f'"{tmp_path / "after"}' not in compiled.asm["ttir"]


@pytest.mark.slow
def test_a_child_is_followed_and_keeps_its_sitecustomize(cli, monkeypatch):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("MARK = 7")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    first = "import triton_amd_gather.report, sitecustomize\n"  # Triton arrives in the middle of one of our modules.
    Path("child.py").write_text(f'{first}{KERNEL}assert run("cuda") and sitecustomize.MARK == 7')
    idle = "import sys; assert 'torch' not in sys.modules"
    calls = (f"subprocess.run([sys.executable, *{words}], check=True)" for words in (["child.py"], ["-c", idle]))
    Path("script.py").write_text("\n".join(["import subprocess, sys", *calls]))
    status, out, err = cli("explain", "script.py", "--arch", "gfx950")
    assert status == 0 and "\nchild.py:7" in out and "Exception" not in err, err


@pytest.mark.parametrize(
    ("target", "name"), [(GPUTarget("hip", "gfx1100", 32), "gfx1100"), (GPUTarget("cuda", 90, 32), "sm_90")]
)
def test_a_gpu_that_is_not_served_is_named(tmp_path, target, name):
    (file := tmp_path / "rows.py").write_text(KERNEL)
    buffers = map(AlignedBuffer, ("float32", "int32", "float32"))
    (site,) = tag.explain(compile_for(runpy.run_path(file)["pick"], target, *buffers, 64, gather_mode="auto"))
    assert site.lowering == "stock" and name in site.reason and "gfx950" in site.reason
    assert site.location.startswith(str(file))


@pytest.mark.slow
def test_a_file_of_tests_is_sent_to_pytest(cli):
    Path("test_it.py").write_text("def test_it():\n    pass\n")
    status, _, err = cli("explain", "test_it.py", "--arch", "gfx950")
    assert status == 2 and "-m pytest test_it.py" in err


def test_a_script_that_does_not_parse_names_its_line(cli):
    Path("script.py").write_text("x = 1\ndef f(:\n")
    status, out, err = cli("explain", "script.py", "--arch", "gfx950", "--json")
    assert status == 1 and "line 2" in err and "SyntaxError" in err
    assert json.loads(out) == {"version": 1, "arch": "gfx950", "script_exit_code": 1, "kernels": []}
