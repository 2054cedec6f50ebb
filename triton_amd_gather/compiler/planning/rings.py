"""Plans one loop's ring: its depth, and what else the loop can gain from it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..analysis.consumers import first_operands, operand_bytes, still_needed
from ..analysis.full_tiles import find_full_tiles
from ..analysis.tracing import Tracer
from ..ir import Module, Op, Value, shape_of
from ..ir.views import For, Load
from .copies import Candidate, deepest_ring, lay_out
from .engine import CompileOptions
from .plan import Ring
from .unmasked import plan_unmasked

_EARLY_VGPRS = 64
"""The largest operand that is read ahead of the copies."""


def fit_ring(tracer: Tracer, candidates: Sequence[Candidate], options: CompileOptions, budget: int) -> Ring | None:
    """The deepest ring, up to `num_stages`, that fits in LDS. Padding is given up before depth 2 is."""
    loop = tracer.anchor
    stages = options.stages if (own := For(loop).stages) is None else own
    deepest = min(max(stages, 2), deepest_ring(candidates, options))
    for compact in (False, True):
        copies = lay_out(candidates, options, compact)
        depth = min(deepest, budget // sum(copy.layout.bytes for copy in copies))
        if depth >= 2:
            return Ring(tracer, copies, depth, tracer.effects.written_before(loop))
    return None


def vector_loads(ring: Ring) -> list[Op]:
    """The 1-D loads that the body still makes, such as of the indices that it turns into a mask."""
    needed = still_needed(ring.loop, ring.replaced)
    loads = (op for op in ring.loop.body.ops if op in needed and Load.of(op))
    return [op for op in loads if len(shape_of(op.result.type)) == 1]


def with_vectors(ring: Ring, vectors: Iterable[Candidate], options: CompileOptions, budget: int) -> Ring:
    """A matrix layout repeats a vector across lanes, which LDS serves in fewer instructions, and with no latency."""
    for vector in vectors:
        larger = replace(ring, copies=(*ring.copies, *lay_out([vector], options, compact=True)))
        fits = larger.lds_bytes <= budget and deepest_ring(larger.copies, options) >= ring.depth
        if fits and vector.access.row_bytes >= 16:
            ring = larger
    return ring


def completed(ring: Ring, module: Module, options: CompileOptions) -> Ring:
    return replace(
        ring,
        unmasked=plan_unmasked(ring.copies, ring.tracer),
        full_tiles=find_full_tiles(ring.tracer, still_needed(ring.loop, ring.replaced)),
        first_reads=_first_reads(ring, module, options),
    )


def _first_reads(ring: Ring, module: Module, options: CompileOptions) -> tuple[Value, ...]:
    """All of the first dot's operands or none, as registers allow. Each per-lane load holds an address in one."""
    operands = first_operands(ring.loop, [copy.access.op for copy in ring.copies if not copy.access.other])
    sizes = (operand_bytes(operand, module) for operand in operands)
    are_small = all(size <= _EARLY_VGPRS * 4 * options.target.wave_size for size in sizes)
    lanes = sum(copy.layout.data_bytes // copy.engine.lane_bytes for copy in ring.copies if copy.engine.lane_bytes)
    return tuple(operands) if are_small and lanes <= _EARLY_VGPRS // 4 * options.threads else ()
