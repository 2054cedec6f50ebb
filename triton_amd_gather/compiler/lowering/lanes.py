"""Shares a tile out among lanes, for the engines in which each lane moves one vector at a time."""

from dataclasses import dataclass, replace

from ..analysis.access import RowAccess
from ..planning.engine import CompileOptions, Copy
from ..planning.layout import deposit, log2
from ..symbolic import algebra as a
from ..symbolic.code import If, Move, Repeat, Statement, from_lane, lasting
from ..symbolic.expr import COLUMNS, COORDINATES, ITERATIONS, ROWS, STEPS, THREADS, Expr, walk
from ..symbolic.linear import base_and_offset, is_small, narrow, slope, split

_FEW_INDICES = 3
"""A lane that needs no more than this many loads them itself. That spares it the wait for other lanes."""


@dataclass(frozen=True)
class LaneSlice:
    """What a lane moves in one instruction."""

    row: Expr
    column: Expr
    byte: Expr
    """Where in its element the lane starts, if an element takes two lanes."""
    wave_offset: Expr
    """Where in the LDS buffer the wave's first lane writes."""
    lane_offset: Expr


def movers(copy: Copy, options: CompileOptions) -> tuple[int, int]:
    """The waves that share a tile, and the lanes of each that do.

    A small tile is spread thinly: a wave with more loads than the others would wait for those of a later tile too.
    """
    vectors = copy.layout.data_bytes // copy.engine.lane_bytes
    waves = min(vectors, options.waves)
    return waves, min(vectors // waves, options.target.wave_size)


def slices(copy: Copy, options: CompileOptions) -> list[LaneSlice]:
    """One for each instruction. A lane takes neighbouring rows, which often have one index in common."""
    layout, (_, lanes) = copy.layout, movers(copy, options)
    column_bits, lane_bits = log2(layout.row_bytes), log2(copy.engine.lane_bytes * lanes)
    # The bits of an unpadded LDS offset that are not the lane's, those that matter least to the row number first.
    free = sorted(
        range(lane_bits, log2(layout.data_bytes)),
        key=lambda bit: -1 if bit < column_bits else layout.order[bit - column_bits],
    )
    by_instruction = max(len(free) - log2(options.waves), 0)
    wave = deposit(options.wave, tuple(free[by_instruction:]))
    lane = a.mul(a.low_bits(options.lane, log2(lanes)), copy.engine.lane_bytes)
    found, element_bits = [], log2(layout.element_bytes)
    for number in range(1 << by_instruction):
        instruction = deposit(a.const(number), tuple(free[:by_instruction]))
        pieces = (lane, wave, instruction)  # their bits are disjoint, so each maps on its own
        row = a.total((layout.row_at(a.shift_right(piece, column_bits)) for piece in pieces), "i32")
        byte = layout.swizzled(row, a.total((a.low_bits(piece, column_bits) for piece in pieces), "i32"))
        wave_offset = a.add(layout.padded_offset(wave), layout.padded_offset(instruction))
        column, rest = a.shift_right(byte, element_bits), a.low_bits(byte, element_bits)
        found.append(LaneSlice(row, column, rest, wave_offset, layout.padded_offset(lane)))
    return found


def for_each(
    parts: list[LaneSlice], access: RowAccess, offset: Expr, options: CompileOptions
) -> list[tuple[Expr, Expr]]:
    """The offset and the mask of each slice, with one load for each index that several of them use."""
    flat = _merge_loads([x for part in parts for x in _at(part, access, offset, access.mask)])
    if _index_loads(flat) > _FEW_INDICES and (shared := _by_one_lane_each(parts, access, offset, options)):
        flat = min(flat, shared, key=_index_loads)
    return list(zip(flat[::2], flat[1::2], strict=True))


def _at(part: LaneSlice, access: RowAccess, offset: Expr, mask: Expr) -> tuple[Expr, Expr]:
    at = {access.row: part.row, access.column: part.column}
    return a.add(a.substitute(offset, at), a.resize(part.byte, offset.type)), a.substitute(mask, at)


def _index_loads(roots: list[Expr]) -> int:
    """LLVM joins those of neighbouring indices under one mask."""
    joined = set()
    for address, mask in (x.args for x in walk(roots, ITERATIONS) if x.op == "load"):
        base, offset = base_and_offset(address)
        start, constant = a.without_constant(narrow(offset))
        joined.add((base, start, constant // 16, mask))
    return len(joined)


def _by_one_lane_each(parts: list[LaneSlice], access: RowAccess, offset: Expr, options: CompileOptions) -> list[Expr]:
    """Lane i works out where row i starts, and each slice reads that from the lane of its row. Empty if it cannot."""
    base, offset = base_and_offset(offset) if offset.type == "i64" else (a.const(0), offset)
    rest, by_row = split(narrow(offset) if is_small(base) else offset, ROWS)
    bits = log2(options.target.wave_size)
    if by_row.deps & COLUMNS or any(a.shift_right(part.row, bits).deps & THREADS for part in parts):
        return []
    kept = access.mask_on(ROWS) if by_row.zeros else a.TRUE  # No row then starts at 1, which marks the others.
    start, others = (
        a.select(kept, by_row, 1),
        a.all_of(*(c for c in a.conjuncts(access.mask) if c not in a.conjuncts(kept))),
    )
    flat = []
    for part in parts:
        first = a.mul(a.shift_right(part.row, bits), options.target.wave_size)
        own = a.substitute(start, {access.row: a.add(first, a.low_bits(options.lane, min(bits, log2(access.rows))))})
        found, (within, mask) = from_lane(own, a.low_bits(part.row, bits)), _at(part, access, rest, others)
        is_kept = a.compare("ne", a.resize(found, "i32"), 1) if kept is not a.TRUE else a.TRUE
        is_kept = lasting(is_kept) if {c.op for c in a.conjuncts(kept)} == {"lasting"} else is_kept
        flat += [a.add(base, a.resize(a.add(within, found), base.type)), a.all_of(mask, is_kept)]
    return _merge_loads(flat)


def _merge_loads(roots: list[Expr]) -> list[Expr]:
    masks: dict[tuple[Expr, str], Expr] = {}
    for x in walk(roots):
        if x.op == "load" and not any(y.op == "load" for y in walk(x.args)):
            masks[x.args[0], x.type] = _either(masks.get((x.args[0], x.type), x.args[1]), x.args[1])

    def rule(old: Expr, new: Expr) -> Expr:
        mask = masks.get((old.args[0], old.type)) if old.op == "load" else None
        return (
            new if mask is None or any(y.op == "load" for y in walk(old.args)) else a.load(old.type, old.args[0], mask)
        )

    return a.rewrite(roots, rule)


def _either(x: Expr, y: Expr) -> Expr:
    shared = [condition for condition in a.conjuncts(x) if condition in a.conjuncts(y)]
    x, y = (a.all_of(*(c for c in a.conjuncts(mask) if c not in shared)) for mask in (x, y))
    if x.op == y.op == "cmpi" and x.data == y.data in ("slt", "sle") and x.args[1] is y.args[1]:
        (run, i), (other, j) = a.without_constant(x.args[0]), a.without_constant(y.args[0])
        if run is other and x.args[0].cannot_wrap and y.args[0].cannot_wrap:
            return a.all_of(*shared, x if i <= j else y)
    return a.all_of(*shared, a.binary("ori", x, y))


def only_shrinks(mask: Expr) -> bool:
    """Whether an element that the mask keeps in any iteration is also kept in the first."""
    for condition in a.conjuncts(mask):
        if condition.deps & ITERATIONS:
            counters = [x for x in walk([condition], ITERATIONS) if x.op == "var"]
            if condition.op != "cmpi" or condition.data not in ("slt", "sle") or len(counters) > 1:
                return False
            rise, fall = (slope(side, counters[0]) for side in condition.args)
            if rise is None or fall is None or rise.low < 0 or fall.high > 0:
                return False
    return True


def ends_at_one_column(access: RowAccess) -> bool:
    """Whether the mask cuts at most one vector of each row, which can then be completed element by element."""
    kept = access.kept_columns
    return access.mask_on(COORDINATES) is a.TRUE and kept is not None and kept.start.constant == 0


def without_cut_vectors(
    copy: Copy, parts: list[LaneSlice], lds: Expr, options: CompileOptions
) -> tuple[Copy, list[Statement]]:
    """A copy that leaves zeros in the vector that the column bound cuts, and the code that then fills in its start."""
    access, size = copy.access, copy.access.element_bytes
    count, kept = copy.engine.lane_bytes // size, access.kept_columns
    assert kept is not None, "planning admits only a column bound"
    rows, cut = access.row_mask, a.binary("andi", kept.end, -count)
    holders = replace(access, mask=a.all_of(rows, a.compare("eq", access.column, cut)))
    element, left = a.variable("element", STEPS, count - 2), a.low_bits(kept.end, log2(count))
    skipped = a.mul(element, size)
    fills: list[Statement] = []
    for part, (address, holds) in zip(parts, for_each(parts, holders, access.address, options), strict=True):
        slot = a.total((lds, part.wave_offset, part.lane_offset, skipped), "i32")
        move = Move(a.add(address, a.resize(skipped, "i64")), slot, size)
        fills.append(If(a.all_of(holds, a.compare("slt", element, left)), [move]))
    whole = replace(access, mask=a.all_of(rows, a.compare("slt", access.column, cut)))
    is_cut = a.compare("ne", left, 0)
    return replace(copy, access=whole), [If(is_cut, [Repeat(element, fills)])] * (is_cut is not a.FALSE)


def widest_vector(access: RowAccess, needs_alignment: bool) -> int:
    """The most bytes that a lane may move as one."""
    widest = access.aligned_bytes if needs_alignment else access.contiguous_bytes
    return widest if ends_at_one_column(access) else min(widest, access.masked_bytes)
