"""What every test shares: markers, the compile cache, strict fallbacks, and the GPU that numeric tests run on."""

import contextlib
import os
import shutil
import tempfile
from typing import Any, NamedTuple

import pytest

ARCHS = ("gfx1250", "gfx950", "gfx942", "gfx90a")
OPT_IN_MARKERS = {
    "slow": "a long sweep; runs only when -m names it",
    "outside": "reads third-party kernels from a downloaded wheel; runs only when -m names it",
}


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        help="run the numeric tests on this AMD GPU, as torch names it (cuda, cuda:1), in place of the simulator",
    )


def pytest_configure(config):
    for name, meaning in OPT_IN_MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    config.addinivalue_line("markers", "archs(*names): the architectures that the `gpu` fixture takes; by default all")
    config.addinivalue_line("markers", "simulator_only: reads the simulator's trace, so it is skipped under --device")

    # xdist workers start later and inherit the variable, so they all share one cache.
    if "TRITON_CACHE_DIR" not in os.environ:
        cache = os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(prefix="triton-amd-gather-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))

    os.environ["TRITON_AMD_GATHER_LAZY"] = "1"  # Most tests need only one of a kernel's binaries.

    with contextlib.suppress(ImportError):
        from triton_amd_gather.report import FallbackWarning  # noqa: F401

        config.addinivalue_line("filterwarnings", "error::triton_amd_gather.report.FallbackWarning")

    config.stash[_DEVICE_ARCH] = _select_device(config.getoption("--device"))


_DEVICE_ARCH = pytest.StashKey[str | None]()


def _select_device(device):
    """Makes `device` current and returns its architecture."""
    if device is None:
        return None
    import torch
    import triton

    if not (device.startswith("cuda") and torch.version.hip and torch.cuda.is_available()):
        raise pytest.UsageError(f"--device={device} needs an AMD GPU and a ROCm build of torch, which calls it 'cuda'")
    torch.cuda.set_device(torch.device(device).index or 0)
    return triton.runtime.driver.active.get_current_target().arch


def pytest_collection_modifyitems(config, items):
    unasked = [name for name in OPT_IN_MARKERS if name not in config.getoption("markexpr")]
    left_out = {item for item in items if any(item.get_closest_marker(name) for name in unasked)}
    if left_out:
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_generate_tests(metafunc):
    """A test that takes `gpu` runs once per architecture, unless it parametrizes `arch` itself."""
    parametrized = set()
    for marker in metafunc.definition.iter_markers("parametrize"):
        names = marker.args[0]
        parametrized.update(names.replace(",", " ").split() if isinstance(names, str) else names)
    if "gpu" in metafunc.fixturenames and "arch" not in parametrized:
        marker = metafunc.definition.get_closest_marker("archs")
        metafunc.parametrize("arch", marker.args if marker else ARCHS)


class Gpu(NamedTuple):
    arch: str
    device: str  # Where the test puts its tensors.
    sim: Any  # The active simulator, or None on hardware.


@pytest.fixture
def gpu(request, arch):
    """Launches inside the test run on `arch`: on the simulator, or under --device on the GPU if it is that one."""
    device = request.config.getoption("--device")
    if device is None:
        import triton_amd_gather as tag

        with tag.simulate(arch) as sim:
            yield Gpu(arch, "cpu", sim)
    elif request.node.get_closest_marker("simulator_only"):
        pytest.skip("needs the simulator")
    elif arch != request.config.stash[_DEVICE_ARCH]:
        pytest.skip(f"{device} is not a {arch}")
    else:
        yield Gpu(arch, device, None)
