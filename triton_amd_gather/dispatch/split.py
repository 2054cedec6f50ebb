"""The host's side of a split launch, in which several workgroups share each loop. `compiler/split/` has the rest."""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from triton.runtime.driver import driver

from ..compiler.recipe import Recipe
from ..compiler.split.plan import SECOND_KERNEL
from . import guards

ROLES = PART, MERGE, MERGE_BY_ROWS = "part", "merge", "merge by rows"
_MOST_PARTS = 64
_FEW_PARTS = 4
"""With fewer, a loop that may be short stands to lose more than a long one gains. A slow merge raises this."""
_BYTES_AN_ITERATION = 32 << 10
"""A workgroup that merges whole tiles reads about this much in the time of one iteration of a loop."""
_ROW_TIME = 1 / 32
"""One that merges a single row takes about this share of an iteration for each part."""
_SATURATING = 1 / 3
"""This share of the compute units can use all of the memory's bandwidth."""
_MOST_SCRATCH = 64 << 20
_MOST_IN_Z = 65535


def of(kernel: Any) -> Mapping[str, Any] | None:
    """What the compiler says of the kernel's split, or None if no launch of this binary is split."""
    found = getattr(kernel.metadata, "gather_split", None)
    return found if found and found["bytes"] else None


def parts_of(kernel: Any, workgroups: int, units: int, stream: Any, given: Sequence[Any]) -> int:
    """How many workgroups share the loops of each one in this launch."""
    if not (facts := of(kernel)) or not workgroups:
        return 1
    import torch

    # torch's allocator keeps the scratch for as long as its current stream needs it, and knows of no other.
    is_current = stream == driver.active.get_current_stream(driver.active.get_current_device())
    if not is_current or torch.are_deterministic_algorithms_enabled():
        return 1
    named = _named_parts(kernel.metadata.gather_recipe)
    wanted = named or min(units // workgroups, _MOST_PARTS)
    if wanted < 2 or not (named or _pays(facts, wanted, workgroups / units, given)):
        return 1
    return max(min(wanted, _MOST_SCRATCH // (workgroups * facts["bytes"]), _MOST_IN_Z // workgroups), 1)


def _pays(facts: Mapping[str, Any], parts: int, busy: float, given: Sequence[Any]) -> bool:
    """Whether so many parts save more than the second kernel costs, if this share of the units is `busy` without."""
    if facts["waits"] is None:
        return bool(parts >= _FEW_PARTS * max(facts["bytes"] / _BYTES_AN_ITERATION, 1))
    waits = facts["waits"] * (1 if facts["position"] is None else given[facts["position"]])
    left = max(1 / parts, facts["traffic"] * busy / _SATURATING)
    return bool(waits * (1 - left) > SECOND_KERNEL)


@functools.cache
def _named_parts(recipe: str) -> int | None:
    return Recipe.parse(recipe).parts


def suits_rows(kernel: Any, workgroups: int, units: int, given: Sequence[Any]) -> bool:
    """Whether the merge of this launch may have a workgroup for each row, and the chip has room for that."""
    facts = kernel.metadata.gather_split
    return bool(1 < facts["rows"] <= 2 * units // workgroups) and not guards.overlap(facts["disjoint"], given)


def merge_of(kernel: Any, by_rows: bool) -> tuple[str, int, float]:
    """The role of the merge kernel, its workgroups for each of the launch's, and its iterations' worth for a part."""
    facts = kernel.metadata.gather_split
    if by_rows:
        return MERGE_BY_ROWS, facts["rows"], _ROW_TIME
    return MERGE, 1, facts["bytes"] / _BYTES_AN_ITERATION


def copies_in(metadata: Any, arguments: Sequence[Any]) -> int:
    """How many workgroups a kernel that is launched with these arguments has for each of the launch's own."""
    role = getattr(metadata, "gather_role", "")
    return int(arguments[-2] if role == PART else metadata.gather_rows if role == MERGE_BY_ROWS else 1)


def roles_of(kernel: Any) -> Sequence[str]:
    """Those that some launch of this binary may need."""
    facts = of(kernel)
    return () if not facts else ROLES if facts["rows"] > 1 else (PART, MERGE)


def scratch(kernel: Any, workgroups: int) -> Any:
    """Room for the partial results of so many workgroups. In a graph capture it comes from the graph's own pool."""
    import torch

    size = workgroups * kernel.metadata.gather_split["bytes"]
    return torch.empty(size, dtype=torch.uint8, device=driver.active.get_active_torch_device())


def with_added_arguments(source: Any) -> Any:
    """The source as a launcher must see it, with the three arguments that the compiler has added."""
    source = copy.copy(source)
    source.signature = {**source.signature, "split scratch": "*fp32", "split parts": "i32", "merge time": "fp32"}
    return source
