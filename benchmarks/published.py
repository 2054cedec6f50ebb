"""Holds the timing model to what real GPUs measured: python benchmarks/published.py [NAME ...] [--write]

With --write, each table replaces the one that has the same heading row in docs/simulator.md. It needs the corpus's
sources: see python/test/support/corpus/sources.py. Each row's ratio goes to standard error as it is worked out.
"""

import functools
import sys
from collections.abc import Sequence
from statistics import median

from tables import ROOT, Rows, main
from triton.runtime.errors import OutOfResources

from triton_amd_gather.simulator.timing.parameters import CHIPS, UNPUBLISHED

sys.path.insert(0, str(ROOT / "python" / "test"))
from support.corpus.published import ROWS, TOLERANCE, Row, microseconds
from support.corpus.winners import BATCHES, LAYERS, Layer

KINDS = {
    "gemm": "GEMM",
    "batched_gemm": "batched GEMM",
    "mla_decode": "MLA decode",
    "moe_layer": "MoE layer",
    "paged_decode": "paged decode",
    "sparse_prefill": "sparse prefill",
}


@functools.cache
def modelled(row: Row) -> tuple[float, bool]:
    """The microseconds, and whether a kernel spills."""
    launches = row.simulate()
    time, spills = microseconds(launches), any(launch.spills for launch in launches)
    print(f"{row.name:32}{row.microseconds:9.1f}{time:9.1f}{time / row.microseconds:6.2f}", file=sys.stderr)
    return time, spills


def ratio(row: Row) -> float:
    return modelled(row)[0] / row.microseconds


def _summary(rows: Sequence[Row]) -> list[str]:
    cells = []
    for held_out in False, True:
        ratios = [ratio(row) for row in rows if row.held_out == held_out]
        within = sum(abs(each - 1) <= TOLERANCE for each in ratios)
        cells += [f"{within} of {len(ratios)}", f"{median(ratios):.2f}"] if ratios else ["", ""]
    return cells


def errors() -> Rows:
    yield "target", "kernel", "fitted, within 25%", "median", "held out, within 25%", "median"
    counted = [row for row in ROWS.values() if not modelled(row)[1]]
    for arch, builder in dict.fromkeys((row.arch, row.builder) for row in counted):
        yield arch, KINDS[builder], *_summary([row for row in counted if (row.arch, row.builder) == (arch, builder)])
    yield "all", "", *_summary(counted)


def misses() -> Rows:
    yield "row", "measured, us", "modelled, us", "ratio", "role"
    for row in sorted(ROWS.values(), key=ratio):
        if abs(ratio(row) - 1) > TOLERANCE:
            time, spills = modelled(row)
            role = "spills" if spills else "held out" if row.held_out else "fitted"
            yield f"`{row.name}`", f"{row.microseconds:.1f}", f"{time:.1f}", f"{ratio(row):.2f}", role


def _name(tile: dict[str, int]) -> str:
    return f"{tile['BLOCK_SIZE_M']}x{tile['BLOCK_SIZE_N']}x{tile['BLOCK_SIZE_K']}, {tile['num_warps']} warps"


def _ranking(layer: Layer, tokens: int) -> str:
    times = []
    for tile in layer.winner(tokens), *layer.rivals(tokens):
        try:
            times.append(microseconds(layer.simulate(tokens, tile)))
        except OutOfResources:
            continue
        print(f"{layer} {tokens} {_name(tile)}: {times[-1]:.1f}", file=sys.stderr)
    return f"{1 + sum(time < times[0] for time in times)}/{len(times)}, {times[0] / min(times) - 1:.0%}"


def tiles() -> Rows:
    yield "layer", *(f"{tokens} tokens" for tokens in BATCHES)
    for name, layer in LAYERS.items():
        yield name, *(_ranking(layer, tokens) for tokens in BATCHES)


def ranges() -> Rows:
    yield "target", "parameter", "low", "its source", "high", "its source"
    for arch, parameters in UNPUBLISHED.items():
        for each in parameters:
            default = getattr(CHIPS[arch], each.name)
            low, high = (f"**{end:g}**" if end == default else f"{end:g}" for end in (each.low, each.high))
            yield arch, f"`{each.name}`", low, each.low_source, high, each.high_source


if __name__ == "__main__":
    main(__doc__, {table.__name__: ("docs/simulator.md", table) for table in (ranges, errors, misses, tiles)})
