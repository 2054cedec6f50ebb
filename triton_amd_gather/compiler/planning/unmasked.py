"""Plans a ring's copies once more, for the tiles that no bound such as `j + arange < n` cuts."""

from collections.abc import Sequence
from dataclasses import replace

from ..analysis.full_tiles import iterations_true
from ..analysis.tracing import Tracer
from ..symbolic import algebra as a
from .engine import Copy
from .plan import Unmasked


def plan_unmasked(copies: Sequence[Copy], tracer: Tracer) -> Unmasked | None:
    conditions = dict.fromkeys(c for copy in copies if copy.engine.is_dma for c in a.conjuncts(copy.access.mask))
    lasting = {c: count for c in conditions if (count := iterations_true(c, tracer)) is not None}
    if not lasting:
        return None
    count, shorter = tracer.trips, []
    for iterations in lasting.values():
        count = a.binary("minsi", count, iterations)
    for copy in copies:
        access = replace(copy.access, mask=a.given(copy.access.mask, a.all_of(*lasting)))
        shorter.append(replace(copy, access=access, engine=copy.engine.with_fewer_masks(access)))
    return Unmasked(count, tuple(shorter))
