"""Lets a script that was written for `device="cuda"` run on CPU tensors, under a simulated driver."""

import contextlib
import math
import re
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
import triton
import triton.testing
from torch.overrides import TorchFunctionMode


def pretend_cuda() -> None:
    """This lasts for the rest of the process. Timers read NaN, as nothing is measured."""
    driver = triton.runtime.driver.active
    device = driver.utils.get_device_properties(0)
    arch, generator, set_default_device = device["arch"], torch.Generator, torch.set_default_device
    properties = SimpleNamespace(
        name=f"simulated {arch}",
        gcnArchName=arch,
        major=int(arch[3:-2]),
        minor=int(arch[-2]),
        multi_processor_count=device["multiprocessor_count"],
        warp_size=device["warpSize"],
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
        "device": contextlib.nullcontext(),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "get_device_capability": (properties.major, properties.minor),
        "Event": SimpleNamespace(record=_giving(None), synchronize=_giving(None), elapsed_time=_giving(math.nan)),
    }
    for name, answer in answers.items():
        _stand_in(torch.cuda, name, _giving(answer))
    _stand_in(torch, "Generator", lambda device="cpu": generator(_on_cpu(device)))
    _stand_in(torch, "set_default_device", lambda device: set_default_device(_on_cpu(device)))
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _run_once
    _OnCpu().__enter__()


def _giving(answer: object) -> Callable[..., object]:
    return lambda *arguments, **keywords: answer


def _called_by_torch(depth: int) -> bool:
    return str(sys._getframe(depth + 1).f_globals.get("__name__")).partition(".")[0] in ("torch", "triton")


def _stand_in(module: Any, name: str, replacement: Callable[..., object]) -> None:
    """torch and Triton keep the truth, or they would reach for the device."""
    real = getattr(module, name)

    def call(*arguments: Any, **keywords: Any) -> object:
        return (real if _called_by_torch(1) else replacement)(*arguments, **keywords)

    if not isinstance(real, type):
        setattr(module, name, call)
        return
    # A class is also used in annotations and `isinstance`, so it stays one.
    hooks = {"__call__": staticmethod(call), "__instancecheck__": lambda _, value: isinstance(value, real)}
    setattr(module, name, type("StandIn", (type,), hooks)(name, (), {}))


def _run_once(function: Callable[[], object], *_: Any, quantiles: Sequence[float] | None = None, **__: Any) -> Any:
    function()
    return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan


def _on_cpu(device: Any) -> Any:
    is_cuda = isinstance(device, str | torch.device) and re.fullmatch(r"cuda(:\d+)?", str(device))
    return "cpu" if is_cuda or type(device) is int else device


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = dict(keywords or {})
        if function in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return arguments[0].clone()
        if getattr(function, "__self__", None) is torch.Tensor.is_cuda and not _called_by_torch(1):
            return True
        if "device" in keywords:
            keywords["device"] = _on_cpu(keywords["device"])
        if function in (torch.device, torch._C._nn._parse_to) and arguments and _on_cpu(arguments[0]) == "cpu":
            arguments = ("cpu",) if function is torch.device else ("cpu", *arguments[1:])
        elif function is torch.Tensor.to and len(arguments) > 1:
            arguments = (arguments[0], _on_cpu(arguments[1]), *arguments[2:])
        return function(*arguments, **keywords)
