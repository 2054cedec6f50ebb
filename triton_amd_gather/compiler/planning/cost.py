"""The cost rule: `auto` takes our code where `estimate.py` shows a gain in some regime, and a loss in none."""

import math
from dataclasses import dataclass

from ..analysis.access import Refusal
from ..targets import HIT_LATENCY
from .engine import CompileOptions
from .estimate import SHORT_LOOP, Flow

_FORCE = 'use gather_mode="force" to have it anyway, and time both'
_LOSS, _GAIN = 0.97, 1.05
_REGIMES = {"hbm": "with HBM saturated", "latency": "in a small launch", "cached": "on cached rows"}

NO_OVERLAP = Refusal(f"DMA would only add a trip through LDS, with no matrix work to overlap; {_FORCE}")


def speedups(ours: Flow, stock: Flow, options: CompileOptions) -> dict[str, float]:
    theirs = stock.cycles(options)
    return {regime: theirs[regime] / cycles for regime, cycles in ours.cycles(options).items()}


def merit(ours: Flow, stock: Flow, options: CompileOptions) -> tuple[bool, float]:
    """A way that loses nowhere ranks above all that do."""
    gains = speedups(ours, stock, options).values()
    return min(gains) >= _LOSS, math.prod(gains)


def spare(ours: Flow, stock: Flow, options: CompileOptions) -> float:
    theirs = stock.cycles(options)
    return max(min(theirs[regime] / _LOSS - cycles for regime, cycles in ours.cycles(options).items()), 0)


def check(ours: Flow, stock: Flow, options: CompileOptions, wins_ties: bool = False) -> Refusal | None:
    gains = speedups(ours, stock, options)
    worst = min(gains, key=gains.__getitem__)
    if gains[worst] < _LOSS:
        return Refusal(f"the estimate is {gains[worst]:.2f} times stock's speed {_REGIMES[worst]}; {_FORCE}")
    if max(gains.values()) < _GAIN and not wins_ties:
        return Refusal(f"by the estimate, stock is as fast in every regime; {_FORCE}")
    return None


@dataclass(frozen=True)
class Footprint:
    """What a compiled kernel takes."""

    lds_bytes: int
    spills: int
    reloads: int
    """The instructions inside loops that read a spilled register."""

    @classmethod
    def of(cls, assembly: str, lds_bytes: int) -> "Footprint":
        counts = (int(rest.split(None, 1)[0]) for rest in assembly.split(".vgpr_spill_count:")[1:])
        reloads, in_loop = 0, False
        for line in assembly.splitlines():  # LLVM's comments name a block's loop, and each reload
            if line.startswith((".LBB", "; %bb.")):
                in_loop = False
            in_loop |= "Loop" in line
            reloads += in_loop and "Folded Reload" in line
        return cls(lds_bytes, max(counts, default=0), reloads)


NO_SPILLS = Footprint(0, 0, 0)


def check_spills(ours: Footprint, stock: Footprint, spare_cycles: float) -> Refusal | None:
    """Each reload in a loop is taken to stall it, and each spilled register to do so once in a short loop's time."""
    if (ours.reloads - stock.reloads + (ours.spills - stock.spills) / SHORT_LOOP) * HIT_LATENCY <= spare_cycles:
        return None
    return Refusal(
        f"the kernel would spill {ours.spills} VGPRs and reload {ours.reloads} values in its loops, against "
        f"{stock.spills} and {stock.reloads}; use a smaller tile or more warps"
    )
