"""Plans one loop's ring: its form, and what else the loop can gain from it."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..analysis.access import Refusal
from ..analysis.consumers import computation, first_operands, still_needed, wave_bytes
from ..analysis.full_tiles import find_full_tiles
from ..analysis.later_loads import later_loads
from ..analysis.sites import LOOPS
from ..analysis.tracing import Tracer, UntraceableError
from ..ir import Module, Op, Value, shape_of
from ..ir.views import Dot, For, Load, returns_early
from ..recipe import DEEPEST
from ..symbolic.expr import Expr
from ..targets import SIMDS
from . import default
from .copies import Candidate, lay_out, most_in_flight
from .engine import CompileOptions
from .footprint import LoopNeeds, costs_no_workgroup, resident
from .forms import can_read_ahead, find_turns, forms, is_halved, is_read_as_it_is, ping_pong_slices
from .guards import least_argument
from .plan import Fitted, Form, Ring
from .unmasked import mark_bounds, plan_unmasked

_EARLY_VGPRS = 64
"""The largest operand that is read ahead of the copies."""
_SPARE_VGPRS = 32
"""What the other reads may take, where no other wave would hide them."""


def legal_rings(
    tracer: Tracer, tiles: Sequence[Candidate], slices: int, module: Module, options: CompileOptions, budget: int
) -> list[Ring]:
    """The rings that fit in `budget` bytes of LDS. Where some follow the recipe, only those."""
    loop, recipe = tracer.anchor, options.recipe
    farthest = min(most_in_flight(tiles, options), DEEPEST - 1)
    layouts = {is_padded: lay_out(tiles, options, compact=not is_padded) for is_padded in (True, False)}
    accesses = [tile.access for tile in tiles]
    # A tile waits for its turn in registers.
    turns = () if any(tile.engine.is_dma for tile in tiles) else find_turns(loop, accesses)
    may_read_ahead = bool(options.chooses or recipe.form) and can_read_ahead(loop, accesses, module, options)
    rings = [
        Ring(tracer, copies, form, tracer.effects.written_before(loop), is_padded, turns if form.takes_turns else ())
        for form in forms(loop, accesses, farthest, slices, bool(turns), may_read_ahead)
        for is_padded, copies in layouts.items()
    ]
    rings = [ring for ring in rings if ring.lds_bytes <= budget]
    rings = [ring for ring in rings if ring.form.name == recipe.form] or rings
    rings = [ring for ring in rings if ring.is_padded == recipe.padded] or rings
    if recipe.depth and rings:
        nearest = min((ring.depth for ring in rings), key=lambda depth: abs(depth - (recipe.depth or 0)))
        rings = [ring for ring in rings if ring.depth == nearest]
    return rings


def fit_ring(
    tracer: Tracer, tiles: Sequence[Candidate], module: Module, options: CompileOptions, budget: int
) -> Fitted | None:
    """The loop's ring, or None if none fits."""
    loop, accesses, recipe = tracer.anchor, [tile.access for tile in tiles], options.recipe
    stages = options.stages if (own := For(loop).stages) is None else own
    needed = still_needed(loop, accesses)
    needs = LoopNeeds(loop, tiles, needed, module, options)
    slices = ping_pong_slices(loop, accesses, needed, module, options) if options.chooses else 0
    if not (rings := legal_rings(tracer, tiles, slices, module, options, budget)):
        return None
    if not options.chooses:
        return Fitted(_as_staged(rings, needs, max(stages, 2)))

    def choice(chip: str | None) -> Ring | Refusal:
        sized = replace(options, recipe=replace(recipe, chip=chip))
        ring = default.choose_ring(rings, needs, sized)
        return ring if recipe.insists else default.check_ring(ring, needs, stages, sized) or ring

    chosen, other = choice(recipe.chip), choice("full" if recipe.chip == "idle" else "idle")
    is_alike = chosen is other or (isinstance(chosen, Refusal) and isinstance(other, Refusal))
    is_shallow = needs.is_staged or not isinstance(chosen, Ring) or chosen.form.distance <= 1
    is_lean = not isinstance(chosen, Ring) or any(ring is chosen for ring in default.leanest(rings, needs))
    on_full_chip = other if recipe.chip == "idle" else chosen
    workgroups = default.room_beside(on_full_chip, needs) if isinstance(on_full_chip, Ring) else 0
    if isinstance(chosen, Ring) and not chosen.form.slices and not _may_be_empty(tracer, module):
        chosen = replace(chosen, early_loads=_early_loads(chosen, needs, module))
    return Fitted(chosen, is_shallow, not is_alike, is_lean, workgroups)


def _early_loads(ring: Ring, needs: LoopNeeds, module: Module) -> tuple[Op, ...]:
    """Those before the next loop, as registers allow. One that needs another would stall the loop's start."""
    options, registers, taken, block = needs.options, 0.0, set[Op](), ring.loop.block.ops
    following = block[block.index(ring.loop) + 1 :]
    between = list(itertools.takewhile(lambda op: all(x.name not in LOOPS for x in (op, *op.nested())), following))
    for load, ops in later_loads(ring.loop).items():
        more = registers + wave_bytes(load.result, module, options.waves) / (4 * options.target.wave_size)
        if load in between and not any(map(Load.of, ops[:-1])) and default.has_registers_for(more, ring, needs):
            registers, taken = more, taken.union(ops)
    return tuple(op for op in between if op in taken)


