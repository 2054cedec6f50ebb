"""Runs our passes in the middle of the stock `make_ttgir`, without copying its list or patching anything global."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from enum import IntEnum
from types import FunctionType, SimpleNamespace
from typing import Any

from triton import knobs
from triton._C.libtriton import amd, passes

from ..versions import triton_version
from .mlir import TritonModule, run_passes

# The first reorders a loop by pattern. The second aborts the process on a transposed view of a buffer.
_STOCK_LOOPS_ONLY = ("add_block_pingpong", "add_in_thread_transpose")
# Its range analysis multiplies the trip counts of a nest. Where that overflows, no carried value seems to change.
_UNSOUND = "add_fold_true_cmpi"
_FEATURES = '"target-features"="'


class Part(IntEnum):
    """Of `make_ttgir`."""

    MATRIX = 0
    """Up to the pass that gives each dot its layout."""
    LAYOUTS = 1
    """Those that spread the layouts through the kernel."""
    LOOPS = 2
    """From the loop scheduler on."""
    POINTERS = 3
    """The last passes, which change no layout."""


_STARTS = {"add_schedule_loops": Part.LOOPS, "add_canonicalize_pointers": Part.POINTERS}


class _Passes:
    """Stands for a namespace of passes, and hands each one that is added to `add`."""

    def __init__(self, inner: Any, add: Callable[..., None]) -> None:
        self._inner, self._add = inner, add

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        if name.startswith("add_"):
            return functools.partial(self._add, name, found)
        return found if callable(found) else _Passes(found, self._add)


class _Reached(Exception):
    """The stock function has come to the point where it is split."""


def _with_globals(function: Any, **replaced: Any) -> Any:
    return FunctionType(function.__code__, function.__globals__ | replaced, closure=function.__closure__)


def make_ttgir(
    stock: Any,
    parts: Sequence[Part],
    module: TritonModule,
    metadata: dict[str, Any],
    options: Any,
    loops_are_stocks: bool,
) -> None:
    """Run successive parts of stock's function. Some of its passes assume that only stock has put tiles in LDS."""
    now = Part.MATRIX

    def add(name: str, adder: Callable[..., None], manager: Any, *arguments: Any) -> None:
        nonlocal now
        now = _STARTS.get(name, now)
        if now > parts[-1]:
            manager.run(module, "make_ttgir")
            raise _Reached
        if now in parts and name != _UNSOUND and (loops_are_stocks or name not in _STOCK_LOOPS_ONLY):
            adder(manager, *arguments)
        now = Part.LAYOUTS if name == "add_accelerate_matmul" else now

    with contextlib.suppress(_Reached):
        _with_globals(stock, amd=_Passes(amd, add), passes=_Passes(passes, add))(module, metadata, options)
        if now < Part.LOOPS or parts[-1] < Part.LOOPS:
            raise RuntimeError("Triton's make_ttgir no longer calls add_accelerate_matmul and add_schedule_loops")


def guards_async_copies() -> bool:
    """Triton 3.8's LLVM places no waits for an async copy's address registers (llvm/llvm-project#203292)."""
    return triton_version() != (3, 8)


def with_line_numbers(make_llir: Any) -> Any:
    """Stock's function, whatever TRITON_DISABLE_LINE_INFO says. To set the knob itself would change other threads'."""
    compilation = knobs.compilation.copy()
    vars(compilation)["disable_line_info"] = False
    return _with_globals(make_llir, knobs=SimpleNamespace(**vars(knobs) | {"compilation": compilation}))


def without_feature(name: str, llir: str) -> str:
    """The same LLVM IR, with every function barred from one kind of instruction."""

    def barred(attributes: re.Match[str]) -> str:
        if _FEATURES in attributes[2]:
            return re.sub(rf'({_FEATURES}[^"]*)', rf"\1,-{name}", attributes[0])
        return f'{attributes[1]}{attributes[2]} {_FEATURES}-{name}" }}'

    return re.sub(r"(?m)^(attributes #\d+ = \{)(.*) \}$", barred, llir)


def without_dual_issue(llir: str) -> str:
    """The same LLVM IR, whose instructions each keep a line. Triton 3.8's LLVM would drop such a function."""
    return llir if triton_version() == (3, 8) else without_feature("vopd", llir)


def with_waves(llir: str, least: int, most: int) -> str:
    """The same LLVM IR, whose kernel has from `least` to `most` waves on a SIMD."""
    size = r'("amdgpu-flat-work-group-size"=)'
    return re.sub(
        size, rf'"amdgpu-waves-per-eu"="{least},{most}" \1', re.sub(r'"amdgpu-waves-per-eu"="[^"]*" ?', "", llir)
    )


def with_harmless_constants(llir: str) -> str:
    """The same LLVM IR, in which a hidden constant is no write to memory, after which scalars would load as vectors."""
    return re.sub(r'( asm "", "=s,0"\(float [^%)]*\))', r"\1 memory(none)", llir)


def fuses_into_exponentials() -> bool:
    """Triton 3.8's LLVM may fuse the product in `tl.exp` into the sum that scales a denormal result."""
    return triton_version() == (3, 8)


def stages_are_inspected() -> bool:
    """Whether a user's hook may edit a module between two stages."""
    return knobs.runtime.add_stages_inspection_hook is not None


def inline(module: TritonModule) -> None:
    run_passes(module, passes.common.add_inliner)


def descriptors_to_pointers(module: TritonModule) -> None:
    """What stock does to tensor descriptors on targets without TDM."""
    run_passes(module, passes.common.add_inliner, passes.ttir.add_rewrite_tensor_descriptor_to_pointer)
