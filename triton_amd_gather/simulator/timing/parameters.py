"""The timing model's numbers, in cycles. Each has a source, or is swept over the scenarios.

UB is carlushuang/gcnasm's ubench README (MI308X). TUT is ROCm/gfx950-gluon-tutorials. CALC is AMD's matrix instruction
calculator. LLVM is its AMDGPU scheduling model.
"""

import itertools
import math
import re
from dataclasses import dataclass

from ..machines import KIB, Machine
from ..operation import Operation

LDS_LATENCY = 48  # UB, a 16-byte read
LDS_DMA_BYTES = 128  # UB, peak bytes a cycle
LDS_QUEUE = 4  # TUT: two SIMDs share a queue of 8
CACHE_HIT_LATENCY = 100  # UB, first-level cache; used for spills and kernel arguments
TDM_ENGINES = 2  # for each gfx1250 workgroup processor


@dataclass(frozen=True)
class Scenario:
    """One guess at the numbers that depend on cache hits, or that are not public."""

    latency: int  # of global memory
    bandwidth: int  # bytes a cycle that one compute unit gets
    in_flight: float = 32 * KIB  # bytes of per-lane requests before a wave stalls (TUT, for gfx9)
    tdm_line: int = 0  # cycles that a TDM engine spends on each row, or on each 128 bytes of a longer one
    wmma: int = 0  # cycles of an fp16 WMMA


# UB's L2 hit at the first-level cache's rate; TUT's loose figure; UB's HBM latency at about a unit's share of HBM.
_GFX9 = (Scenario(291, 64), Scenario(400, 32), Scenario(622, 16))

# Nothing is public for gfx1250. These are 8 of the 32 corners, in which any two parameters meet in all four ways.
_GFX1250 = tuple(
    Scenario((300, 900)[a], (32, 128)[b], (32 * KIB, math.inf)[a ^ b], (1, 8)[c], (8, 16)[a ^ c])
    for a, b, c in itertools.product((0, 1), repeat=3)
)


def scenarios(machine: Machine) -> tuple[Scenario, ...]:
    return _GFX9 if machine.gfx9 else _GFX1250


def issue_cycles(machine: Machine) -> int:
    """A gfx9 SIMD is 16 lanes wide and issues for a wave every fourth cycle (TUT). gfx1250's is as wide as a wave."""
    return 4 if machine.gfx9 else 1


def valu_latency(machine: Machine) -> int:
    """From issue until a dependent instruction may issue (LLVM)."""
    return 4 if machine.gfx9 else 5


def valu_cycles(machine: Machine, operation: Operation) -> int:
    """Transcendentals run at a quarter of the rate (LLVM)."""
    slow = re.match(r"v_(s_)?(exp|log|rcp|rsq|sqrt|sin|cos|tanh)_", operation.instruction.opcode)
    return issue_cycles(machine) * (4 if slow else 1)


def matrix_cycles(machine: Machine, scenario: Scenario, operation: Operation) -> int:
    """CALC for gfx90a and gfx942, LLVM for gfx950. Wide operands, and 8-bit ones in the f8f6f4 forms, take double."""
    opcode, text = operation.instruction.opcode, operation.instruction.text
    wide = re.search(r"\d(_\db)?_?f(32|64)$", opcode) is not None
    eight_bit = "f8f6f4" in opcode and len(re.findall(r"(?:cbsz|blgp):[234]|FMT_[FB][PF][46]", text)) < 2
    if not machine.gfx9:
        return scenario.wmma * (2 if wide or eight_bit else 1)
    if "_4x4x" in opcode:
        return 8
    return (32 if "_32x32x" in opcode else 16) * (2 if wide or eight_bit or machine.arch == "gfx90a" else 1)
