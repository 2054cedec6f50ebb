"""Checks transfers against the hardware's rules, which LLVM would either assert on or not check at all."""

from collections.abc import Iterator, Sequence

from ..analysis.access import tile_of
from ..ir import Module, shape_of
from ..ir.locations import location
from ..planning.engine import CompileOptions, Copy, Violation
from ..symbolic.code import Transfer


class VerificationError(Exception):
    """The lowering made something that the hardware cannot do."""


def verify(module: Module, transfers: Sequence[tuple[Copy, Transfer]], lds_bytes: int, options: CompileOptions) -> None:
    """`lds_bytes` is what the copies' buffers take together."""
    for copy, transfer in transfers:
        for violation in _violations(copy, transfer, lds_bytes, options):
            raise VerificationError(
                f"{location(module, copy.access.op)}: {violation.rule}: "
                f"found {violation.found}, but {options.target.arch} needs {violation.allowed}"
            )


def _violations(copy: Copy, transfer: Transfer, lds_bytes: int, options: CompileOptions) -> Iterator[Violation]:
    shape = shape_of(tile_of(copy.access.op).type)
    if len(shape) > 2:
        yield Violation("rank", f"shape {list(shape)}", "rank 2, or a single row")
    if lds_bytes > options.target.lds_bytes:
        yield Violation("LDS budget", f"{lds_bytes} bytes", f"at most {options.target.lds_bytes}")
    yield from copy.engine.violations(copy, transfer, options)
