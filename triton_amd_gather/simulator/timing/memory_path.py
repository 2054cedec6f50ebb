"""The way from one compute unit to the caches and HBM."""

from collections import deque
from dataclasses import dataclass, field

from .parameters import HIT_LATENCY, LAST_LEVEL_SHARE, SECTOR, TDM_STORE_BYTES, Chip, Regime, bandwidth
from .work import Access


@dataclass
class Recent:
    """What one workgroup has touched. Workgroups share nothing, as on a GPU they mostly lie on different units."""

    moved: int = 0
    sectors: dict[int, tuple[int, float]] = field(default_factory=dict)  # (`moved` when last touched, arrival)
    scalar: set[int] = field(default_factory=set)  # the scalar cache is separate, so rows do not evict it


class MemoryPath:
    """Requests are served in the order of their times."""

    def __init__(self, chip: Chip, regime: Regime) -> None:
        self._chip, self._bandwidth = chip, bandwidth(chip, regime)
        self._latency = chip.hbm_latency if regime.from_hbm else chip.l2_latency
        self._port_free = self._source_free = 0.0
        self._requests: deque[tuple[float, int]] = deque()  # per-lane ones in flight: (completion, bytes)
        self._requested = 0

    def request(self, access: Access, recent: Recent, time: float) -> tuple[float, float]:
        """When the wave gets to issue the instruction, and when that completes."""
        chip, kind = self._chip, access.operation.kind
        if not access.sectors:
            return time, time + HIT_LATENCY * bool(access.bytes)
        size, new, near, arrival = access.sectors * SECTOR, access.sectors, 0, 0.0
        for sector in access.shared:
            if (seen := recent.sectors.get(sector)) and (age := recent.moved - seen[0]) < LAST_LEVEL_SHARE:
                new, arrival = new - 1, max(arrival, seen[1])
                near += sector in recent.scalar if kind == "smem" else kind != "tdm" and age < chip.first_level
        held = size - near * SECTOR if kind in chip.limited else 0
        while held and self._requests and (self._requested + held > chip.in_flight or self._requests[0][0] <= time):
            completion, freed = self._requests.popleft()
            self._requested -= freed
            time = max(time, completion)
        sent = time
        if kind == "smem":
            recent.scalar.update(access.shared)
        else:
            rate = TDM_STORE_BYTES if kind == "tdm" and access.operation.stores else chip.l2_bytes
            sent = self._port_free = max(self._port_free, time) + size / rate
        finish = max(arrival, sent + (HIT_LATENCY if near == access.sectors else chip.l2_latency))
        if new:
            self._source_free = max(self._source_free, time) + new * SECTOR / self._bandwidth
            finish = max(finish, max(sent, self._source_free) + self._latency)
        recent.moved += size - near * SECTOR
        recent.sectors.update(dict.fromkeys(access.shared, (recent.moved, finish)))
        if held:
            self._requests.append((finish, held))
            self._requested += held
        return time, finish
