"""Makes Inductor treat the CPU as the simulated AMD GPU.

Torch is not imported for this: each of its modules is patched when it arrives, or now if it already has.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

from triton.runtime.driver import driver

from .imports import when_imported
from .inductor_hooks import wrap

CONFIG = {
    "cpu_backend": "triton",
    "use_static_triton_launcher": False,  # It calls HIP directly.
    "triton.autotune_pointwise": False,  # Each trial would be a whole simulated launch.
    "autotune_in_subproc": False,
}
_UNMODELLED = 1e30
"""The time of a call that launches nothing, such as a library matmul. Infinity would mean that it failed."""


def _device_properties(stock: Callable[..., Any], cls: Any, device: Any) -> Any:
    if device.type != "cpu":
        return stock(cls, device)
    simulated = driver.active.device
    return cls(
        type="hip",
        index=0,
        multi_processor_count=simulated.compute_units,
        cc=simulated.arch,
        major=int(simulated.arch[3:-2]),
        regs_per_multiprocessor=simulated.registers,
        max_threads_per_multi_processor=simulated.threads,
        max_threads_per_block=1024,
        warp_size=simulated.warp_size,
    )


def _device_interface(*_: Any) -> Any:
    from torch._dynamo.device_interface import CpuInterface

    return type("SimulatedInterface", (CpuInterface,), dict(exchange_device=_nothing, maybe_exchange_device=_nothing))


def _as_rocm(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Only code generation sees a ROCm build: a module that was imported meanwhile would remember it."""
    import torch

    with mock.patch.object(torch.version, "hip", torch.version.hip or "7.0"):
        return stock(*args, **kwargs)


def _as_gpu(stock: Callable[..., Any], *args: Any) -> Any:
    """Inductor compiles for aligned inputs, and copies one that is not, only on a GPU."""
    from torch._inductor import utils

    with mock.patch.object(utils, "GPU_TYPES", [*utils.GPU_TYPES, "cpu"]):
        return stock(*args)


def _matmul_heuristic(stock: Callable[..., Any], template: str, device_type: str, op: str) -> Any:
    """ROCm's tile sizes. Each of its classes is named like the CPU's."""
    cpu = stock(template, device_type, op)
    classes = {name.lower(): value for name, value in vars(sys.modules[type(cpu).__module__]).items()}
    return classes.get(type(cpu).__name__.lower().replace("cpu", "rocm"), lambda: cpu)()


def _modelled_time(stock: Any, benchmarker: Any, call: Callable[[], object], *_: Any, **__: Any) -> float:
    return driver.active.device.benchmark(call) or _UNMODELLED


def _time_on_cpu(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return stock(*args, **kwargs | {"device": "cpu"})


def _nothing(*_: Any) -> None:
    pass


def _always(*_: Any) -> bool:
    return True


def _compile_in_worker(*job: Any) -> Any:
    """Runs in a compile worker, which has no driver to look for either."""
    from torch._inductor.runtime import compile_tasks, triton_helpers

    with mock.patch.multiple(triton_helpers, set_driver_to_cpu=_nothing, set_driver_to_gpu=_nothing):
        return compile_tasks._worker_compile_triton(*job)


_WRAPPERS: tuple[tuple[str, str, Callable[..., Any]], ...] = (
    ("utils._triton", "has_triton", _always),
    ("_dynamo.device_interface", "CpuInterface.raise_if_triton_unavailable", _nothing),
    ("_inductor.choices", "get_template_heuristic", _matmul_heuristic),
    ("_inductor.compile_fx", "get_input_idxs_to_check", _as_gpu),
    ("_inductor.graph", "should_assume_input_aligned", _as_gpu),
    ("_inductor.runtime.benchmarking", "Benchmarker.benchmark", _time_on_cpu),
    ("_inductor.runtime.benchmarking", "Benchmarker.benchmark_cpu", _modelled_time),
    ("_inductor.runtime.hints", "DeviceProperties.create", _device_properties),
    ("_inductor.runtime.triton_helpers", "set_driver_to_cpu", _nothing),
    ("_inductor.runtime.triton_helpers", "set_driver_to_gpu", _nothing),
    ("_inductor.runtime.triton_heuristics", "CachingAutotuner.get_device_interface", _device_interface),
    ("_inductor.scheduler", "Scheduler.codegen", _as_rocm),
    ("_inductor.scheduler", "has_triton", _always),
)


def _forget_compilations() -> None:
    """Torch's caches in memory take a CPU tensor for one device. Those on disk are keyed by the architecture."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset_code_caches()
    if utils := sys.modules.get("torch._inductor.utils"):
        utils.clear_caches()
    if triton_utils := sys.modules.get("torch.utils._triton"):
        triton_utils.triton_backend.cache_clear()
        triton_utils.triton_hash_with_backend.cache_clear()


@contextlib.contextmanager
def simulated_inductor() -> Iterator[None]:
    """To be entered while a simulated driver is active."""
    is_open = True

    def patch(path: str, wrapper: Callable[..., Any], module: ModuleType) -> None:
        if is_open:
            stack.callback(wrap(module, path, wrapper))

    def patch_workers(module: ModuleType) -> None:
        if is_open:
            stack.enter_context(mock.patch.object(module, "_worker_compile_triton", _compile_in_worker))

    with contextlib.ExitStack() as stack:
        _forget_compilations()
        stack.callback(_forget_compilations)
        try:
            for module, path, wrapper in _WRAPPERS:
                when_imported(f"torch.{module}", functools.partial(patch, path, wrapper))
            when_imported("torch._inductor.async_compile", patch_workers)
            yield
        finally:
            is_open = False
