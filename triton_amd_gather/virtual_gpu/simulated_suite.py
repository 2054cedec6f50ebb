"""The hooks that the pytest plugin adds once it is asked to simulate."""

import contextlib
from collections.abc import Iterator
from types import TracebackType
from typing import Any

import pytest
import triton

from .. import modes
from ..simulator.errors import SimulatorError, TooLargeError, UnsupportedError
from . import children
from .cuda_on_cpu import NeedsGpuError
from .suite_gpu import suite_gpu

_LIBRARIES = ("triton", "triton_amd_gather", "_pytest", "pluggy")


class SimulatedSuite:
    def __init__(self, stack: contextlib.ExitStack, arch: str, allowance: float, **settings: bool) -> None:
        self._stack, self._allowance, self._mode = stack, allowance, modes.default_mode()
        self._simulation = stack.enter_context(suite_gpu(arch, **settings))
        self._following = children.following(suite_gpu, arch=arch, **settings)

    def pytest_collection(self) -> None:
        """Any workers of xdist have started by now. They load the plugin for themselves."""
        self._stack.enter_context(self._following)

    def pytest_report_header(self) -> str:
        return f'simulated AMD GPU: {self._simulation.arch}, Triton {triton.__version__}, gather_mode="{self._mode}"'

    def pytest_runtest_logstart(self) -> None:
        self._simulation.allowance = self._allowance
        self._simulation.launches.clear()

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        """Changes the outcome from which pytest's own hook then makes the report."""
        if call.excinfo is None or not isinstance(call.excinfo.value, Exception):
            return
        error = next(filter(_is_the_simulators, _causes(call.excinfo.value)), None)
        if error is None:
            return
        outcome: BaseException = error
        if isinstance(error, TooLargeError):
            limit = f"--amd-max-instructions={self._allowance:g}"
            if error.allowance < self._allowance:
                limit += f", of which its earlier launches had left {max(error.allowance, 0):.2g}"
            outcome = pytest.skip.Exception(f"too large for the simulator: {error.args[0]}, and a test has {limit}")
        elif isinstance(error, UnsupportedError | NeedsGpuError):
            outcome = pytest.skip.Exception(f"the simulator cannot run this: {error.args[0]}")
        elif isinstance(error, NotImplementedError):
            operator = str(error).split("'")[1]
            outcome = pytest.skip.Exception(f"the simulator cannot run this: torch has no CPU kernel for {operator}")
        location = outcome.location if isinstance(outcome, SimulatorError) else None
        frames = _users_frames(call.excinfo.tb, _kernel_frame(location))
        call.excinfo = pytest.ExceptionInfo.from_exc_info((type(outcome), outcome, frames or call.excinfo.tb))


def _is_the_simulators(error: BaseException) -> bool:
    """Whether the error comes from the simulator, or from the lack of a real GPU."""
    lacks_kernel = isinstance(error, NotImplementedError) and "with arguments from the 'CPU' backend" in str(error)
    return lacks_kernel or isinstance(error, SimulatorError | NeedsGpuError)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """torch.compile wraps what it catches, and a suite's loop of retries raises an error of its own."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        handled = None if error.__suppress_context__ else error.__context__
        error = error.__cause__ or getattr(error, "inner_exception", None) or handled


def _users_frames(frames: TracebackType | None, last: TracebackType | None) -> TracebackType | None:
    if frames is None:
        return last
    rest = _users_frames(frames.tb_next, last)
    if str(frames.tb_frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        return rest
    return TracebackType(rest, frames.tb_frame, frames.tb_lasti, frames.tb_lineno)


def _kernel_frame(location: str | None) -> Any:
    """A frame at the kernel's source line, so that pytest shows that line as the one that failed."""
    path, _, line = (location or ":0").rpartition(":")
    if int(line) < 1:
        return None
    code = compile("raise LookupError", path, "exec").replace(co_firstlineno=int(line), co_name="<kernel>")
    try:
        exec(code, {})
    except LookupError as error:
        return error.__traceback__ and error.__traceback__.tb_next