def _as_staged(rings: Sequence[Ring], needs: LoopNeeds, stages: int) -> Ring:
    """The deepest plain ring, up to `stages`. Padding is given up before depth 2 is, and the overlap last."""
    holds_a_tile = resident(0, needs.registers(replace(rings[0], form=Form(1, refills_early=True))), needs.options) > 0
    plain = [r for r in rings if r.depth <= stages and (not r.form.refills_early or (r.depth == 1 and holds_a_tile))]
    return max(plain or rings[:1], key=lambda r: (r.depth > 1, r.form.distance > 0, r.is_padded, r.depth))


def _kept_loads(ring: Ring) -> list[Op]:
    needed = still_needed(ring.loop, ring.accesses) - ring.replaced
    return [op for op in ring.loop.body.ops if op in needed and Load.of(op)]


def vector_loads(ring: Ring) -> list[Op]:
    """The loads of one row or column that the body still makes, such as of scales, or of indices for a mask."""
    return [op for op in _kept_loads(ring) if sum(n > 1 for n in shape_of(op.result.type)) == 1]


def with_vectors(ring: Ring, vectors: Iterable[Candidate], options: CompileOptions, budget: int) -> Ring:
    """A matrix layout repeats a vector across lanes, which LDS serves in fewer instructions, and with no latency."""
    for vector in vectors:
        larger = replace(ring, copies=(*ring.copies, *lay_out([vector], options, compact=True)))
        # A vector that stayed in the body would stall each iteration, which costs more than the deepest buffers gain.
        excess = ring.form.distance - most_in_flight(larger.copies, options)
        if 0 < excess < ring.form.distance - 1 and options.chooses and not options.recipe.depth:
            larger, excess = replace(larger, form=replace(ring.form, depth=ring.depth - excess)), 0
        fits = larger.lds_bytes <= budget and excess <= 0
        fits &= not ring.turns or costs_no_workgroup(ring.lds_bytes, larger.lds_bytes, options)
        is_ahead = ring.form.distance > 0 or not vector.engine.is_dma
        if fits and is_ahead and vector.access.rows * vector.access.row_bytes >= 16:
            ring = larger
    return ring


def _may_be_empty(tracer: Tracer, module: Module) -> bool:
    """An argument seldom empties a loop, and a kernel that returns early mostly does so where it would be empty."""
    return tracer.trips.low < 1 and not least_argument(tracer.trips, 1) and not returns_early(module)


def completed(ring: Ring, module: Module, options: CompileOptions) -> Ring:
    full = find_full_tiles(ring.tracer, still_needed(ring.loop, ring.accesses))
    full = None if full and full.is_cheap and not options.target.has_tdm else full
    if full and (marked := mark_bounds(ring.copies, ring.tracer)):
        ring = replace(ring, copies=marked.copies, marked_bounds_last=marked.count)
    return replace(
        ring,
        unmasked=plan_unmasked(ring.copies, ring.tracer),
        full_tiles=full,
        may_be_empty=_may_be_empty(ring.tracer, module),
        scalars=tuple(_scalars(ring)),
        is_halved=ring.form.reads_ahead and is_halved(ring.loop, ring.accesses, module, options),
        spare_registers=_SPARE_VGPRS * default.has_lone_waves(options),
        first_reads=_first_reads(ring, module, options),
    )


def _scalars(ring: Ring) -> Iterator[tuple[Op, Expr]]:
    """None in a loop that writes, where the whole ring would depend on one more launch guard."""
    for op in () if ring.tracer.writes else _kept_loads(ring):
        if op.result.type in ("f16", "bf16", "f32", "i8", "i16", "i32", "i64"):
            with contextlib.suppress(UntraceableError, RecursionError):
                yield op, ring.tracer.loaded(op)


def _first_reads(ring: Ring, module: Module, options: CompileOptions) -> tuple[Value, ...]:
    """All of the first dot's operands or none, as registers allow. Each per-lane load holds an address in one.

    Two waves on a SIMD hide each other's reads. If both read first, the matrix unit waits for both.
    """
    if options.waves > SIMDS:
        return ()
    tiles, body = [copy.access.op for copy in ring.copies if is_read_as_it_is(copy.access)], ring.loop.body.ops
    operands, dot = first_operands(ring.loop, tiles), next(iter(Dot.at_top(ring.loop)), None)
    packed = set(computation(dot.op.operands, body) if dot else ()) - set(computation(operands, body))
    operands += [tile.result for tile in tiles if tile in packed]
    sizes = (wave_bytes(operand, module, options.waves) for operand in operands)
    are_small = all(size <= _EARLY_VGPRS * 4 * options.target.wave_size for size in sizes)
    lanes = sum(copy.layout.data_bytes // copy.engine.lane_bytes for copy in ring.copies if copy.engine.lane_bytes)
    return tuple(operands) if are_small and lanes <= _EARLY_VGPRS // 4 * options.threads else ()
