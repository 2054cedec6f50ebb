"""Prints the tables of production kernels: python benchmarks/corpus.py [NAME ...] [--write]

Each kernel is launched by its own project's host code. Set CORPUS_AITER as python/test/support/corpus/sources.py says.
"""

import contextlib
import functools
import gc
import math
import os
import sys
import tempfile
import time
from statistics import geometric_mean
from typing import NamedTuple
from unittest import mock

from tables import ARCHS, ROOT, Rows, main
from triton.runtime.errors import OutOfResources

import triton_amd_gather as tag
from triton_amd_gather.dispatch.split import of
from triton_amd_gather.simulator.machines import MACHINES

sys.path.append(str(ROOT / "python/test"))

from support.corpus.cases import CASES
from support.corpus.launches import Launch
from support.corpus.survey import instructions

KERNELS = [name for name in CASES if not name.endswith("twin")]
HEADLINES = {
    "vllm_paged_decode_bf16": "vLLM's paged decode, 4 requests",
    "vllm_dsv4_sparse_prefill_large": "vLLM's sparse prefill",
    "sglang_moe_bf16_prefill": "SGLang's 16-bit MoE prefill",
}
GPUS = dict(zip(ARCHS, ("MI455", "MI350X, MI355X", "MI300X, MI325X"), strict=True))
STAGES = (2, 3, 4)
SIZES = ("_small", "_large")


class Times(NamedTuple):
    """Modelled microseconds of a whole launch."""

    ours: float
    best: float
    """Stock's, at its best `num_stages`."""
    shipped: float
    is_lowered: bool
    fast: float | None
    """Only for a launch that fills at most half of the chip."""
    floor: float
    bound: str
    """What sets the floor."""
    limit: str
    """What binds our launch."""


@functools.cache
def times(name: str, arch: str) -> Times | None:
    """None if the kernel has no dot and is left to stock. Raises if a result differs from stock's."""
    launch = CASES[name](arch)
    code = instructions(launch.compile("off"))
    if code == instructions(launch.compile("auto")) and not any("mfma" in line or "wmma" in line for line in code):
        return None
    shipped = launch.sampled("off")
    stocks = {tuple(code): shipped.microseconds}
    for stages in STAGES:
        with contextlib.suppress(OutOfResources):
            if (other := tuple(instructions(launch.compile("off", num_stages=stages)))) not in stocks:
                stocks[other] = launch.sampled("off", shipped, num_stages=stages).microseconds
    ours = shipped if code == instructions(launch.compile("auto")) else launch.sampled("auto", shipped)
    ours.assert_agrees_with(shipped)
    fast = None
    if 2 * math.prod(launch.grid) <= MACHINES[arch].compute_units:
        split = launch.sampled("fast", shipped) if of(launch.compile("fast")) else ours
        split.assert_agrees_with(shipped)
        fast = split.microseconds
    is_lowered = any(site.lowering != "stock" for site in tag.explain(ours.kernel))
    model, best = ours.record.model(), min(stocks.values())
    found = Times(ours.microseconds, best, shipped.microseconds, is_lowered, fast, *model.launch_floor, model.limit)
    print(name, arch, found, file=sys.stderr, flush=True)
    return found


def all_times(arch: str) -> list[Times]:
    return [found for name in KERNELS if arch in CASES[name].archs and (found := times(name, arch))]


def cell(name: str, arch: str) -> str:
    if arch not in CASES[name].archs:
        return "-"
    x = times(name, arch)
    if x is None:
        return "stock"
    text = f"{x.ours:.1f}: {x.best / x.ours:.2f} / {x.shipped / x.ours:.2f}"
    split = f"; {x.best / x.fast:.2f}" if x.fast not in (None, x.ours) else ""
    return text + split if x.is_lowered else f"stock, {text}{split}"


def speed() -> Rows:
    yield "production kernel", *ARCHS
    for name in KERNELS:
        yield f"`{name}`", *(cell(name, arch) for arch in ARCHS)


def summary(ratios: list[float]) -> str:
    return f"{geometric_mean(ratios):.2f}x, {sum(ratio < 0.97 for ratio in ratios)} behind"


