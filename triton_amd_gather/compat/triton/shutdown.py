"""Keeps the end of a command quiet."""

import sys


def forget_kernels() -> None:
    """With the workloads still in Triton 3.9's list of JIT functions, nanobind prints a page of leaks at exit."""
    getattr(sys.modules.get("triton.runtime.jit"), "_triton_jit_function_registry", {}).clear()
