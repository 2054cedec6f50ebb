"""Adds our calls to `triton.language`.

The backend entry point runs in the middle of `import triton`, when importing `triton.language` would be circular. So
the calls are added as soon as Triton has imported that module itself.
"""

import ast
import functools
import hashlib
import importlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from triton_amd_gather.compat.imports import when_imported
from triton_amd_gather.compat.versions import is_supported

_LANGUAGE = "triton.language"
_CALLS = "triton_amd_gather.language.calls"
_NEW_NAMES = ("row_view", "scatter")

Function = TypeVar("Function", bound=Callable[..., Any])


def builtin(function: Function) -> Function:
    """Let kernels call `function`. Unlike Triton's decorator, this needs no import and allows `_semantic=None`."""
    function.__dict__["__triton_builtin__"] = True
    return function


def install() -> None:
    """Extend `triton.language`, now or once it is imported. Calling this again does nothing."""
    when_imported(_LANGUAGE, _extend)


def _extend(language: Any) -> None:
    try:
        calls = importlib.import_module(_CALLS)
        if getattr(language, "gather", None) is calls.gather:
            return
        for name in _NEW_NAMES:
            if not hasattr(language, name):
                setattr(language, name, getattr(calls, name))
        if is_supported():
            _salt_kernel_hashes()
            language.gather = calls.gather
    except Exception as error:  # Whatever is wrong with us, `import triton` must go on.
        warnings.warn(f"triton_amd_gather could not extend triton.language: {error!r}", stacklevel=2)


def _salt_kernel_hashes() -> None:
    """Mix our source into the hash of each kernel that names one of our calls.

    The JIT hashes neither builtins nor `tl.*`, and only the AMD backend's own hash covers us. `tl.gather` needs no
    salt: it expands differently only on a view, and some function has to name `row_view` to make one.
    """
    from triton.runtime.jit import DependenciesFinder

    visit_attribute, record_reference = DependenciesFinder.visit_Attribute, DependenciesFinder.record_reference

    def salted_visit_attribute(self: Any, node: ast.Attribute) -> Any:
        if node.attr in _NEW_NAMES:
            self.hasher.update(_source_hash())
        return visit_attribute(self, node)

    def salted_record_reference(self: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(value, "__module__", None) == _CALLS:
            self.hasher.update(_source_hash())
        return record_reference(self, value, *args, **kwargs)

    DependenciesFinder.visit_Attribute = salted_visit_attribute
    DependenciesFinder.record_reference = salted_record_reference


@functools.cache
def _source_hash() -> bytes:
    package = Path(__file__).parents[2]
    files = [*sorted(package.glob("language/*.py")), Path(__file__).with_name("frontend.py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()
