"""Plans a ring's copies once more, for the tiles that no bound such as `j + arange < n` cuts."""

from collections.abc import Sequence
from dataclasses import replace

from ..analysis.full_tiles import iterations_true
from ..analysis.runs import find_runs
from ..analysis.tracing import Tracer
from ..symbolic import algebra as a
from .plan import Copy, Unmasked


def plan_unmasked(copies: Sequence[Copy], tracer: Tracer) -> Unmasked | None:
    conditions = dict.fromkeys(condition for copy in copies for condition in a.conjuncts(copy.access.mask))
    lasting = {c: count for c in conditions if (count := iterations_true(c, tracer)) is not None}
    if not lasting:
        return None
    count, shorter = tracer.trips, []
    for iterations in lasting.values():
        count = a.binary("minsi", count, iterations)
    for copy in copies:
        access, runs = replace(copy.access, mask=a.given(copy.access.mask, a.all_of(*lasting))), copy.engine.runs
        engine = replace(copy.engine, runs=runs and (find_runs(access, runs.size) or runs))
        shorter.append(replace(copy, access=access, engine=engine))
    return Unmasked(count, tuple(shorter))
