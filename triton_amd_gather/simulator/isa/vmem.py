"""Global, flat, buffer and scratch instructions, and the per-lane copies between global memory and LDS."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import HazardError, UnsupportedError
from ..formats import DTYPES, POISON, Array
from ..lds import Span, is_masked, lane_span, slot_span, wide_spans
from ..lockstep import WideWave, either
from ..memory import SCRATCH_BASE, SWIZZLED_SCRATCH
from ..wave import M0, Wave
from .decoder import Decoder, Operand, Run, instruction
from .transfer import DATA, Atomic, Data

CACHE_HINTS = ("glc", "slc", "dlc", "scc", "sc0", "sc1", "nt", "nv", "th", "scope")

Pieces = list[tuple[Any, int]]  # groups of lanes, each with the number of bytes that its lanes move


class Addressing:
    """Where each lane of one instruction points."""

    def __init__(self, d: Decoder, space: str, operands: list[Operand], size: int) -> None:
        self.size, self.immediate = size, d.number("offset")
        self.scale = size if d.flag("scale_offset") else 1
        self.space, self.operation = space, d.operation
        scope = d.modifiers.get("scope")
        d.operation.coherent |= bool({"glc", "sc1"} & d.modifiers.keys()) or scope in ("SCOPE_DEV", "SCOPE_SYS")
        self.resource = buffer_resource(d, operands[1]) if space == "buffer" else None
        base = operands[-1] if len(operands) > 1 else d.parse("off")
        self.base = d.scalar(base)
        vector = d.parse("0") if operands[0].text == "off" else operands[0]
        # With a scalar base, the 32-bit offset is unsigned on gfx9 and signed on gfx1250 (LLVM's SignedGVSOffset).
        signed = space == "scratch" or (not d.machine.gfx9 and space != "buffer")
        self.offsets = d.source(vector, "i64" if vector.count == 2 else "i32" if signed else "u32")
        d.ignore("offen", *CACHE_HINTS)

    def resolve(self, w: Wave, active: Array | None) -> tuple[Array, Pieces, bool]:
        """Every lane's address, what the active lanes move, and whether they point to scratch."""
        offsets, moved, size = self.offsets(w), self.base(w), self.size
        if self.resource is None:
            wide = offsets.astype(np.int64)
            start = (moved + self.immediate + 2**63) % 2**64 - 2**63  # An address wraps, and its base may be negative.
            addresses = (wide if self.scale == 1 else wide * self.scale) + start
            # For a flat instruction, the highest active lane decides.
            in_aperture = self.space == "flat" and addresses[w.exec.bit_length() - 1] >> 32 == SCRATCH_BASE >> 32
            return addresses, _whole(active, size), self.space == "scratch" or in_aperture
        start, limit = self.resource(w)
        if start == SWIZZLED_SCRATCH:  # the scalar offset counts bytes of the whole wave
            return offsets.astype(np.int64) + (SCRATCH_BASE + self.immediate + moved // w.lanes), [], True
        if offsets.item(offsets.argmax()) + self.immediate <= min(limit - moved - size, 0xFFFFFFFF):
            return offsets.astype(np.int64) + (start + moved + self.immediate), _whole(active, size), False
        offsets = (offsets + np.uint32(self.immediate) if self.immediate else offsets).astype(np.int64)
        return offsets + (start + moved), _in_range(offsets, limit - moved, active, size), False

    def gather_together(self, wide: Any) -> tuple[Array, list[int]] | None:
        """Every lane's item, and how many of each wave's are in range. None if one is cut, or they span tensors."""
        if self.space not in ("global", "buffer"):
            return None
        waves, size, lanes = wide.waves, self.size, wide.waves[0].lanes
        offsets, bases, inside = self.offsets(wide).astype(np.int64), list(map(self.base, waves)), None
        if self.resource:
            starts, limits = zip(*map(self.resource, waves), strict=True)
            rooms = [limit - base - self.immediate for limit, base in zip(limits, bases, strict=True)]
            highest = offsets.item(offsets.argmax())
            if SWIZZLED_SCRATCH in starts or highest + self.immediate >> 32:
                return None
            if highest + size > min(rooms):
                room = _by_wave(rooms, lanes)
                inside = offsets <= room - size
                if inside.tobytes() != (offsets < room).tobytes():
                    return None
            bases = [base + start for base, start in zip(bases, starts, strict=True)]
        addresses = (offsets if self.scale == 1 else offsets * self.scale) + (_by_wave(bases, lanes) + self.immediate)
        counts = [lanes] * len(waves)
        if inside is not None:
            flags, addresses = inside.tobytes(), addresses[inside]
            counts = [flags.count(1, at, at + lanes) for at in range(0, len(flags), lanes)]
        items = waves[0].memory.read_together(waves, counts, self.operation, addresses, size)
        if items is None:
            return None
        if inside is not None:
            found, items = items, np.zeros(wide.lanes, items.dtype)
            items[inside] = found
        return items, counts


def _by_wave(values: list[int], lanes: int) -> Any:
    return values[0] if values.count(values[0]) == len(values) else np.array(values, np.int64).repeat(lanes)


def _whole(active: Array | None, size: int) -> Pieces:
    return [(..., size)] if active is None else [(active, size)] * (1 in active.tobytes())


def _in_range(offsets: Array, limit: int, active: Array | None, size: int) -> Pieces:
    """A buffer's range is checked for each dword, against a limit from which the scalar offset has been taken."""
    inside = offsets <= limit - size
    count = inside.tobytes().count(1)
    if count == len(offsets):
        return _whole(active, size)
    if count == (offsets < limit).tobytes().count(1):
        return _whole(inside if active is None else inside & active, size)
    sizes = (np.clip(limit - offsets, 0, size) & -min(size, 4)) * (True if active is None else active)
    return [(sizes == part, part) for part in set(sizes.tolist()) if part]


def buffer_resource(d: Decoder, operand: Operand) -> Callable[[Wave], tuple[int, int]]:
    """Reads a raw buffer descriptor as (address, size in bytes). On gfx9 the address keeps the swizzle bit."""
    d.use(operand)
    first, gfx9 = operand.index, d.machine.gfx9

    def read(w: Wave) -> tuple[int, int]:
        low, high, records, flags = w.s[first : first + 4]
        if gfx9:
            return low | (high & 0x8000FFFF) << 32, records
        return low | (high & 0x1FFFFFF) << 32, high >> 25 | records << 7 | (flags & 63) << 39

    return read


def _scratch(w: Wave, addresses: Array, size: int) -> tuple[Array, Array]:
    """The wave's spill slots as raw items, and the active lanes' positions in them."""
    lanes = np.arange(w.lanes) if w.active is None else np.flatnonzero(w.active)
    offsets, pitch = addresses[lanes] & 0xFFFFFFFF, 4 * w.scratch.shape[1]
    if np.count_nonzero(offsets > pitch - size):
        raise HazardError("global_bounds", f"access outside the {pitch} bytes of scratch that each lane has")
    w.note(len(lanes) * size, 0)
    return np.ndarray((w.scratch.nbytes - size + 1,), f"V{size}", w.scratch, 0, (1,)), lanes * pitch + offsets


def _gather(w: Wave, where: Addressing, active: Array | None) -> tuple[Array, int]:
    """The raw item of each active lane, zero where it is out of range, and the number of bytes read."""
    (addresses, pieces, private), size = where.resolve(w, active), where.size
    if private:
        slots, positions = _scratch(w, addresses, size)
        return slots[positions], 0
    _note(w, addresses, pieces, size)
    if len(pieces) == 1 and pieces[0][0] is (... if active is None else active):
        items = w.memory.read(w, where.operation, addresses if active is None else addresses[active], size)
        return items, items.nbytes
    items, moved = np.zeros(w.lanes, DTYPES[f"raw{size}"]), 0
    for lanes, count in pieces:
        part = w.memory.read(w, where.operation, addresses[lanes], count)
        (items if count == size else np.ndarray(w.lanes, part.dtype, items, 0, size))[lanes] = part
        moved += part.nbytes
    return items if active is None else items[active], moved


def _scatter(w: Wave, where: Addressing, active: Array | None, items: Array) -> None:
    """`items` has an entry for every lane."""
    addresses, pieces, private = where.resolve(w, active)
    if private:
        slots, positions = _scratch(w, addresses, where.size)
        slots[positions] = items if active is None else items[active]
        return
    _note(w, addresses, pieces, where.size)
    for lanes, count in pieces:
        part = items if count == where.size else np.ndarray(w.lanes, f"V{count}", items.copy(), 0, where.size)
        w.memory.write(w, where.operation, addresses[lanes], part[lanes])


def _note(w: Wave, addresses: Array, pieces: Pieces, size: int) -> None:
    parts = [addresses[lanes] for lanes, _ in pieces] or [addresses[:0]]
    w.note_global(parts[0] if len(parts) == 1 else np.concatenate(parts), size)


@instruction(rf"(global|flat|buffer|scratch)_load_(lds_)?{DATA}", "vmem", together=True)
def load(d: Decoder, space: str, to_lds: str | None, name: str) -> Run:
    data, operation = Data(name), d.operation
    operation.queue = "vm"
    if to_lds or d.flag("lds"):
        return _load_to_slots(d, Addressing(d, space, d.operands[-3 if space == "buffer" else -2 :], data.size), data)
    where, deliver = Addressing(d, space, d.operands[1:], data.size), data.destination(d, d.operands[0])

    def run(w: Wave) -> None:
        items, _ = _gather(w, where, w.active)
        if operation.coherent and len(items):
            w.poll(operation, where.resolve(w, None)[0].tobytes() + items.tobytes())
        w.issue(operation)
        deliver(w, w.active, items)

    def run_together(wide: Any) -> bool:
        if found := where.gather_together(wide):
            for w in wide.singly():
                w.issue(operation)
            deliver(wide, None, found[0])
        return bool(found)

    return either(run, run_together)


def _copy_together(wide: WideWave, where: Addressing, spans: list[Span]) -> bool:
    if found := where.gather_together(wide):
        for w, span, items, count in zip(wide.singly(), spans, found[0].reshape(len(spans), -1), found[1], strict=True):
            w.issue(where.operation, (w.lds.write(w.index, where.operation, span, items),), count * where.size)
    return bool(found)


def _load_to_slots(d: Decoder, where: Addressing, data: Data) -> Run:
    """gfx9: lane n's data lands at M0 + immediate + n * slot. An active lane that is out of range writes zeros."""
    if not d.machine.gfx9 or data.size == 8 or (data.size > 4 and d.machine.arch != "gfx950"):
        raise UnsupportedError(f"{d.machine.arch} has no such load of {data.size} bytes to LDS")
    operation, slot = d.operation, 4 if data.size <= 4 else 16
    operation.kind = "lds_dma"
    d.use(d.parse("m0"))

    def run(w: Wave) -> None:
        items, moved = _gather(w, where, w.active)
        if data.size < 4:
            items = items.view(f"{'i' if data.signed else 'u'}{data.size}").astype(np.uint32).view("V4")
        elif data.size == 12:  # sources differ on the fourth dword, so nothing may rely on it
            words = np.full((len(items), 4), POISON, np.uint32)
            words[:, :3] = items.view(np.uint32).reshape(-1, 3)
            items = words.view("V16")[:, 0]
        span = slot_span(w.s[M0] + where.immediate, w.exec, slot)
        w.issue(operation, (w.lds.write(w.index, operation, span, items[: len(span.addresses)]),), moved)

    def run_together(wide: WideWave) -> bool:
        if data.size != slot or any(is_masked(w.s[M0]) for w in wide.waves):
            return False
        return _copy_together(wide, where, [slot_span(w.s[M0] + where.immediate, w.exec, slot) for w in wide.waves])

    return either(run, run_together)


@instruction(rf"(global|flat|buffer|scratch)_store_{DATA}", "vmem")
def store(d: Decoder, space: str, name: str) -> Run:
    data, operation, operands = Data(name), d.operation, list(d.operands)
    operation.queue, operation.stores = "vm" if d.machine.gfx9 else "store", True
    source = data.source(d, operands.pop(0 if space == "buffer" else 1))
    where = Addressing(d, space, operands, data.size)

    def run(w: Wave) -> None:
        _scatter(w, where, w.active, source(w))
        w.issue(operation)

    return run


@instruction(r"(global|flat|buffer)_atomic_(\w+)", "vmem")
def atomic(d: Decoder, space: str, name: str) -> Run:
    update, operation, operands = Atomic(name), d.operation, list(d.operands)
    returns = d.flag("glc") or d.flag("sc0") or "RETURN" in d.modifiers.get("th", "")
    operation.queue, operation.stores = "vm" if d.machine.gfx9 or returns else "store", True
    operation.coherent = True
    target = operands.pop(0) if returns and space != "buffer" else operands[0]
    values = operands.pop(0 if space == "buffer" else 1)
    size = update.size
    sources = [d.view(values, f"raw{size}", byte) for byte in range(0, 4 * values.count, size)]
    deliver = Data(f"b{8 * size}").destination(d, target) if returns else None
    where = Addressing(d, space, operands, size)

    def run(w: Wave) -> None:
        addresses, pieces, _ = where.resolve(w, w.active)
        pieces = [piece for piece in pieces if piece[1] == size]
        _note(w, addresses, pieces, size)
        found = np.zeros(w.lanes, f"V{size}")
        for chosen, _ in pieces:
            for region, which, offsets in w.memory.locate(addresses[chosen], size):
                lanes = np.arange(w.lanes)[chosen][which]
                window = region.windows[size]
                before = window[offsets]
                found[lanes] = update.apply(window, offsets, [w.v[source][lanes] for source in sources])
                region.footprints["register", False].add(offsets, size)
                w.memory.note_store(w, operation, region, offsets, before)
        w.issue(operation)
        if deliver:
            if pieces:
                w.poll(operation, addresses[pieces[0][0]].tobytes() + found.tobytes())
            deliver(w, w.active, found if w.active is None else found[w.active])

    return run


@instruction(r"global_(load_async_to|store_async_from)_lds_b(8|32|64|128)", "lds_dma", together=True)
def async_copy(d: Decoder, direction: str, bits: str) -> Run:
    """gfx1250: each lane gives both addresses, and the immediate moves both."""
    operation, operands, size, machine = d.operation, list(d.operands), int(bits) // 8, d.machine
    operation.queue, operation.stores = "async", direction.startswith("store")
    lds_address = d.view(operands.pop(1 if operation.stores else 0), "u32")
    where = Addressing(d, "global", operands, size)

    def run(w: Wave) -> None:
        span = lane_span(machine, w.v[lds_address].tobytes(), where.immediate, w.exec, size, not operation.stores)
        active = None if span.lanes is None else np.bincount(span.lanes, minlength=w.lanes) > 0
        if operation.stores:
            items = np.zeros(w.lanes, f"V{size}")
            access, items[... if active is None else active] = w.lds.read(w.index, operation, span)
            _scatter(w, where, active, items)
        else:
            access = w.lds.write(w.index, operation, span, _gather(w, where, active)[0])
        w.issue(operation, (access,), len(span.addresses) * size)

    def run_together(wide: WideWave) -> bool:
        registers = wide.v[lds_address].tobytes()
        found = not operation.stores and wide_spans(machine, registers, where.immediate, size, True)
        return bool(found and _copy_together(wide, where, found[0]))

    return either(run, run_together)
