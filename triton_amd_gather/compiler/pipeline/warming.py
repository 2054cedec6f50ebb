"""Brings a loop's later indices and scales into the cache before it starts.

They are loaded one iteration before their use, and a short iteration hides a load only if that hits the cache.
"""

from ..analysis.access import RowAccess
from ..planning.engine import CompileOptions
from ..planning.layout import log2
from ..planning.plan import Ring
from ..symbolic import algebra as a
from ..symbolic.expr import COLUMNS, ITERATIONS, Expr, walk
from ..symbolic.linear import slope
from ..targets import KIB

_SECTOR = 64
"""The bytes that the caches keep as one."""
_RARE_MISS = 256 * KIB
"""A loop that moves this much for each sector of a list hardly notices its misses."""


def warming_loads(ring: Ring, options: CompileOptions) -> list[Expr]:
    """For each list that the loop walks, a load in which thread t reads an entry of the list's sector t."""
    lists = {x: access for access in ring.accesses for x in walk([access.row_address], ITERATIONS) if _walks_a_list(x)}
    lists |= {x: ring.accesses[0] for _, bits in ring.scalars for x in walk([bits], ITERATIONS) if _walks_a_list(x)}
    found, tile_bytes = {}, sum(copy.layout.data_bytes for copy in ring.copies)
    for load, access in lists.items():
        size = _bytes_an_iteration(load, access, ring)
        if size * ring.tracer.trips.high > 2 * _SECTOR and tile_bytes * _SECTOR < _RARE_MISS * size:
            place = a.mul(options.thread, max(_SECTOR * access.rows // size, 1))
            number = a.resize(a.shift_right(place, log2(access.rows)), ring.tracer.iteration.type)
            at = {
                ring.tracer.iteration: a.binary("minsi", number, a.binary("maxsi", a.sub(ring.tracer.trips, 1), 0)),
                ring.tracer.live: a.compare("sgt", ring.tracer.trips, 0),
                access.row: a.low_bits(place, log2(access.rows)),
            }
            address, mask = (a.substitute(x, at) for x in load.args)
            found[address] = a.load(load.type, address, mask)
    return list(found.values())


def _walks_a_list(x: Expr) -> bool:
    """Whether `x` is a load whose place in any iteration is known before the loop."""
    is_moving = x.op == "load" and x.args[0].deps & ITERATIONS and not x.deps & COLUMNS
    return bool(is_moving) and not any(y.op in ("load", "running", "table") for y in walk(x.args, ITERATIONS))


def _bytes_an_iteration(load: Expr, access: RowAccess, ring: Ring) -> int:
    step = slope(load.args[0], ring.tracer.iteration)
    entries = access.rows if access.streams_indices else 1
    return abs(step.constant) if step and step.constant else entries * max(load.bits // 8, 1)
