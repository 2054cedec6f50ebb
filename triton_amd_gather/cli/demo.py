"""Compile the gather GEMM of a mixture of experts for each target, run it, check it, and print stock beside ours."""

import argparse
from collections.abc import Iterator

from ..report import explain
from ..simulator import ARCHS, HazardError
from ..tooling import environment
from ..tooling.measure import Counts, run_simulated, time_on_gpu
from ..tooling.options import architecture
from ..tooling.output import print_table, summarize
from ..tooling.status import FAILED, OK
from ..workloads import WORKLOADS

_HEADERS = ("target", "mode", "rows move by", "loop instr.", "VGPRs", "LDS KiB", "overlap", "result")
_MODES = ("off", "auto", "force")
_LEGEND = """\
mode         "off" is stock Triton. "force" is shown where "auto" keeps stock.
rows move by tdm: gfx1250's copy engine; lds_dma: async loads to LDS; register: plain loads
loop instr.  instructions that one wave executes in one iteration
overlap      share of the matrix instructions that run while a DMA is in flight
These are exact counts from the simulator, not timings."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", nargs="+", type=architecture, default=ARCHS[::-1], help="the targets (default: all)")


def run(arguments: argparse.Namespace) -> int:
    environment.require_backend()
    gpu = environment.amd_gpu()
    print("A mixture-of-experts GEMM in plain Triton, which gathers its token rows.")
    print(f"Found a {gpu}." if gpu else "No AMD GPU found: the compiled assembly runs on the simulator.", end="\n\n")
    try:
        rows = [row for arch in arguments.arch for row in _simulated_rows(arch)]
        print_table(_HEADERS, rows, numeric=range(3, 7))
        print(f"\n{_LEGEND}")
        if gpu:
            _print_times(gpu)
    except (AssertionError, HazardError) as error:
        print(f"Wrong result: {summarize(error)}\nPlease run `triton-amd-gather check`, and report its file.")
        return FAILED
    return OK


def _simulated_rows(arch: str) -> Iterator[tuple[object, ...]]:
    moe = WORKLOADS["moe"]
    case = moe.make()
    declined = all(site.lowering == "stock" for site in explain(moe.compile(arch, gather_mode="auto")))
    for mode in ("off", "force" if declined else "auto"):
        counts = Counts.of(run_simulated(moe, case, arch, gather_mode=mode)[1], moe.gathered[0])
        figures = f"{counts.loop_instructions:.0f}", counts.vgprs, f"{counts.lds_bytes / 1024:.0f}"
        yield arch if mode == "off" else "", mode, counts.rows_by, *figures, f"{counts.overlap:.0%}", "correct"


def _print_times(gpu: str) -> None:
    moe = WORKLOADS["moe"]
    times = {mode: time_on_gpu(moe, moe.make(), gather_mode=mode).microseconds for mode in _MODES}
    print(f"\nMeasured on this {gpu}:\n")
    rows = [(mode, f"{time:.1f}", f"{times['off'] / time:.2f}x", "correct") for mode, time in times.items()]
    print_table(("mode", "microseconds", "speedup", "result"), rows, numeric=(1, 2))