def means() -> Rows:
    yield "target", "launches", "lowered", "over stock at its best", "over stock as shipped"
    for arch in ARCHS:
        found = all_times(arch)
        counts = len(found), sum(x.is_lowered for x in found)
        yield (
            arch,
            *map(str, counts),
            summary([x.best / x.ours for x in found]),
            summary([x.shipped / x.ours for x in found]),
        )


def small() -> Rows:
    yield "target", "small launches", "`auto` over stock at its best", "`fast` over stock at its best"
    for arch in ARCHS:
        found = [(x.best / x.ours, x.best / x.fast) for x in all_times(arch) if x.fast]
        yield arch, str(len(found)), *(summary(list(ratios)) for ratios in zip(*found, strict=True))


def large_by_bytes(arch: str) -> dict[str, Times]:
    """The launches that fill over half of the chip, and whose floor of at least 10 us is set by their bytes."""
    found = {name: times(name, arch) for name in KERNELS if arch in CASES[name].archs}
    return {name: x for name, x in found.items() if x and not x.fast and x.bound != "matrix" and x.floor >= 10}


def floors() -> Rows:
    yield "target", "large launches that bytes bind", "stock at its best, % of the floor", "`auto`, % of the floor"
    for arch in ARCHS:
        found = large_by_bytes(arch).values()
        shares = [x.floor / x.best for x in found], [x.floor / x.ours for x in found]
        yield arch, str(len(found)), *(f"{100 * geometric_mean(each):.0f}" for each in shares)


def furthest() -> Rows:
    yield "launch", "target", "`auto`, % of the floor", "what binds it"
    found = [(x.floor / x.ours, name, arch, x.limit) for arch in ARCHS for name, x in large_by_bytes(arch).items()]
    for share, name, arch, limit in sorted(found)[:5]:
        yield f"`{name}`", arch, f"{100 * share:.0f}", limit


def headline() -> Rows:
    yield "kernel", "GPU", "stock, µs", "`auto`, µs", "`fast`, µs", "speed-up"
    for name, title in HEADLINES.items():
        for arch in ARCHS:
            x = times(name, arch)
            figures = (f"{time:.1f}" for time in (x.best, x.ours, x.fast or x.ours))
            ratios = dict.fromkeys(f"{x.best / time:.1f}x" for time in (x.ours, x.fast or x.ours))
            yield title if arch == ARCHS[0] else "", f"{GPUS[arch]} ({arch})", *figures, ", ".join(ratios)


def twins() -> Rows:
    yield "kernel on gfx1250", "aiter's Gluon, µs", "ours, µs", "speed-up"
    for name in (name for name in KERNELS if f"{name}_twin" in CASES):
        theirs, ours = CASES[f"{name}_twin"]("gfx1250").sampled("off").microseconds, times(name, "gfx1250").ours
        yield f"`{name}`", f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}x"


def cold(launch: Launch, mode: str) -> float:
    """The CPU seconds of a compile. The inputs and earlier kernels are kept from the garbage collector's rounds."""
    gc.collect()
    gc.freeze()
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        start = time.process_time()
        launch.compile(mode)
        return time.process_time() - start


def compile_times() -> Rows:
    yield "target", "stock, CPU seconds", "`auto`", "ratio", "largest ratio"
    found: dict[str, list[tuple[float, float, str]]] = {arch: [] for arch in (*ARCHS, "all")}
    for arch in ARCHS:
        for name in (name for name in KERNELS if arch in CASES[name].archs and not name.endswith(SIZES)):
            launch = CASES[name](arch)
            found[arch].append((cold(launch, "off"), cold(launch, "auto"), name))
        found["all"] += found[arch]
    for arch, times in found.items():
        stock, ours = (sum(each[n] for each in times) for n in (0, 1))
        ratio, worst = max((auto / off, name) for off, auto, name in times)
        yield arch, f"{stock:.0f}", f"{ours:.0f}", f"{ours / stock:.2f}", f"{ratio:.1f}, `{worst}`"


TABLES = {
    "headline": ("README.md", headline),
    "speed": ("docs/performance.md", speed),
    "means": ("docs/performance.md", means),
    "small": ("docs/performance.md", small),
    "floors": ("docs/performance.md", floors),
    "furthest": ("docs/performance.md", furthest),
    "twins": ("docs/performance.md", twins),
    "compile": ("docs/performance.md", compile_times),
}

if __name__ == "__main__":
    main(__doc__, TABLES)
