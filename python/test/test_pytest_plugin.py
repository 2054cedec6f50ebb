"""Each test runs a small suite in a process of its own."""

import importlib.util
import re
import subprocess
import sys

import pytest

CONFTEST = """\
import torch
ON_ROCM = torch.cuda.is_available() and torch.version.hip is not None
"""
SUITE = """\
import pytest, torch, triton, triton.language as tl
from conftest import ON_ROCM
from triton._internal_testing import is_hip, is_hip_cdna4

pytestmark = pytest.mark.skipif(not (ON_ROCM and is_hip() and is_hip_cdna4()), reason="needs an MI355")
DEVICE = triton.runtime.driver.active.get_active_torch_device()

@triton.jit
def number(X, stride):
    tl.store(X + tl.program_id(0) * stride, tl.program_id(0))

@triton.jit
def assemble(X, TEXT: tl.constexpr):
    tl.store(X, tl.inline_asm_elementwise(TEXT, "=v,v", [tl.load(X)], tl.float32, False, 1))

def numbered(x, stride=1, grid=4):
    assert x.is_cuda and x.device == DEVICE and x.device.type == "cuda"
    number[(grid,)](x, stride)
    return x

class Numbered(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    backward = staticmethod(lambda ctx, grad: numbered(torch.empty(4, device="cuda")))

@torch.library.custom_op("suite::numbered", mutates_args=(), device_types="cuda")
def operator(x: torch.Tensor) -> torch.Tensor:
    return numbered(torch.empty(4, device=DEVICE))

def test_passes():
    assert "gfx950" in torch.cuda.get_device_properties(0).gcnArchName and torch.version.cuda is None
    with torch.device("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(4, requires_grad=True)
        assert x.is_cuda and x.device == DEVICE
    Numbered.apply(x).sum().backward()
    torch.cuda.current_stream().synchronize()
    assert x.grad.tolist() == operator(x.detach()).cpu().tolist() == [0, 1, 2, 3]

def test_a_move_is_a_copy():
    host, zeros = torch.zeros(4), torch.zeros(4, device="cuda") * 2
    before = zeros.cpu()
    numbered(host.to(DEVICE)), numbered(host.cuda()), numbered(zeros.to("cuda").cuda())
    assert (host.sum(), before.sum(), zeros.sum()) == (0, 0, 6)

def test_a_compiler_traces_on_the_gpu():
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    real = torch.zeros(4, device="cuda")
    with FakeTensorMode() as mode, torch.device(real.device):
        fakes = mode.from_tensor(real), torch.empty(4, device=real.device), torch.empty(4)
        graph = make_fx(lambda x: x + torch.full([4], 1.0, device=x.device))(fakes[0]).graph
    assert [fake.device for fake in fakes] == [DEVICE] * 3
    assert [node.kwargs["device"] for node in graph.nodes if "device" in node.kwargs] == [DEVICE]
    assert torch.compile(lambda x: x + torch.ones(4, device="cuda"), backend="eager", fullgraph=True)(real).sum() == 4

def test_overrun():
    numbered(torch.zeros(3).cuda())

def test_race():
    numbered(torch.zeros(4, device=0), stride=0)

def test_large():
    numbered(torch.zeros(10**6, device="cuda"), grid=10**6)

def test_large_and_retried():
    try:
        test_large()
    except Exception:
        raise Exception("out of retries")

def test_unknown():
    assemble[(1,)](torch.zeros(1, device="cuda"), "v_msad_u8 $0, $1, $1, $1")
"""


def run_pytest(folder, *argv, **files):
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    command = [sys.executable, "-m", "pytest", "-p", "triton_amd_gather.pytest_plugin", "-rA", "--tb=line", *argv]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return finished.returncode, finished.stdout + finished.stderr


@pytest.mark.parametrize("xdist", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_suite_written_for_a_gpu(tmp_path, xdist):
    if xdist and not importlib.util.find_spec("xdist"):
        pytest.skip("needs pytest-xdist")
    argv = "--amd-simulate", "gfx950", "--amd-max-instructions", "1e5", *["-n2"] * xdist
    status, out = run_pytest(tmp_path, *argv, conftest=CONFTEST, test_suite=SUITE)
    assert status == 1 and "2 failed, 3 passed, 3 skipped" in out, out
    for hazard in ("access outside the tensors", "global race"):
        assert re.search(rf"test_suite.py:10: \S*HazardError: {hazard}", out), out
    assert re.search(r"SKIPPED .*test_suite.py:\d+: too large for the simulator", out)
    assert re.search(r"SKIPPED .*test_suite.py:\d+: the simulator cannot run this: .* v_msad_u8", out)


SERVER = """\
import multiprocessing, torch, triton
from test_suite import number, numbered

def serve():
    assert numbered(torch.zeros(4, device="cuda")).tolist() == [0, 1, 2, 3]

def test_worker():
    worker = multiprocessing.get_context("spawn").Process(target=serve)
    worker.start(), worker.join()
    assert worker.exitcode == 0
"""
TUNED = """\
import pytest, torch, triton, triton.language as tl

@triton.jit
def count(X, N: tl.constexpr):
    tl.static_assert(N > 0)
    for _ in tl.static_range(N):
        tl.atomic_add(X + tl.program_id(0), 1)

def test_tuned(request):
    x, tuned = torch.zeros(64).cuda(), triton.autotune([triton.Config({"N": n}) for n in (0, 3, 2, 1)], [])(count)
    tuned[(64,)](x)
    assert x.tolist() == [1 if request.config.option.amd_autotune else 3] * 64

def test_many_launches():
    for _ in range(100):
        count[(64,)](torch.zeros(64).cuda(), 3)

def test_operator():
    torch.batch_norm_stats(torch.ones(2, 2).cuda(), 0.1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("xdist", [[], ["-n1"]])
def test_a_spawned_worker_has_the_gpu(tmp_path, xdist):
    files = {"conftest": CONFTEST, "test_suite": SUITE, "test_server": SERVER}
    status, out = run_pytest(tmp_path, "test_server.py", "--amd-simulate", "gfx950", *xdist, **files)
    assert status == 0 and "1 passed" in out, out


@pytest.mark.parametrize("more", [[], pytest.param(["--amd-autotune"], marks=pytest.mark.slow)])
def test_autotuning_is_free_and_a_skip_says_why(tmp_path, more):
    status, out = run_pytest(tmp_path, "--amd-simulate", "gfx950", "--amd-max-instructions=3e4", *more, test_it=TUNED)
    assert status == 0 and "1 passed, 2 skipped" in out, out
    assert "of which its earlier launches had left" in out and "no CPU kernel for aten::batch_norm_stats" in out


def test_without_the_option_nothing_is_imported(tmp_path):
    text = "import sys\ndef test_it():\n    assert not {'torch', 'triton', 'numpy'} & sys.modules.keys()\n"
    status, out = run_pytest(tmp_path, test_plain=text)
    assert status == 0 and "simulated" not in out, out


@pytest.mark.slow
def test_an_unknown_target_is_refused(tmp_path):
    status, out = run_pytest(tmp_path, "--amd-simulate", "gfx1100")
    assert status == 4 and "the simulator runs gfx90a" in out and "Traceback" not in out
