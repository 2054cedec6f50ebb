"""Per-lane async loads to LDS: gfx9's `buffer_load ... lds` and `global_load_lds`, and gfx1250's async loads.

On gfx9 a wave's lanes write consecutive LDS slots, so the layout is folded into what each lane reads.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..analysis.access import RowAccess
from ..planning.engines import uses_buffer_form
from ..planning.layout import deposit, log2
from ..planning.plan import Copy, Launch
from ..symbolic import algebra as a
from ..symbolic.expr import ITERATIONS, ROWS, STEPS, Expr, walk
from ..symbolic.linear import slope, split
from .addresses import BUFFER_REACH, Address, bias, buffer, lowest_base, take_apart
from .code import Call, If, Move, Repeat, Statement, Threads, Transfer, Zero, pointer


@dataclass(frozen=True)
class Share:
    """What a lane moves in one instruction."""

    row: Expr
    column: Expr
    byte: Expr
    """Where in its element the lane starts, if an element takes two lanes."""
    wave_offset: Expr
    """Where in the LDS buffer the wave's first lane writes."""
    lane_offset: Expr


@dataclass(frozen=True)
class LaneLoad(Call):
    share: Share
    size: int


def lower(copy: Copy, launch: Launch, lds: Expr, live: Expr, neighbours: Sequence[RowAccess]) -> Transfer:
    threads = Threads.of(launch)
    lanes = copy.layout.data_bytes // copy.engine.lane_bytes
    parts = shares(copy, launch)
    is_buffer = uses_buffer_form(copy.access, launch)
    # A hoisted offset is a lane's offset in the first iteration, which is within reach only if it is valid there.
    address = take_apart(copy.access.address, hoist=_only_shrinks(copy.access.mask))
    lowest = lowest_base(copy.access, neighbours)
    whole, finish = _without_cut_vectors(copy, parts, lds) if copy.cuts_vectors else (copy, [])
    if is_buffer:
        issue = _by_buffer(whole, parts, launch, lds, live, address, lowest)
    else:
        issue = _by_address(whole, parts, launch, lds)
    count = len(parts) if is_buffer or copy.access.mask is a.TRUE else 0
    if lanes < launch.threads:  # the other threads would write past the buffer
        thread = a.add(a.mul(threads.wave, launch.target.wave_size), threads.lane)
        takes_part = a.compare("slt", thread, lanes)
        issue, finish, count = [If(takes_part, issue)], [If(takes_part, finish)] if finish else [], 0
    return Transfer(copy, issue, finish, "async" if launch.target.has_tdm else "vector", count)


