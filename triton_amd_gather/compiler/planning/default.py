"""The default rule: what `auto` chooses where a recipe names nothing.

It has no model of time. Its few numbers come from what `tune` finds over the corpus, and docs/modes.md explains it.
"""

import math
from collections.abc import Sequence

from ..analysis.access import Refusal
from ..ir import shape_of
from ..symbolic.expr import ITERATIONS
from ..targets import KIB, SIMDS
from .banks import conflicts
from .copies import Candidate
from .engine import CompileOptions
from .footprint import Footprint, LoopNeeds, most_registers, resident
from .guards import least_argument
from .plan import Fitted, Form, Ring

_TRY = "`triton-amd-gather tune` tries it anyway"
_ENOUGH_WAVES = 4
"""With this many waves on each SIMD, one more workgroup hides no more stalls."""
_ENOUGH_WORKGROUPS = 8
"""Few launches give a unit more than this many, so LDS that is kept for further ones would lie idle."""
_FEW_WORKGROUPS = 4
"""Up to this many on a unit, one more is worth more than a third tile in flight."""
_CRAMMED = 1.05
"""LLVM can still fit a loop whose registers are guessed at this many times the limit."""
_ROOMY = 0.6
"""Operands are read ahead only up to this share of the limit, as LLVM then needs more than is guessed."""
_SQUEEZED = 1.4
"""With one wave on a SIMD, LLVM spends registers freely, and can often do with this many times fewer."""
_SPILLS = 1.1
"""A loop whose registers are guessed at this many times the limit is not worth compiling."""
FEW_RELOADS = 3
_MORE_RELOADS = 1.2
"""Where stock spills too, prefetching makes up for this many times its reloads."""
_LEAN = 0.8
"""Stock's kernel seldom takes less than this share of our registers."""
_LEAST_DEPTH = 16
_FEW_PIECES = 4
"""K and V, each with its scales. With more tiles to convert, their extra trips cost more than the prefetch saves."""
_INSTRUCTION = 16 * 16
_SMALL_RESULT = 128 * 128
_WAITING_RESULT = 64 * 64
"""Such a GEMM mostly waits for its loads, which stock starts later in each iteration than we do."""
_ELEMENTS_A_WAVE = 4096
"""An accumulator of this size takes a quarter of the registers that two waves on a SIMD have each."""
_WIDE_ROW = KIB
"""A TDM store may take 12 cycles for each row, which only a row of this many bytes makes up for."""

_NO_OVERLAP = Refusal(f"DMA would only add a trip through LDS, with no matrix work to overlap; {_TRY}")
_AS_EARLY = Refusal(f"stock's own pipeline fetches this loop's tiles as early as ours could; {_TRY}")
_CROWDED = Refusal(f"the loop has no dot and may be short, and on a full chip other workgroups hide its waits; {_TRY}")


def are_small(tiles: Sequence[Candidate], options: CompileOptions) -> bool:
    """Whether a dot's tiles are so small that registers would move no more of them at once than a narrow DMA does."""
    is_open = options.chooses and not options.recipe.engine and options.recipe.form != "turns"
    widest = options.target.lane_bytes[0]
    return is_open and all(t.feeds_dot and not t.engine.is_dma and t.engine.lane_bytes <= widest < 16 for t in tiles)


def has_lone_waves(options: CompileOptions) -> bool:
    """Whether each wave has a SIMD to itself, so that no other hides its reads of LDS."""
    return options.recipe.chip == "idle" and options.waves <= SIMDS


