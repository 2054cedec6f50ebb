import pytest
import torch
import triton
from inductor.graphs import note_lowering

from triton_amd_gather.compat.torch import inductor_hooks


@pytest.fixture(scope="session")
def inductor_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("inductor"))


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch, inductor_cache):
    """Each test starts in `auto`, with nothing compiled, and compiles in this process."""
    from torch._inductor import config

    monkeypatch.setenv("TRITON_AMD_GATHER_MODE", "auto")
    inductor_hooks.install()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", inductor_cache)
    monkeypatch.setattr(triton.knobs.compilation, "listener", note_lowering)
    torch.manual_seed(0)
    torch.compiler.reset()
    with config.patch(compile_threads=1):
        yield


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
