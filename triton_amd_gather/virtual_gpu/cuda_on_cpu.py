"""Lets code that was written for `device="cuda"` run on CPU tensors, under a simulated driver.

Every tensor claims to be on the GPU. torch, Triton and this package keep the truth, or they would reach for the device.
"""

import contextlib
import functools
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
import triton.testing
from torch._C._dynamo import eval_frame
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorConverter, FakeTensorMode
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from ..compat.archs import family
from .amdsmi import simulated_amdsmi
from .cuda_autocast import autocast_on_cpu
from .gpu_only_ops import WIDER_TYPES, call_widened, gpu_kernels_on_cpu
from .session import Simulation
from .simulation import simulate

_GPU = torch.device("cuda", 0)
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_VERSIONS = {"hip": torch.version.hip or "7.0.0", "cuda": None}
_DESCRIPTIONS = ("get_device_name", "get_device_properties", "get_device_capability")
"""These reach for no device, and have no true answer, so torch gets the simulated one too."""
_TOLD_THE_TRUTH = re.compile(r"(torch|triton|triton_amd_gather)(?!\._internal_testing|\.testing\._internal)(\.|$)")
_DEFAULT_DEVICE = DeviceContext.__torch_function__.__code__
"""Inside `with torch.device(...)`, every call reaches us through this."""


class NeedsGpuError(RuntimeError):
    """The code uses a part of `torch.cuda` that nothing stands in for."""


@contextlib.contextmanager
def virtual_gpu(arch: str, **options: Any) -> Iterator[Simulation]:
    """`simulate`, for code that was written for a GPU."""
    with contextlib.ExitStack() as stack:
        simulation = stack.enter_context(simulate(arch, **options))
        stack.enter_context(simulation.configured(finds_tensors=True))
        for owner, name, value in _patches(triton.runtime.driver.active):
            stack.enter_context(mock.patch.object(owner, name, value))
        torch.version.__class__ = _RocmVersion
        stack.callback(setattr, torch.version, "__class__", ModuleType)
        stack.enter_context(autocast_on_cpu())
        stack.enter_context(simulated_amdsmi(torch.cuda.get_device_properties(0)))
        stack.enter_context(gpu_kernels_on_cpu())
        stack.enter_context(_OnCpu())
        yield simulation


def _patches(driver: Any) -> Iterator[tuple[object, str, object]]:
    for name, answer in _answers(driver.utils.get_device_properties(0)).items():
        for module in (torch.cuda, torch.accelerator):
            if name in _DESCRIPTIONS and module is torch.cuda:
                yield module, name, _giving(answer)
            elif hasattr(module, name):
                yield _stand_in(module, name, _giving(answer))
    for name in ("manual_seed", "manual_seed_all"):
        yield _stand_in(torch.cuda, name, torch.default_generator.manual_seed)
    yield _stand_in(torch.cuda, "CUDAGraph", _refuse_graph)
    generator = torch.Generator
    yield _stand_in(torch, "Generator", lambda device="cpu": generator(_on_cpu(device)))
    yield _stand_in(driver, "get_active_torch_device", _giving(_GPU))
    yield driver, "get_current_device", _giving(0)
    load, default_to = torch.load, DeviceContext.__init__
    yield _stand_in(torch, "load", lambda file, map_location=None, *rest, **more: load(file, "cpu", *rest, **more))
    yield DeviceContext, "__init__", lambda self, device: default_to(self, device if _is_faking() else _on_cpu(device))
    yield from _fake_tensors_on_gpu()
    yield triton.testing, "do_bench", _modelled_milliseconds
    yield triton.testing, "do_bench_cudagraph", _modelled_milliseconds
    # torch switches a mode off while it serves a call, and so in the user's backward functions and operators.
    backward = torch.autograd.function.BackwardCFunction
    for name in {"apply", "apply_boxed"} & vars(backward).keys():
        yield backward, name, _pretending(getattr(backward, name))
    yield torch.library.Library, "impl", _serving_cpu(torch.library.Library.impl)


