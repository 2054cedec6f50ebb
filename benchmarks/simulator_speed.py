"""How fast the simulator runs with every check on, and how it scales: python benchmarks/simulator_speed.py

Times are this process's CPU time, after a first launch has compiled and decoded the kernel.
"""

import argparse
import time
import tracemalloc
from collections.abc import Callable

from rich.console import Console
from rich.table import Table

from triton_amd_gather.simulator import ARCHS, Launch, simulate
from triton_amd_gather.workloads import PEERS, WORKLOADS, Workload

NAMES = ("moe", "sparse", "paged_decode_p16", "embedding_bag")


def launcher(workload: Workload, arch: str) -> Callable[[int], Launch]:
    """A function that launches the workload's grid several times over, along the axis that no kernel reads."""
    with simulate(arch):
        run = workload.run()
    case = run.case

    def launch(repeats: int) -> Launch:
        with simulate(arch) as sim:
            grid = (*case.grid, 1)[:2]
            workload.fn[(*grid, repeats)](**{**case.args, **run.tensors}, **case.consts, **workload.options)
        return sim.launches[-1]

    return launch


def seconds(launch: Callable[[int], Launch], repeats: int) -> tuple[float, int]:
    start = time.process_time()
    instructions = launch(repeats).instructions
    return time.process_time() - start, instructions


def peak_megabytes(launch: Callable[[int], Launch], repeats: int) -> float:
    tracemalloc.start()
    launch(repeats)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=4, help="copies of each grid in the smaller launch")
    repeats, console = parser.parse_args().repeats, Console()

    speed = Table("kernel", *ARCHS, title="wave-instructions a second")
    rows = {name: {arch: WORKLOADS[name] for arch in ARCHS} for name in NAMES}
    rows["moe, Gluon peer"] = {arch: PEERS["moe", arch] for arch in ARCHS if ("moe", arch) in PEERS}
    for name, workloads in rows.items():
        timings = {arch: seconds(launcher(workload, arch), repeats) for arch, workload in workloads.items()}
        speed.add_row(name, *(f"{timings[a][1] / timings[a][0]:,.0f}" if a in timings else "" for a in ARCHS))
    console.print(speed)

    scaling = Table("workgroups", "wave-instructions", "seconds", "peak MB", title="moe on gfx950")
    launch = launcher(WORKLOADS["moe"], "gfx950")
    for count in (4 * repeats, 40 * repeats):
        elapsed, instructions = seconds(launch, count)
        workgroups = launch(1).workgroups * count
        scaling.add_row(str(workgroups), f"{instructions:,}", f"{elapsed:.2f}", f"{peak_megabytes(launch, count):.1f}")
    console.print(scaling)


if __name__ == "__main__":
    main()
