"""The parts of Gluon that differ between Triton 3.8 and 3.9."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

__all__ = ["constant_pointer", "reinterpret", "sched_barrier"]

_REINTERPRET_IS_PUBLIC = gl.constexpr(hasattr(gl.shared_memory_descriptor, "reinterpret"))

try:
    from triton.experimental.gluon.language.amd.hint import sched_barrier
except ModuleNotFoundError:

    @gluon.jit
    def sched_barrier():
        """Triton 3.8 lacks this hint to LLVM's scheduler, which changes no result."""


@gluon.constexpr_function
def constant_pointer(element: gl.dtype) -> gl.pointer_type:
    """A pointer into the constant address space, which Triton 3.8 names by number."""
    numbered = isinstance(gl.pointer_type(element).address_space, int)
    return gl.pointer_type(element, 4 if numbered else "constant")


@gluon.jit
def reinterpret(tile, LAYOUT: gl.constexpr):
    """The same LDS bytes under another layout."""
    if _REINTERPRET_IS_PUBLIC:
        return tile.reinterpret(tile.dtype, tile.shape, LAYOUT)
    else:
        return tile._reinterpret(tile.dtype, tile.shape, LAYOUT)
