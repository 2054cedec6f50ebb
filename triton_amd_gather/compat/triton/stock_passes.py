"""Runs our pass in the middle of the stock `make_ttgir`, without copying its pass list or patching anything global."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from triton import knobs
from triton._C.libtriton import amd, passes

from ..versions import triton_version
from .mlir import TritonModule, run_passes

# The first reorders a loop by pattern. The second aborts the process on a transposed view of a buffer.
_STOCK_LOOPS_ONLY = ("add_block_pingpong", "add_in_thread_transpose")


class _Overlay:
    """`inner`, with some attributes replaced."""

    def __init__(self, inner: Any, **replaced: Any) -> None:
        self.__dict__.update(replaced, _inner=inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


class _Reached(Exception):
    """The stock function has come to the point where it is split."""


def _with_globals(function: Any, **replaced: Any) -> Any:
    return FunctionType(function.__code__, function.__globals__ | replaced, closure=function.__closure__)


def _amd_passes(**replaced: Callable[..., None]) -> _Overlay:
    return _Overlay(amd, passes=_Overlay(amd.passes, ttgpuir=_Overlay(amd.passes.ttgpuir, **replaced)))


def until_pipeliner(make_ttgir: Any, module: TritonModule, options: Any) -> None:
    """Run the passes that come before the loop scheduler."""

    def stop(manager: Any, *_: Any) -> None:
        manager.run(module, "make_ttgir")
        raise _Reached

    try:
        _with_globals(make_ttgir, amd=_amd_passes(add_schedule_loops=stop))(module, {}, options)
    except _Reached:
        return
    raise RuntimeError("Triton's make_ttgir no longer calls add_schedule_loops")


def from_pipeliner(make_ttgir: Any, module: TritonModule, metadata: dict[str, Any], options: Any) -> Any:
    """Run the rest, but for the passes that assume that only stock has put tiles in LDS."""
    reached = False

    class Skipper:
        """Stands for a namespace of passes, and drops those that are added before the loop scheduler."""

        def __init__(self, inner: Any) -> None:
            self.inner = inner

        def __getattr__(self, name: str) -> Any:
            nonlocal reached
            found = getattr(self.inner, name)
            if not name.startswith("add_"):
                return found if callable(found) else Skipper(found)
            reached |= name == "add_schedule_loops"
            return found if reached and name not in _STOCK_LOOPS_ONLY else lambda *_: None

    return _with_globals(make_ttgir, amd=Skipper(amd), passes=Skipper(passes))(module, metadata, options)


def amdgcn_stage(backend: Any, llir: str, is_lowered: bool) -> Any:
    """Stock's. A kernel that we lowered keeps gfx1250's register interlocks where LLVM would not stand in for them.

    Expert scheduling turns them off, and Triton 3.8's LLVM omits the waits that then have to guard the address
    registers of a per-lane async copy (llvm/llvm-project#203292).
    """
    if is_lowered and triton_version() == (3, 8) and ("load.async.to.lds" in llir or "store.async.from.lds" in llir):
        return _with_globals(backend.make_amdgcn, is_expert_scheduling_enabled=lambda arch: False)
    return backend.make_amdgcn


def stages_are_inspected() -> bool:
    """Whether a user's hook may edit a module between two stages."""
    return knobs.runtime.add_stages_inspection_hook is not None


def descriptors_to_pointers(module: TritonModule) -> None:
    """What stock does to tensor descriptors on targets without TDM."""
    run_passes(module, passes.common.add_inliner, passes.ttir.add_rewrite_tensor_descriptor_to_pointer)
