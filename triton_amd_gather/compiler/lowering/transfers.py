"""Sends each planned copy to its lowering."""

from collections.abc import Sequence

from ..planning.plan import Copy, Launch
from ..symbolic.expr import Expr
from . import load_to_lds
from .code import Transfer
from .tdm.gather import lower_gather, lower_runs
from .tdm.scatter import lower_scatter


def lower(copy: Copy, launch: Launch, lds: Expr, live: Expr, together: Sequence[Copy]) -> Transfer:
    """`lds` is the tile's LDS address, and `together` holds all the copies that are issued at one place.

    Only gfx9's buffer form takes a `live` other than true: where that is false, it touches no global memory.
    """
    neighbours = [other.access for other in together]
    if copy.access.op.name == "tt.store":
        return lower_scatter(copy, launch, lds)
    if copy.engine.name == "tdm_gather":
        return lower_gather(copy, launch, lds, neighbours)
    if copy.engine.runs:
        return lower_runs(copy, copy.engine.runs, launch, lds)
    return load_to_lds.lower(copy, launch, lds, live, neighbours)
