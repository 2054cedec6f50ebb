"""Prints the table of production kernels in docs/performance.md: python benchmarks/corpus.py [--write | --compile]

Each kernel is launched by its own project's host code. Set CORPUS_AITER as python/test/support/corpus/sources.py says.
"""

import argparse
import gc
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from unittest import mock

from tables import ARCHS, ROOT, Rows, joined, publish

from triton_amd_gather.tooling.status import hush_triton

sys.path.append(str(ROOT / "python/test"))

from support.corpus.cases import CASES
from support.corpus.launches import Launch
from support.corpus.survey import Outcome, compare

KERNELS = [name for name in CASES if not name.endswith("twin")]
ROUNDS = 3


def ratios(values: Iterable[float]) -> str:
    return joined(list(values), ".2f")


def cell(outcome: Outcome) -> str:
    return "stock" if outcome.runs_stock or not outcome.speedups else ratios(outcome.speedups.values())


def against_twin(name: str, outcome: Outcome) -> str:
    """A twin may have other tiles, and so another grid: this compares the cycles of all workgroups."""
    if f"{name}_twin" not in CASES or not outcome.cycles:
        return ""
    ours, twin = CASES[name](ARCHS[0]), CASES[f"{name}_twin"](ARCHS[0])
    theirs = twin.run("off")[0].model().cycles
    return ratios(theirs[regime] * twin.workgroups / (outcome.cycles[regime] * ours.workgroups) for regime in theirs)


def speed() -> Rows:
    yield "production kernel", *ARCHS, "gfx1250, over aiter's Gluon twin"
    for name in KERNELS:
        outcomes = {arch: compare(CASES[name](arch)) for arch in ARCHS if arch in CASES[name].archs}
        twin = against_twin(name, outcomes[ARCHS[0]]) if ARCHS[0] in outcomes else ""
        yield f"`{name}`", *(cell(outcomes[arch]) if arch in outcomes else "-" for arch in ARCHS), twin


def cold(launch: Launch, mode: str) -> float:
    """The CPU seconds of a compile. The inputs and earlier kernels are kept from the garbage collector's rounds."""
    launch.kernel.device_caches.clear()
    gc.collect()
    gc.freeze()
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        start = time.process_time()
        launch.compile(mode)
        return time.process_time() - start


def compile_times() -> Rows:
    yield "target", "stock, CPU seconds", "`auto`", "ratio", "largest ratio"
    for arch in ARCHS:
        times: dict[str, list[float]] = {}
        for name in (name for name in KERNELS if arch in CASES[name].archs):
            launch = CASES[name](arch)
            rounds = [(cold(launch, "off"), cold(launch, "auto")) for _ in range(ROUNDS)]
            times[name] = [min(each) for each in zip(*rounds, strict=True)]
        stock, ours = map(sum, zip(*times.values(), strict=True))
        ratio, worst = max((auto / off, name) for name, (off, auto) in times.items())
        yield arch, f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.2f}", f"{ratio:.1f}, `{worst}`"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile", action="store_true", help="the table of compile times instead")
    parser.add_argument("--write", action="store_true", help="also put the table in its page")
    arguments = parser.parse_args()
    hush_triton()
    publish((compile_times if arguments.compile else speed)(), "docs/performance.md" if arguments.write else None)