def choose_ring(rings: Sequence[Ring], needs: LoopNeeds, options: CompileOptions) -> Ring:
    """On a full chip, keep as many workgroups as the registers allow. Then keep memory busy, in the simplest form."""
    rings = [ring for ring in rings if has_lone_waves(options) or not ring.form.reads_ahead] or rings
    least = min(_conflicts(ring, needs) for ring in rings)
    rings = [ring for ring in rings if _conflicts(ring, needs) == least]
    rings = leanest(rings, needs) if options.is_cramped else [r for r in rings if not _is_crammed(r, needs)] or rings
    if options.recipe.chip == "idle":  # A turn's tiles are loaded late, which only other workgroups can hide.
        rings = [ring for ring in rings if not ring.turns] or rings
    is_alone = options.recipe.chip == "idle" and not needs.is_staged  # Only DMA can use the LDS that is spare.
    enough = 1 if is_alone else _enough_workgroups(options)

    def sharing(ring: Ring) -> int:
        return min(room_beside(ring, needs), enough)

    def room(ring: Ring) -> tuple[object, ...]:
        """One buffer that is refilled early stalls a lone workgroup, so it is taken only where waves are scarce."""
        runs_ahead = ring.form.distance > 0 or needs.is_staged
        has_slack = ring.depth > 1 or needs.is_staged
        return runs_ahead, min(sharing(ring), max(enough // 2, 1)), has_slack, sharing(ring)

    workgroups = sharing(max(rings, key=room))
    # Most workgroups of a padded grid return at once. If the rest do little with a tile, only depth hides a wait.
    most_busy = 2 if needs.is_plain_gemm else 3 if len(needs.dots) > 1 and options.target.has_tdm else workgroups
    busy = min(workgroups, most_busy) if needs.may_be_skipped else workgroups
    wanted = _tiles_ahead(rings[0], needs, busy, options)
    only_two_fit = options.target.has_tdm and all(ring.depth <= 2 for ring in rings if sharing(ring) >= workgroups)

    def merit(ring: Ring) -> tuple[object, ...]:
        form = ring.form
        # Eight waves that have the unit to themselves, or all wait for one tile, would all read and then all multiply.
        alternates = form.slices > (not options.target.has_tdm) and (workgroups == 1 or needs.is_staged or only_two_fit)
        ahead = 1 if needs.is_staged else min(form.distance, max(wanted, 2) if alternates else wanted)
        is_simple = (
            form.reads_ahead,
            not form.takes_turns,
            not form.refills_early,
            (form.slices > 1) == form.refills_early,
            form.depth > 1,
        )
        # The waves of a workgroup start and end together, which in a short loop only other workgroups hide.
        others = 1 if is_alone else min(_resident(ring, needs), _FEW_WORKGROUPS)
        return (
            room(ring),
            alternates,
            min(ahead, 2),
            others,
            ahead,
            is_simple,
            -form.depth,
            -form.slices,
            ring.is_padded,
        )

    return max(rings, key=merit)


def _enough_workgroups(options: CompileOptions) -> int:
    return min(max(_ENOUGH_WAVES * SIMDS // options.waves, 1), _ENOUGH_WORKGROUPS)


def room_beside(ring: Ring, needs: LoopNeeds) -> int:
    """How many workgroups with this ring share a unit, up to as many as are of use."""
    return max(min(_resident(ring, needs), _enough_workgroups(needs.options)), 1)


def _resident(ring: Ring, needs: LoopNeeds) -> int:
    return resident(_lds_bytes(ring, needs), needs.registers(ring), needs.options)


def has_registers_for(more: float, ring: Ring, needs: LoopNeeds) -> bool:
    """Whether the loop can hold so many `more`, with no risk of spilling and no loss of a workgroup."""
    registers, options = needs.registers(ring) + more, needs.options
    keeps_room = resident(_lds_bytes(ring, needs), registers, options) >= room_beside(ring, needs)
    return registers <= _ROOMY * most_registers(options) and (keeps_room or options.recipe.chip == "idle")


def check_beside(fitted: Fitted, earlier: Sequence[Fitted], options: CompileOptions) -> Refusal | None:
    """Why a loop that needs no index is better left to stock, given the kernel's gather loops."""
    is_dense = isinstance(fitted.ring, Ring) and not any(x.loads_indices_in_loop for x in fitted.ring.accesses)
    if is_dense and not options.recipe.insists and any(loop.workgroups > fitted.workgroups for loop in earlier):
        return Refusal(f"its ring would leave room for fewer workgroups than that of the loop before it; {_TRY}")
    return None


def leanest(rings: Sequence[Ring], needs: LoopNeeds) -> list[Ring]:
    """Those that need the fewest registers."""
    least = min(map(needs.registers, rings))
    return [ring for ring in rings if needs.registers(ring) == least]


def _tiles_ahead(ring: Ring, needs: LoopNeeds, workgroups: int, options: CompileOptions) -> int:
    """How many tiles each of a unit's `workgroups` should have in flight."""
    if any(access.streams_indices for access in ring.accesses) and not options.target.has_split_waits:
        return 1  # The wait for the next indices is one for every tile before them.
    if workgroups > 1 and not needs.dots:
        return 1  # Such a loop is light, so many more workgroups fit than are counted, and they keep memory busy.
    size = workgroups * sum(tile.bytes for tile in needs.tiles)
    return min(math.ceil(options.target.bytes_ahead / size), options.target.tiles_ahead, max(ring.tracer.trips.high, 1))


def _is_crammed(ring: Ring, needs: LoopNeeds) -> bool:
    """Whether the form holds more of its tiles in registers than another may, and has no room for that."""
    if ring.form.reads_ahead:
        return needs.registers(ring) > _ROOMY * most_registers(needs.options)
    holds_more = ring.form.refills_early or ring.form.slices > 0
    most = _CRAMMED if holds_more else _SPILLS if needs.is_staged else math.inf
    return needs.registers(ring) > most * most_registers(needs.options)


def _lds_bytes(ring: Ring, needs: LoopNeeds) -> int:
    """A buffer that crosses no back edge leaves its place to the loop's other data."""
    return ring.lds_bytes + needs.scratch if ring.form.distance else max(ring.lds_bytes, needs.scratch)


def _conflicts(ring: Ring, needs: LoopNeeds) -> int:
    pairs = zip(ring.copies, needs.tiles, strict=True)
    return sum(conflicts(copy.layout, tile.readers, needs.options.target) for copy, tile in pairs)


def check_ring(ring: Ring, needs: LoopNeeds, stages: int, options: CompileOptions) -> Refusal | None:
    """Why the loop is better left to stock, which has `stages` for it."""
    if ring.tracer.trips.high <= 1:
        return Refusal(f"its loop runs only once, so there is nothing to overlap; {_TRY}")
    if not any(tile.feeds_dot for tile in needs.tiles):
        # On gfx9 the loop's stores would share the queue of the DMA.
        is_alone = options.target.has_split_waits or not ring.tracer.writes
        waits_for_indices = needs.is_staged and any(access.loads_indices_in_loop for access in ring.accesses)
        if not is_alone or waits_for_indices:
            return _NO_OVERLAP
        # Size classes must have equal bits, and LLVM may fuse other products in stock's loop than in ours.
        is_exact = not any(op.name == "arith.mulf" for op in ring.loop.nested())
        may_be_short = ring.tracer.trips.low <= 1 and not least_argument(ring.tracer.trips, 1)
        return _CROWDED if options.recipe.chip in ("full", "crowded") and is_exact and may_be_short else None
    if any(shape_of(dot.a.type)[-1] < _LEAST_DEPTH for dot in needs.dots):
        return Refusal(f"a dot sums fewer than {_LEAST_DEPTH} terms, which leaves too little work to overlap; {_TRY}")
    if (registers := needs.registers(ring)) > _SPILLS * (most := most_registers(options)):
        return Refusal(f"the loop would need about {registers:.0f} VGPRs, and spill all beyond {most}; {_TRY}")
    if options.target.has_tdm:
        return None
    if needs.restages and (pieces := len(needs.tiles)) > _FEW_PIECES:
        return Refusal(
            f"each of the loop's {pieces} tiles would take one more trip through LDS to be converted; {_TRY}"
        )
    if stages < 2:
        return None
    has_masks = any(access.mask.deps & ITERATIONS for access in ring.accesses)
    if needs.is_transposed_gemm:
        # Stock holds that operand in registers. One buffer pauses to be read, and a padded grid may leave it alone.
        pauses = ring.form == Form(1, refills_early=True) and needs.may_be_skipped
        return _AS_EARLY if pauses and not (needs.is_staged or has_masks) else None
    if not needs.is_plain_gemm:
        return None
    # Stock pipelines a plain GEMM well. It also has a ping-pong for large tiles in registers, unless they have masks.
    result = math.prod(shape_of(needs.dots[0].op.result.type))
    if needs.is_staged:
        is_large = sum(tile.bytes for tile in needs.tiles) > 32 * KIB
        gains = (has_masks or not is_large) if ring.form.slices else result <= _WAITING_RESULT and not is_large
        return None if gains else _AS_EARLY
    # With two buffers and a small result, a ping-pong's barriers cost more than it hides.
    is_brief = ring.depth == 2 and result <= _SMALL_RESULT
    is_as_stocks = is_brief if ring.form.slices else ring.form == Form(2)
    return _AS_EARLY if is_as_stocks and ring.is_padded else None


def check_store(tile: Candidate, is_loaded: bool) -> Refusal | None:
    """Why TDM should not store a tile. If it `is_loaded` by DMA as well, it never passes through registers."""
    if not is_loaded:
        return Refusal(f"the tile would first have to be written to LDS, which costs more than TDM saves; {_TRY}")
    if tile.access.row_bytes < _WIDE_ROW:
        return Refusal(f"TDM stores row by row, and these rows have fewer than {_WIDE_ROW} bytes; {_TRY}")
    return None


def enough_waves(dots: Sequence[tuple[int, ...]], largest: int, options: CompileOptions, is_crowded: bool) -> int:
    """One for each instruction of the smallest dot, or as many as hold a tensor of `largest` elements.

    Each wave reads its operands for itself. With over four, gfx1250's LDS cannot keep up with its path to memory.
    """
    least = min((math.prod(shape) // _INSTRUCTION for shape in dots), default=options.waves)
    if options.target.has_tdm and (is_crowded or len(dots) > 1):  # One dot alone gets a ping-pong instead.
        least = min(least, SIMDS)
    least = least if is_crowded else max(least, SIMDS)
    # A wave that only repeats a dot is worth less than the registers that it would take off the others.
    return max(least, largest // (_ELEMENTS_A_WAVE * (2 if least < SIMDS and options.target.has_tdm else 1)), 1)


def fewer_waves_pay(ours: Footprint, largest: int, fewer: CompileOptions, launched: CompileOptions) -> bool:
    """A crowded unit must then hold more workgroups, or as many if they are several and each has all the SIMDs."""
    saved = largest / fewer.threads - largest / launched.threads
    now, before = resident(ours.lds_bytes, ours.vgprs, fewer), resident(ours.lds_bytes, ours.vgprs - saved, launched)
    has_room = now > before or (now == before > 1 and fewer.waves >= SIMDS)
    spills_little = ours.reloads <= 2 * FEW_RELOADS * fewer.target.has_split_waits  # Else a reload awaits all DMA.
    return spills_little and (has_room or fewer.recipe.chip != "crowded")


def within_reach(ours: Footprint, options: CompileOptions, is_idle: bool) -> int | None:
    """More workgroups than share a unit now, if LLVM can probably save the registers for them."""
    now = resident(ours.lds_bytes, ours.vgprs, options)
    factor = _SQUEEZED if now * options.waves <= SIMDS and not is_idle else _CRAMMED
    more = resident(ours.lds_bytes, ours.vgprs / factor, options)
    return more if options.chooses and 0 < now < more and now * options.waves <= 2 * SIMDS else None


def check_compiled(
    ours: Footprint, stock: Footprint | None, is_shallow: bool, options: CompileOptions
) -> Refusal | None:
    """Why stock's kernel is the better one, by what each takes. Until it is compiled, it is taken to be lean."""
    if ours.reloads > FEW_RELOADS + (_MORE_RELOADS * stock.reloads if stock else 0):
        return Refusal(
            f"the kernel would spill {ours.spills} VGPRs and reload {ours.reloads} values in its loops, against "
            f"{stock.reloads if stock else 0}; use a smaller tile or more warps"
        )
    # With only one tile in flight, the loop relies on other workgroups to hide its stalls.
    theirs = resident(stock.lds_bytes, stock.vgprs, options) if stock else resident(0, _LEAN * ours.vgprs, options)
    if is_shallow and options.recipe.chip != "idle" and resident(ours.lds_bytes, ours.vgprs, options) == 1 < theirs:
        return Refusal(
            f"with {ours.vgprs} VGPRs and {ours.lds_bytes} bytes of LDS, a compute unit would hold 1 of its "
            f"workgroups, against {theirs}; use a smaller tile"
        )
    return None