def _fake_tensors_on_gpu() -> Iterator[tuple[object, str, object]]:
    """A fake tensor needs no device, so in a fake mode that is not torch's own it is on the GPU even for torch.

    A compiler such as Helion then finds the same device in its arguments and in the traces that torch makes for it.
    """
    create, convert = FakeTensorMode.__init__, FakeTensorConverter.from_real_tensor

    def create_mode(mode: Any, *arguments: Any, **keywords: Any) -> None:
        create(mode, *arguments, **keywords)
        mode.on_gpu = not _caller_needs_truth()

    def from_real_tensor(converter: Any, fake_mode: Any, *arguments: Any, **keywords: Any) -> Any:
        fake = convert(converter, fake_mode, *arguments, **keywords)
        if getattr(fake_mode, "on_gpu", False) and isinstance(fake, FakeTensor) and fake.fake_device.type == "cpu":
            fake.fake_device = _GPU
        return fake

    yield FakeTensorMode, "__init__", create_mode
    yield FakeTensorConverter, "from_real_tensor", from_real_tensor


def _is_faking() -> bool:
    """Whether a fake mode of `_fake_tensors_on_gpu` is active. Dynamo, which traces this function, has its own."""
    if torch.compiler.is_dynamo_compiling():
        return False
    return getattr(torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE), "on_gpu", False)


def _answers(device: dict[str, Any]) -> dict[str, object]:
    """What the functions of `torch.cuda` and `torch.accelerator` give."""
    arch, memory = family(device["arch"]), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    properties = SimpleNamespace(
        name=f"simulated {device['arch']}",
        gcnArchName=device["arch"],
        major=int(arch[3:-2]),
        minor=int(arch[-2]),
        multi_processor_count=device["multiprocessor_count"],
        warp_size=device["warpSize"],
        total_memory=memory,
        shared_memory_per_block=device["max_shared_mem"],
        shared_memory_per_multiprocessor=device["max_shared_mem"],
        regs_per_multiprocessor=device["max_num_regs"],
        max_threads_per_multi_processor=device["max_threads_per_sm"],
    )
    idle = "set_device set_device_index set_stream synchronize init empty_cache reset_peak_memory_stats"
    unused = "memory_allocated memory_reserved max_memory_allocated max_memory_reserved"
    return {
        **dict.fromkeys(idle.split()),
        **dict.fromkeys(f"current_device current_device_index {unused}".split(), 0),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), True),
        **dict.fromkeys(("device", "device_of", "device_index", "stream"), contextlib.nullcontext()),
        **dict.fromkeys(("Event", "Stream", "current_stream", "default_stream"), _Finished()),
        "is_current_stream_capturing": False,
        "current_accelerator": torch.device("cuda"),
        "device_count": 1,
        "mem_get_info": (memory, memory),
        "get_arch_list": [arch],
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
    }


def _refuse_graph(*_: Any, **__: Any) -> None:
    raise NeedsGpuError("CUDA graphs are not simulated")


def _giving(answer: object) -> Callable[..., object]:
    return lambda *arguments, **keywords: answer


class _Finished(contextlib.nullcontext[None]):
    """A stream or an event. A launch has ended when it returns, so there is nothing to wait for or to time."""

    cuda_stream, device = 0, _GPU
    record = wait = wait_event = wait_stream = synchronize = _giving(None)
    query, elapsed_time = _giving(True), _giving(math.nan)

    def record_event(self, event: object = None) -> "_Finished":
        return self


def _caller_needs_truth(through: CodeType | None = None) -> bool:
    """About the caller of the function that asks, past the frames of `through`, which only hands a call on."""
    frame = sys._getframe(2)
    while frame.f_code is through and frame.f_back:
        frame = frame.f_back
    # Code that torch generates may belong to no module.
    return bool(_TOLD_THE_TRUTH.match(frame.f_globals.get("__name__", "torch")))


