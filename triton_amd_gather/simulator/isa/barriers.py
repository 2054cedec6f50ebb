"""The workgroup's barrier, and gfx1250's named barriers and barriers in LDS."""

import struct
from collections.abc import Iterable

from ..errors import HazardError, UnsupportedError
from ..lds import BarrierPhase, lane_span
from ..wave import Wave
from .decoder import Decoder, Run, instruction

# A barrier in LDS holds a pending count, a phase above it, and at bit 32 the count to reload (Triton's
# BarrierOpToLLVM.cpp). The phase counts down whenever the pending count goes below zero.
_PENDING_BITS = 29


@instruction(r"s_barrier(?:_(signal|wait))?", "barrier")
def barrier(d: Decoder, half: str | None) -> Run:
    if half and d.texts[0] not in ("-1", "0xffff"):
        return _signal_named(d) if half == "signal" else _wait_named(d)
    signals = d.operation.signals = half != "wait"
    blocks = d.operation.blocks = half != "signal"

    def run(w: Wave) -> None:
        if signals:
            if w.signalled:
                raise HazardError("barrier", "barrier mismatch: the wave signals twice without waiting in between")
            w.signalled = True
            w.lds.signal(w.index)
        if blocks:
            if not w.signalled:
                raise HazardError("barrier", "barrier mismatch: the wave waits at a barrier that it never signalled")
            w.waiting = True

    return run


@instruction(r"s_barrier_join", "other")
def join(d: Decoder) -> Run:
    """Triton joins a named barrier just before it signals it, so the signal says which one the wave waits for."""
    return lambda w: None


def _signal_named(d: Decoder) -> Run:
    if d.texts[0] != "m0":
        raise UnsupportedError(f"the barrier {d.texts[0]} is not modelled")
    read = d.scalar(d.operands[0])

    def run(w: Wave) -> None:
        number, members = read(w) & 31, read(w) >> 16 & 127
        if not members:
            raise UnsupportedError("a named barrier that keeps an earlier member count is not modelled")
        if w.named_phase is not None:
            raise HazardError("barrier", "barrier mismatch: the wave signals twice without waiting in between")
        w.tally.partial_barriers = True
        w.named_phase = phase = w.lds.named.setdefault(number, BarrierPhase())
        phase.accesses += w.lds.finished_for(w.index)
        phase.arrivals += 1
        if phase.arrivals == members:
            w.lds.named.pop(number).complete = True

    return run


def _wait_named(d: Decoder) -> Run:
    if d.texts[0].startswith("-"):
        raise UnsupportedError(f"the barrier {d.texts[0]} is not modelled")

    def run(w: Wave) -> None:
        if w.named_phase is None:
            raise HazardError("barrier", "barrier mismatch: the wave waits at a barrier that it never signalled")
        w.awaits, w.named_phase = w.named_phase, None

    return run


def arrive(w: Wave, queue: str, arrivals: Iterable[tuple[int, int]]) -> list[int]:
    """Apply (address, count) arrivals that follow everything on `queue`. Returns the states that they found."""
    w.tally.partial_barriers = True
    accesses = w.lds.finished_for(w.index) + [access for entry in w.queues[queue] for access in entry[1]]
    found, told = [], set()
    for address, count in arrivals:
        if address % 8 or address + 8 > w.lds.size:
            raise HazardError("lds_bounds", f"the barrier at byte {address} is misaligned or outside LDS")
        low, high = struct.unpack_from("II", w.lds.bytes.data, address)
        found.append(low | high << 32)
        phase, pending = divmod(low, 1 << _PENDING_BITS)
        last, current = w.lds.cells.setdefault(address, (BarrierPhase(), BarrierPhase()))
        if address not in told:
            current.accesses += accesses
            told.add(address)
        if count > pending:
            turns, pending = divmod(pending - count, high % 2**16 + 1)
            phase += turns
            # A wave that polls late must still learn of the earlier phase.
            current.accesses = list({access for access in last.accesses + current.accesses if w.lds.is_live(access)})
            w.lds.cells[address] = current, BarrierPhase()
            told.remove(address)
        else:
            pending -= count
        struct.pack_into("I", w.lds.bytes.data, address, (phase << _PENDING_BITS | pending) % 2**32)
    return found


@instruction(r"ds_atomic_(async_)?barrier_arrive(?:_rtn)?_b64", "lds")
def arrive_in_lds(d: Decoder, after_copies: str | None) -> Run:
    """Every active lane arrives. The async form does so once the wave's earlier per-lane copies have finished."""
    operation, offset, machine = d.operation, d.number("offset"), d.machine
    queue = operation.queue = "async" if after_copies else "ds"
    address = d.view(d.operands[0 if after_copies else 1], "u32")
    counts = d.source(d.parse("1") if after_copies else d.operands[2], "u32")
    target = None if after_copies else d.view(d.operands[0], "u64", write=True)

    def run(w: Wave) -> None:
        span = lane_span(machine, w.v[address].tobytes(), offset, w.exec, 8, True)
        lanes = slice(None) if span.lanes is None else span.lanes
        found = arrive(w, queue, zip(span.addresses.tolist(), counts(w)[lanes].tolist(), strict=True))
        w.note(0, 0)
        w.issue(operation)
        if target is not None:
            w.v[target][lanes] = found

    return run
