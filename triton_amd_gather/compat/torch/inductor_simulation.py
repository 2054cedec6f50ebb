"""Makes Inductor treat the CPU as the simulated AMD GPU.

Torch is not imported for this: each of its modules is patched when it arrives, or now if it already has.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from unittest import mock

from triton.runtime.driver import driver

from ..archs import family
from ..imports import stop_waiting, when_imported
from .inductor_hooks import locate, wrap

CONFIG = {
    "cpu_backend": "triton",
    "disable_padding_cpu": False,
    "use_static_triton_launcher": False,  # It calls HIP directly.
    "triton.autotune_pointwise": False,  # Each trial would be a whole simulated launch.
    "autotune_in_subproc": False,
}
_unmodelled_time = ContextVar("unmodelled_time", default=1e30)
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
        major=int(family(simulated.arch)[3:-2]),
        regs_per_multiprocessor=simulated.registers,
        max_threads_per_multi_processor=simulated.threads,
        max_threads_per_block=1024,
        warp_size=simulated.warp_size,
    )


def _device_interface(*_: Any) -> Any:
    from torch._dynamo.device_interface import CpuInterface

    return CpuInterface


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
    return driver.active.device.benchmark(call) or _unmodelled_time.get()


def _copies_are_free(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Inductor times the copying of a kernel's arguments too, and subtracts it."""
    token = _unmodelled_time.set(0.0)
    try:
        return stock(*args, **kwargs)
    finally:
        _unmodelled_time.reset(token)


def _as_trial(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Whatever the compiler launches is a trial, which the simulation does not list."""
    results = []
    driver.active.device.benchmark(lambda: results.append(stock(*args, **kwargs)))
    return results[0]


def _time_on_cpu(stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return stock(*args, **kwargs | {"device": "cpu"})


def _stream_getter(_: Any, name: str) -> str:
    """On one line, which is all that torch 2.13 indents in a kernel's benchmark."""
    return f"{name} = lambda device: 0"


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
    ("_inductor.choices", "get_template_heuristic", _matmul_heuristic),
    ("_inductor.codegen.triton", "TritonScheduling.benchmark_codegened_module", _copies_are_free),
    ("_inductor.compile_fx", "_recursive_joint_graph_passes", _as_trial),
    ("_inductor.compile_fx", "fx_codegen_and_compile", _as_trial),
    ("_inductor.compile_fx", "get_input_idxs_to_check", _as_gpu),
    ("_inductor.graph", "should_assume_input_aligned", _as_gpu),
    ("_inductor.runtime.benchmarking", "Benchmarker.benchmark", _time_on_cpu),
    ("_inductor.runtime.benchmarking", "Benchmarker.benchmark_cpu", _modelled_time),
    ("_inductor.runtime.hints", "DeviceProperties.create", _device_properties),
    ("_inductor.runtime.triton_heuristics", "CachingAutotuner.get_device_interface", _device_interface),
    ("_inductor.scheduler", "Scheduler.codegen", _as_rocm),
    ("_inductor.scheduler", "has_triton", _always),
)
_REPLACEMENTS: tuple[tuple[str, str, Any], ...] = (
    ("_dynamo.device_interface", "CpuInterface.device", contextlib.nullcontext),
    ("_dynamo.device_interface", "CpuInterface.exchange_device", _nothing),
    ("_dynamo.device_interface", "CpuInterface.maybe_exchange_device", _nothing),
    ("_dynamo.device_interface", "CpuInterface.raise_if_triton_unavailable", _nothing),
    ("_inductor.async_compile", "_worker_compile_triton", _compile_in_worker),
    ("_inductor.codegen.cpu_device_op_overrides", "CpuDeviceOpOverrides.import_get_raw_stream_as", _stream_getter),
    ("_inductor.runtime.triton_helpers", "set_driver_to_cpu", _nothing),
    ("_inductor.runtime.triton_helpers", "set_driver_to_gpu", _nothing),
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

    def add_wrapper(path: str, wrapper: Callable[..., Any], module: ModuleType) -> None:
        stack.callback(wrap(module, path, wrapper))

    def replace(path: str, value: Any, module: ModuleType) -> None:
        stack.enter_context(mock.patch.object(*locate(module, path), value))

    with contextlib.ExitStack() as stack:
        _forget_compilations()
        stack.callback(_forget_compilations)
        for patch, table in (add_wrapper, _WRAPPERS), (replace, _REPLACEMENTS):
            for module, path, value in table:
                awaited = f"torch.{module}", functools.partial(patch, path, value)
                stack.callback(stop_waiting, *awaited)
                when_imported(*awaited)
        yield
