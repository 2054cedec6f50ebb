"""Holds the default rule to the search, and to launches that it was not written for: python benchmarks/rule.py

It needs the corpus's sources, as corpus.py does. Each launch's figures go to standard error as they are worked out.
"""

import functools
import sys
import time
from itertools import cycle
from statistics import geometric_mean
from typing import NamedTuple

from corpus import CASES, KERNELS, summary
from support.corpus.launches import Launch
from support.corpus.others import OTHERS
from support.corpus.survey import compare, instructions
from tables import ARCHS, Rows, main
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources

import triton_amd_gather as tag
from triton_amd_gather.simulator import HazardError
from triton_amd_gather.tuning.search import SECONDS, Search, fastest
from triton_amd_gather.tuning.trials import OnSimulator

STEPS = ("BLOCK_SIZE_K", "BLOCK_K", "TILE_SIZE", "ChunkK", "BLOCK_N")
"""The names that the corpus has for the length of a loop's step. A kernel's is the first that it has."""
CHANGES = ("half the warps", "twice the step", "half the step", "twice the warps")


def with_dots(arch: str, stride: int, first: int = 0) -> list[str]:
    """Every so many of the launches. Each target starts at another."""
    names = [name for name in KERNELS if arch in CASES[name].archs and not name.endswith("huge")]
    names = [name for name in names if not any(word in name for word in ("reshape", "mamba", "scattermoe"))]
    return names[(first + ARCHS.index(arch)) % stride :: stride]


def changed(launch: Launch, change: str) -> dict[str, int]:
    step = next((name for name in STEPS if name in launch.kwargs), None)
    name = step if step and change.endswith("step") else "num_warps"
    value = launch.kwargs.get(name, 4)
    grows = value == 1 or (change.startswith("twice") and (name, value) != ("num_warps", 8))
    return {name: value * 2 if grows else value // 2}


@functools.cache
def variant(name: str, arch: str, change: str) -> tuple[float, str] | None:
    """The speed-up of `auto` over stock with one option changed, and that option. None if stock does not run so."""
    launch = CASES[name](arch)
    options = changed(launch, change)
    try:
        stock = launch.sampled("off", **options)
    except (OutOfResources, HazardError, CompilationError):
        return None
    is_same = instructions(stock.kernel) == instructions(launch.compile("auto", **options))
    ours = stock if is_same else launch.sampled("auto", stock, **options)
    ours.assert_agrees_with(stock)
    found = stock.microseconds / ours.microseconds, ", ".join(f"{key}={value}" for key, value in options.items())
    print(name, arch, found, file=sys.stderr, flush=True)
    return found


def variants() -> Rows:
    yield "target", "variants", "over stock with the same options", "the worst"
    for arch in ARCHS:
        pairs = zip(with_dots(arch, 2, first=1), cycle(CHANGES))
        tried = ((name, variant(name, arch, change)) for name, change in pairs)
        found = [(*result, name) for name, result in tried if result]
        ratio, options, name = min(found)
        yield arch, str(len(found)), summary([each[0] for each in found]), f"{ratio:.2f}x, `{name}` with `{options}`"


@functools.cache
def other(name: str, arch: str) -> float:
    found = float(compare(OTHERS[name](arch)).speedup)
    print(name, arch, found, file=sys.stderr, flush=True)
    return found


def others() -> Rows:
    yield "target", "other launches", "over stock as shipped", "the worst"
    for arch in ARCHS:
        found = {name: other(name, arch) for name in OTHERS if arch in OTHERS[name].archs}
        worst = min(found, key=found.__getitem__)
        yield arch, str(len(found)), summary(list(found.values())), f"{found[worst]:.2f}x, `{worst}`"


class Tuned(NamedTuple):
    """Modelled microseconds."""

    auto: float
    alike: float
    """The best that the search finds at the launch's own `num_warps`."""
    stock: float
    """Stock's best, at any of the options that the search varies."""
    best: float
    choice: str
    seconds: float


@functools.cache
def tuned(name: str, arch: str) -> Tuned:
    launch, start = CASES[name](arch), time.monotonic()
    call = launch.call("auto")
    with tag.simulate(arch) as simulation:
        search = Search(OnSimulator(simulation, full=False), call, "auto", lambda _: None)
        search.run(SECONDS, None)
    seconds, warps = time.monotonic() - start, search.launched.family.num_warps
    assert not search.wrong, search.wrong
    auto = next(each for each in search.found if each.candidate == search.default)
    alike = fastest(each for each in search.found if each.candidate.family.num_warps == warps)
    best = fastest(search.found)
    times = (each.time.microseconds for each in (auto, alike, search.best(is_stock=True), best))
    found = Tuned(*times, best.candidate.differences(search.launched), seconds)
    print(name, arch, found, file=sys.stderr, flush=True)
    return found


def all_tuned(arch: str) -> dict[str, Tuned]:
    return {name: tuned(name, arch) for name in with_dots(arch, 10)}


def search() -> Rows:
    yield "target", "launches", "`auto` over the best at its warps", "tuned over tuned stock"
    for arch in ARCHS:
        found = all_tuned(arch).values()
        ratios = [x.alike / x.auto for x in found], [x.stock / x.best for x in found]
        means = (f"{geometric_mean(each):.2f}x" for each in ratios)
        yield arch, str(len(found)), *means


if __name__ == "__main__":
    main(__doc__, {table.__name__: ("docs/performance.md", table) for table in (variants, others, search)})
