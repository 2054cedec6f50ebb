"""Prints the workloads' tables in docs/performance.md: python benchmarks/tables.py [NAME ...] [--write]

With --write, each replaces the table that has the same heading row in its page. All figures come from the simulator.
"""

import argparse
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from triton_amd_gather.compat.mode_names import LAZY_VARIABLE
from triton_amd_gather.simulator.timing.parameters import REGIMES
from triton_amd_gather.status import hush_triton
from triton_amd_gather.suites.benchmarks import BENCHMARKS, Comparison, compare
from triton_amd_gather.workloads import SHIPPED_TILES

ROOT = Path(__file__).parents[1]
ARCHS = ("gfx1250", "gfx950", "gfx942")
MAIN = ("sparse", "paged_decode_p16", "moe")
Rows = Iterator[Sequence[str]]


def our_stages(name: str, arch: str) -> int:
    return BENCHMARKS[name].stages.get(arch, 2)


@functools.cache
def compared(name: str, arch: str, tuned: bool) -> Comparison:
    """Stock has our num_stages, or if `tuned` its best."""
    result = compare(name, arch, "auto", (2, 3, 4) if tuned else (our_stages(name, arch),), on_gpu=False)
    if result.errors:
        raise SystemExit(f"{name} on {arch}: {result.errors}")
    return result


def joined(values: Sequence[float | None], form: str) -> str:
    return " / ".join("-" if value is None else format(value, form) for value in values)


def speedups(result: Comparison) -> str:
    ratios = joined([result.launch_speedup, *(result.speedup(result.ours, name) for name in ("hbm", "cached"))], ".2f")
    return f"{result.triple('modelled_microseconds')[1]:.1f}: {ratios}"


def main_cases() -> Iterator[Comparison]:
    return (compared(name, arch, name in MAIN) for name in (*MAIN, "moe_256x256x64") for arch in ARCHS)


def floors() -> Rows:
    yield "workload", "target", *(f"`{regime}`, % of the floor" for regime in REGIMES)
    for result in main_cases():
        variants = result.best_stock, result.ours, result.peer
        shares = ([result.share_of_floor(variant, regime) for variant in variants] for regime in REGIMES)
        yield f"`{result.name}`", result.arch, *(joined(each, ".0%").replace("%", "") for each in shares)


def breadth(heading: str, names: Sequence[str]) -> Rows:
    yield heading, *ARCHS
    for name in names:
        cells = (speedups(compared(name, arch, False)) for arch in ARCHS)
        yield f"`{name}`", *cells


OTHERS = [name for name in BENCHMARKS if name not in MAIN and name not in SHIPPED_TILES]
TABLES = {
    "floors": ("docs/performance.md", floors),
    "main": ("docs/performance.md", functools.partial(breadth, "workload", MAIN)),
    "tiles": ("docs/performance.md", functools.partial(breadth, "MoE tile", list(SHIPPED_TILES))),
    "others": ("docs/performance.md", functools.partial(breadth, "benchmark", OTHERS)),
}


def publish(rows: Rows, page: str | None) -> None:
    heading, *body = (f"| {' | '.join(row)} |\n".replace("|  |", "| |") for row in rows)
    table = heading + "|---" * heading.count(" |") + "|\n" + "".join(body)
    print(table, flush=True)
    if page:
        text = (ROOT / page).read_text(encoding="utf-8")
        old = re.search(rf"(?m)^{re.escape(heading)}(?:\|.*\n)*", text)
        if old is None:
            raise SystemExit(f"{page} has no table with the heading {heading}")
        (ROOT / page).write_text(text.replace(old[0], table), encoding="utf-8")


def main(description: str, tables: dict[str, tuple[str, Callable[[], Rows]]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(tables)} (default: all)")
    parser.add_argument("--write", action="store_true", help="also put the tables in their pages")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - tables.keys():
        parser.error(f"no table is named {', '.join(unknown)}")
    hush_triton()
    os.environ[LAZY_VARIABLE] = "1"
    for name in arguments.names or tables:
        page, rows = tables[name]
        publish(rows(), page if arguments.write else None)


if __name__ == "__main__":
    main(__doc__, TABLES)
