"""`explain`: what became of each gather and scatter in a compiled kernel."""

import traceback
import warnings
from dataclasses import dataclass
from typing import Any

from .compat.triton.sources import sources_of

SITE_MARK = "amd_gather.site"
"""The attribute on the pointers of an explicit call."""
BY_RECIPE = "its recipe leaves it to stock"


class FallbackWarning(RuntimeWarning):
    """The lowering failed inside, and the kernel was compiled as stock Triton would. Please report it."""


def warn_of_fallback(what: str, error: Exception) -> str:
    """Warn that the package `what`, with the traceback that a bug report needs. Returns a reason for `explain`."""
    reason = f"internal error, please report it: {type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    warnings.warn(f"triton_amd_gather {what} after an {reason}\n{trace}", FallbackWarning, stacklevel=2)
    return reason


def summarize(error: BaseException) -> str:
    """An error on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


@dataclass(frozen=True)
class Site:
    kind: str
    """"gather" or "scatter"."""
    lowering: str
    """"tdm", "lds_dma", "register" or "stock"."""
    reason: str
    location: str
    """`file:line` in the user's source."""


class Sites(tuple[Site, ...]):
    """The sites of one kernel, in program order. Printing them gives a table."""

    def __str__(self) -> str:
        if not self:
            return 'no sites: only gather_mode="auto", "fast" and "force" look for gathers and scatters in pointer code'
        rows = [("location", "kind", "lowering", "reason"), *((s.location, s.kind, s.lowering, s.reason) for s in self)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    __repr__ = __str__


def explain(compiled: Any) -> Sites:
    """The sites of a compiled kernel, which is what `kernel[grid](...)` and `triton.compile` return."""
    metadata: Any = getattr(compiled, "metadata", None)
    if not hasattr(metadata, "target"):
        raise TypeError(
            f"compiled must be a compiled kernel, as `kernel[grid](...)` returns, not {type(compiled).__name__}"
        )
    relocate = sources_of(getattr(compiled, "src", None)).relocate
    dispatcher = getattr(compiled, "dispatch", None)  # It knows which binary the latest launch ran.
    sites = getattr((dispatcher.ran[0] if dispatcher else compiled).metadata, "gather_sites", ())
    if dispatcher and dispatcher.is_short:
        once = "in this launch its loop runs only once, so there is nothing to overlap"
        sites = [site | {"reason": site["reason"].replace(BY_RECIPE, once)} for site in sites]
    if split := getattr(metadata, "gather_split", None):
        parts = dispatcher.parts if dispatcher else 1
        how = f"split among up to {parts} workgroups" if parts > 1 else f"not split, as {split['reason']}"
        sites = [site | {"reason": f"{site['reason']}; {how}"} if site["kind"] == "gather" else site for site in sites]
    return Sites(Site(**site | {"location": relocate(site["location"])}) for site in sites)
