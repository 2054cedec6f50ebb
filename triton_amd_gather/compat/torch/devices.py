"""Which torch devices run Triton kernels, and on what."""

import torch
from triton.runtime.driver import driver

from ..triton.simulated_driver import SimulatedDriver


def simulated_arch() -> str | None:
    active = driver._active
    return active.device.arch if isinstance(active, SimulatedDriver) else None


def amd_arch(device: torch.device) -> str | None:
    """The architecture that `device` compiles for, if it is AMD's. During a simulation only the CPU is."""
    if arch := simulated_arch():
        return arch if device.type == "cpu" else None
    if device.type == "cuda" and torch.version.hip:
        return str(torch.cuda.get_device_properties(device).gcnArchName).partition(":")[0]
    return None