def shares(copy: Copy, launch: Launch) -> list[Share]:
    """One share for each instruction. A lane takes neighbouring rows, which often have one index in common."""
    layout, threads = copy.layout, Threads.of(launch)
    column_bits, lane_bits = log2(layout.row_bytes), log2(copy.engine.lane_bytes * launch.target.wave_size)
    # The bits of an unpadded LDS offset that are not the lane's, those that matter least to the row number first.
    free = sorted(
        range(lane_bits, log2(layout.data_bytes)),
        key=lambda bit: -1 if bit < column_bits else layout.order[bit - column_bits],
    )
    by_instruction = max(len(free) - log2(launch.waves), 0)
    wave = deposit(threads.wave, tuple(free[by_instruction:]))
    lane = a.mul(a.low_bits(threads.lane, log2(layout.data_bytes // copy.engine.lane_bytes)), copy.engine.lane_bytes)
    found, element_bits = [], log2(layout.element_bytes)
    for number in range(1 << by_instruction):
        instruction = deposit(a.const(number), tuple(free[:by_instruction]))
        pieces = (lane, wave, instruction)  # their bits are disjoint, so each maps on its own
        row = a.total((layout.row_at(a.shift_right(piece, column_bits)) for piece in pieces), "i32")
        byte = layout.swizzled(row, a.total((a.low_bits(piece, column_bits) for piece in pieces), "i32"))
        wave_offset = a.add(layout.padded_offset(wave), layout.padded_offset(instruction))
        column, rest = a.shift_right(byte, element_bits), a.low_bits(byte, element_bits)
        found.append(Share(row, column, rest, wave_offset, layout.padded_offset(lane)))
    return found


def _without_cut_vectors(copy: Copy, parts: list[Share], lds: Expr) -> tuple[Copy, list[Statement]]:
    """A copy that leaves zeros in the vector that the column bound cuts, and the code that then fills in its start."""
    access, size = copy.access, copy.access.element_bytes
    count, kept = copy.engine.lane_bytes // size, access.kept_columns
    assert kept is not None, "planning admits only a column bound"
    rows, cut = a.all_of(access.mask_on(ROWS), access.mask_on(0)), a.binary("andi", kept.end, -count)
    holders = replace(access, mask=a.all_of(rows, a.compare("eq", access.column, cut)))
    element, left = a.variable("element", STEPS, count - 2), a.low_bits(kept.end, log2(count))
    skipped = a.mul(element, size)
    fills: list[Statement] = []
    for part, (address, holds) in zip(parts, _for_each(parts, holders, access.address), strict=True):
        slot = a.total((lds, part.wave_offset, part.lane_offset, skipped), "i32")
        move = Move(a.add(address, a.resize(skipped, "i64")), slot, size)
        fills.append(If(a.all_of(holds, a.compare("slt", element, left)), [move]))
    whole = replace(access, mask=a.all_of(rows, a.compare("slt", access.column, cut)))
    return replace(copy, access=whole), [If(a.compare("ne", left, 0), [Repeat(element, fills)])]


def _for_each(parts: list[Share], access: RowAccess, offset: Expr) -> list[tuple[Expr, Expr]]:
    """The offset and the mask of each share, with one load for each index that several of them use."""
    flat = []
    for part in parts:
        at = {access.row: part.row, access.column: part.column}
        start, mask = a.substitute(offset, at), a.substitute(access.mask, at)
        flat += [a.add(start, a.resize(part.byte, start.type)), mask]
    flat = _merge_loads(flat)
    return list(zip(flat[::2], flat[1::2], strict=True))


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


def _only_shrinks(mask: Expr) -> bool:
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


def _by_buffer(
    copy: Copy, parts: list[Share], launch: Launch, lds: Expr, live: Expr, address: Address, lowest: Expr
) -> list[Statement]:
    lowered, end = bias(lowest, BUFFER_REACH, 16), a.const(-copy.engine.lane_bytes)
    base = a.add(a.sub(address.base, lowered), a.resize(address.advance, "i64"))
    resource = buffer(base, a.select(live, end, 0))
    cache = a.const(launch.target.streaming_bits * copy.access.streaming)
    statements: list[Statement] = []
    for part, (offset, mask) in zip(parts, _for_each(parts, copy.access, address.offset), strict=True):
        fixed, moving = split(offset, ITERATIONS)
        offset = a.select(mask, a.add(a.add(fixed, a.resize(lowered, "i32")), moving), end)
        args = (resource, pointer(a.add(lds, part.wave_offset), 3), a.const(copy.engine.lane_bytes), offset)
        name = "llvm.amdgcn.raw.ptr.buffer.load.async.lds"
        statements.append(LaneLoad(name, (*args, a.const(0), a.const(0), cache), part, copy.engine.lane_bytes))
    return statements


def _by_address(copy: Copy, parts: list[Share], launch: Launch, lds: Expr) -> list[Statement]:
    cache, size = a.const(launch.target.streaming_bits * copy.access.streaming), copy.engine.lane_bytes
    statements: list[Statement] = []
    for part, (address, mask) in zip(parts, _for_each(parts, copy.access, copy.access.address), strict=True):
        source = pointer(a.add(*split(address, ITERATIONS)), 1)
        wave_slot = a.add(lds, part.wave_offset)
        own_slot = a.add(wave_slot, part.lane_offset)
        if launch.target.has_buffer_to_lds:
            name, destination = "lds", [pointer(wave_slot, 3), a.const(size)]
        else:
            name, destination = f"to.lds.b{8 * size}", [pointer(own_slot, 3)]
        load = LaneLoad(f"llvm.amdgcn.global.load.async.{name}", (source, *destination, a.const(0), cache), part, size)
        statements.append(If(mask, [load], [Zero(own_slot, size)]))  # a lane that is off leaves its slot stale
    return statements