class _RocmVersion(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        return _VERSIONS[name] if name in _VERSIONS and not _caller_needs_truth() else super().__getattribute__(name)


def _stand_in(owner: object, name: str, replacement: Callable[..., object]) -> tuple[object, str, object]:
    real = getattr(owner, name)

    def call(*arguments: Any, **keywords: Any) -> object:
        return (real if _caller_needs_truth() else replacement)(*arguments, **keywords)

    if not isinstance(real, type):
        return owner, name, call
    # A class is also used in annotations and `isinstance`, so it stays one.
    hooks = {"__call__": staticmethod(call), "__instancecheck__": lambda _, value: isinstance(value, real)}
    return owner, name, type("StandIn", (type,), hooks)(name, (), {})


def _modelled_milliseconds(
    fn: Callable[[], object], *_: Any, quantiles: Sequence[float] | None = None, return_mode: str = "mean", **__: Any
) -> Any:
    """The time of the function's Triton launches, or NaN if it has none. Its first call may compile and tune."""
    fn()
    time = triton.runtime.driver.active.device.benchmark(fn) or math.nan
    if quantiles is not None:
        return [time] * len(quantiles) if len(quantiles) > 1 else time
    return [time] if return_mode == "all" else time


def _pretending(function: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> object:
        is_on = any(isinstance(mode, _OnCpu) for mode in _get_current_function_mode_stack())
        with contextlib.nullcontext() if is_on else _OnCpu():
            return function(*arguments, **keywords)

    return call


def _serving_cpu(register: Callable[..., None]) -> Callable[..., None]:
    """A custom operator's implementation for the GPU takes the place of any for the CPU."""
    for_gpu = set()

    def impl(library: Any, name: Any, function: Any, dispatch_key: str = "", **options: Any) -> None:
        key, operator = dispatch_key or library.dispatch_key, (library.ns, str(name))
        is_torchs = re.match(r"torch\.(?!_?library)", sys._getframe(1).f_globals.get("__name__", ""))
        if library.ns not in ("aten", "prims") and not is_torchs and key in ("", "CUDA", "CompositeExplicitAutograd"):
            function = _pretending(function)
            if key == "CUDA":
                for_gpu.add(operator)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # of overriding
                    register(library, name, function, "CPU", **options | {"allow_override": True})
        if key != "CPU" or operator not in for_gpu:
            register(library, name, function, dispatch_key, **options)

    return impl


def _on_cpu(device: Any) -> Any:
    is_cuda = isinstance(device, str | torch.device) and re.fullmatch(r"cuda(:\d+)?", str(device))
    return "cpu" if is_cuda or type(device) is int else device


def _has_moved(tensor: Any) -> bool:
    """Whether it is known to be on the GPU, so that moving it there makes no copy."""
    return type(tensor) in _PLAIN and torch._C._has_storage(tensor) and hasattr(tensor.untyped_storage(), "on_gpu")


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, attribute = dict(keywords or {}), getattr(function, "__self__", None)
        if attribute is torch.Tensor.is_cuda or attribute is torch.Tensor.is_cpu or attribute is torch.Tensor.device:
            if arguments[0].is_cpu and not _caller_needs_truth(through=_DEFAULT_DEVICE):
                return _GPU if attribute is torch.Tensor.device else attribute is torch.Tensor.is_cuda
        elif function is torch.device:
            return _GPU if arguments and type(arguments[0]) is int else function(*arguments, **keywords)
        elif _is_faking():
            return function(*arguments, **keywords)
        elif function is torch.Tensor.record_stream:
            return None
        elif function is torch.Tensor.pin_memory:
            return arguments[0].clone()
        elif function is torch.Tensor.cuda or function is torch.Tensor.cpu:
            arguments, keywords = (arguments[0], "cuda" if function is torch.Tensor.cuda else "cpu"), {}
            function = torch.Tensor.to
        if keywords.get("pin_memory"):
            keywords["pin_memory"] = False
        device = keywords.get("device")
        if device is not None:
            keywords["device"] = _on_cpu(device)
        elif function is torch._C._nn._parse_to and arguments:
            arguments = (_on_cpu(arguments[0]), *arguments[1:])
        elif function is torch.Tensor.to and len(arguments) > 1 and isinstance(arguments[1], str | int | torch.device):
            device, arguments = arguments[1], (arguments[0], _on_cpu(arguments[1]), *arguments[2:])
        is_narrow = function in WIDER_TYPES
        result = call_widened(function, arguments, keywords) if is_narrow else function(*arguments, **keywords)
        if torch.compiler.is_compiling() or type(result) not in _PLAIN:
            return result
        was_there = is_there = bool(arguments) and _has_moved(arguments[0])
        if device is not None and not _caller_needs_truth():
            is_there = _on_cpu(device) is not device
            # A move between the host and the GPU is a copy, which a kernel's stores to the other must not reach.
            if arguments and result is arguments[0] and is_there != was_there:
                result = result.clone()
        if is_there and torch._C._has_storage(result):
            result.untyped_storage().on_gpu = True
        return result


# Dynamo inlines the mode into a graph. For a call outside any, it would compile the mode itself, into needless kernels.
_SKIP = eval_frame._FrameAction.SKIP
eval_frame.set_code_exec_strategy(_OnCpu.__torch_function__.__code__, eval_frame._FrameExecStrategy(_SKIP, _SKIP))
