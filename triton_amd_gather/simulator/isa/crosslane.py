"""Instructions that move data between lanes."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import UnsupportedError
from ..formats import Array
from ..wave import Wave
from .decoder import Decoder, Read, Run, Write, instruction

# control -> (lane, argument) -> source lane, or -1 where there is none. A row is 16 lanes.
_DPP: dict[str, Callable[[Array, list[int]], Any]] = {
    "quad_perm": lambda lane, n: lane & ~3 | np.array(n)[lane & 3],
    "dpp8": lambda lane, n: lane & ~7 | np.array(n)[lane & 7],
    "row_shl": lambda lane, n: np.where(lane % 16 + n[0] < 16, lane + n[0], -1),
    "row_shr": lambda lane, n: np.where(lane % 16 >= n[0], lane - n[0], -1),
    "row_ror": lambda lane, n: lane & ~15 | lane - n[0] & 15,
    "wave_shl": lambda lane, n: np.where(lane < 63, lane + 1, -1),
    "wave_shr": lambda lane, n: lane - 1,
    "wave_rol": lambda lane, n: lane + 1 & 63,
    "wave_ror": lambda lane, n: lane - 1 & 63,
    "row_mirror": lambda lane, n: lane ^ 15,
    "row_half_mirror": lambda lane, n: lane ^ 7,
    "row_bcast": lambda lane, n: (lane & ~15) - 1 if n[0] == 15 else np.where(lane >= 32, 31, -1),
    "row_share": lambda lane, n: lane & ~15 | n[0],
    "row_newbcast": lambda lane, n: lane & ~15 | n[0],
    "row_xmask": lambda lane, n: lane ^ n[0],
}


class Dpp:
    """The first source comes from another lane. With no such lane it is zero under bound_ctrl, else no write occurs."""

    def __init__(self, d: Decoder) -> None:
        control = next((name for name in d.modifiers if name in _DPP), None)
        if control is None:
            raise UnsupportedError("this DPP control is not modelled")
        lane = np.arange(d.lanes)
        self.origin = _DPP[control](lane, d.numbers(control, 0))
        self.exists = self.origin >= 0
        rows, banks = d.number("row_mask", 15), d.number("bank_mask", 15)
        self.enabled = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1).astype(bool)
        self.zero_fill = d.flag("bound_ctrl") or control == "dpp8"
        self.fetch_inactive = bool(d.number("fi"))

    def _valid(self, w: Wave) -> Any:
        return self.exists if w.active is None or self.fetch_inactive else self.exists & w.active[self.origin]

    def source(self, read: Read) -> Read:
        def moved(w: Wave) -> Array:
            value: Array = read(w)[self.origin]
            value[~self._valid(w)] = 0
            return value

        return moved

    def writes(self, w: Wave) -> Any:
        return self.enabled if self.zero_fill else self.enabled & self._valid(w)

    def result(self, write: Write) -> Write:
        def masked(w: Wave, value: Array) -> None:
            active, enabled = w.active, self.writes(w)
            w.active = enabled if active is None else enabled & active
            write(w, value)
            w.active = active

        return masked


@instruction(r"v_read(first)?lane_b32", "valu")
def read_lane(d: Decoder, first: str | None) -> Run:
    write, read = d.scalar_result(d.operands[0]), d.source(d.operands[1], "u32")
    if first:
        return lambda w: write(w, read(w).item(max(0, (w.exec & -w.exec).bit_length() - 1)))
    lane = d.scalar(d.operands[2])
    return lambda w: write(w, read(w).item(lane(w) % w.lanes))


@instruction(r"v_writelane_b32", "valu")
def write_lane(d: Decoder) -> Run:
    number, value, lane = d.view(d.operands[0], "u32", write=True), d.scalar(d.operands[1]), d.scalar(d.operands[2])
    d.use(d.operands[0])

    def run(w: Wave) -> None:
        w.v[number][lane(w) % w.lanes] = value(w)

    return run


@functools.lru_cache(maxsize=64)
def _row_selection(selectors: int, across: bool, lanes: int) -> Array:
    return np.array([(lane & ~15 ^ 16 * across) + (selectors >> 4 * (lane % 16) & 15) for lane in range(lanes)])


@instruction(r"v_permlane(x?)16(_var)?_b32", "valu")
def permute_rows(d: Decoder, across: str, per_lane: str | None) -> Run:
    fetch_inactive, zero_fill = d.numbers("op_sel", 2)[:2]
    read, write, old = d.source(d.operands[1], "u32"), d.result(d.operands[0], "u32"), d.source(d.operands[0], "u32")
    selectors = [d.source(operand, "u32") for operand in d.operands[2:]]

    def run(w: Wave) -> None:
        if per_lane:
            origin = _row_selection(0, bool(across), w.lanes) + (selectors[0](w) & 15)
        else:
            origin = _row_selection(selectors[0](w).item(0) | selectors[1](w).item(0) << 32, bool(across), w.lanes)
        value = read(w)[origin]
        if w.active is not None and not fetch_inactive:
            value = np.where(w.active[origin], value, 0 if zero_fill else old(w))
        write(w, value)

    return run


@instruction(r"v_permlane(16|32)_swap_b32", "valu")
def swap_rows(d: Decoder, distance: str) -> Run:
    """The odd rows of the first operand change places with the even rows of the second."""
    d.ignore("fi", "bound_ctrl")
    lane = np.arange(d.lanes)
    partner, odd = lane ^ int(distance), lane & int(distance) != 0
    read_a, read_b = (d.source(operand, "u32") for operand in d.operands)
    write_a, write_b = (d.result(operand, "u32") for operand in d.operands)

    def run(w: Wave) -> None:
        a, b = read_a(w), read_b(w)
        a, b = np.where(odd, b[partner], a), np.where(odd, b, a[partner])
        write_a(w, a)
        write_b(w, b)

    return run


@instruction(r"v_permlane_(bcast|up|down|xor)_b32", "valu")
def permute_groups(d: Decoder, pattern: str) -> Run:
    read, write = d.source(d.operands[1], "u32"), d.result(d.operands[0], "u32")
    amount, group, lane = d.scalar(d.operands[2]), d.scalar(d.operands[3]), np.arange(d.lanes)

    def run(w: Wave) -> None:
        n, width = amount(w) & 63, min(group(w), w.lanes)
        place = lane % width
        moved = {"bcast": place * 0 + n % width, "up": place - n, "down": place + n, "xor": place ^ n}[pattern]
        write(w, read(w)[np.where((moved >= 0) & (moved < width), lane - place + moved, lane)])

    return run


def _through_lds(d: Decoder, shuffle: Callable[[Wave, Array], Array]) -> Run:
    """These use the LDS crossbar, so they count as DS instructions, but touch no LDS memory."""
    operation, write = d.operation, d.result(d.operands[0], "u32")
    read, fetch_inactive = d.source(d.operands[-1], "u32"), "_fi_" in d.name
    operation.queue = "ds"

    def run(w: Wave) -> None:
        value = shuffle(w, read(w) if w.active is None or fetch_inactive else read(w) * w.active)
        w.note(4 * w.lanes, w.lanes // 32)
        w.issue(operation)
        write(w, value)

    return run


@instruction(r"ds_(b?)permute(?:_fi)?_b32", "lds")
def permute(d: Decoder, backward: str) -> Run:
    address, offset = d.source(d.operands[1], "u32"), d.number("offset")

    def shuffle(w: Wave, value: Array) -> Array:
        lane = address(w) + offset >> 2 & w.lanes - 1
        if backward:
            return value.take(lane)
        result, senders = np.zeros_like(value), ... if w.active is None else w.active
        result[lane[senders]] = value[senders]
        return result

    return _through_lds(d, shuffle)


def _swizzle_origin(pattern: str, lane: Array) -> Any:
    if not pattern.startswith("swizzle"):
        bits = int(pattern, 0)
        if bits >> 14 == 2:
            return lane & ~3 | bits >> 2 * (lane & 3) & 3
        if bits >> 15 == 0:
            return lane & 32 | (lane & bits & 31 | bits >> 5 & 31) ^ bits >> 10 & 31
    mode, *arguments = re.findall(r"\w+", pattern)[1:] or [pattern]
    if mode == "BITMASK_PERM":
        keep, force, flip = (
            sum(16 >> n for n, letter in enumerate(arguments[0]) if letter in letters) for letters in ("pi", "1", "i")
        )
        return (lane & (32 | keep) | force) ^ flip
    n = [int(argument) for argument in arguments]
    origins: dict[str, Callable[[], Any]] = {
        "QUAD_PERM": lambda: lane & ~3 | np.array(n)[lane & 3],
        "SWAP": lambda: lane ^ n[0],
        "REVERSE": lambda: lane ^ n[0] - 1,
        "BROADCAST": lambda: lane & -n[0] | n[1],
        "ROTATE": lambda: lane & 32 | lane + (-n[1] if n[0] else n[1]) & 31,
    }
    if mode not in origins:
        raise UnsupportedError(f"the swizzle {pattern} is not modelled")
    return origins[mode]()


@instruction(r"ds_swizzle_b32", "lds")
def swizzle(d: Decoder) -> Run:
    origin = _swizzle_origin(d.modifiers.pop("offset", "0"), np.arange(d.lanes))
    return _through_lds(d, lambda w, value: value.take(origin))
