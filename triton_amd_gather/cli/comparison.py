"""The benchmark's cases, and the comparison of stock, ours and the peer on one of them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

from triton.runtime.errors import OutOfResources

from ..compat.archs import family
from ..report import explain
from ..workloads import PEERS, WORKLOADS, Workload
from .measure import Counts, run_simulated, time_on_gpu
from .output import summarize

TILES = 16


@dataclass(frozen=True)
class Benchmark:
    workload: str
    overrides: Mapping[str, int] = field(default_factory=dict)
    """Tile sizes that do not change the grid, and launch options. A peer is written for one set, so it sits out."""


BENCHMARKS = {
    "moe": Benchmark("moe"),
    "moe_k32": Benchmark("moe", {"BK": 32}),
    "moe_k128_w8": Benchmark("moe", {"BK": 128, "num_warps": 8}),
    "moe_i64_kmask": Benchmark("moe_i64_kmask"),
    "paged_decode_p1": Benchmark("paged_decode_p1"),
    "paged_decode_p16": Benchmark("paged_decode_p16"),
    "paged_decode_n32_w2": Benchmark("paged_decode_p16", {"BN": 32, "num_warps": 2}),
    "paged_decode_big": Benchmark("paged_decode_p16_big"),
    "paged_prefill_p16": Benchmark("paged_prefill_p16"),
    "paged_prefill_w8": Benchmark("paged_prefill_p16", {"num_warps": 8}),
    "sparse": Benchmark("sparse"),
    "sparse_n128": Benchmark("sparse", {"BN": 128}),
    "mxfp4": Benchmark("mxfp4"),
    "embedding_bag": Benchmark("embedding_bag"),
}


@dataclass(frozen=True)
class Variant(Counts):
    num_stages: int
    sites: list[dict[str, str]]
    modelled_cycles: list[float]
    """For each workgroup, in each of the model's scenarios."""
    measured_microseconds: float | None

    @property
    def mean_cycles(self) -> float:
        return geometric_mean(self.modelled_cycles)


@dataclass(frozen=True)
class Comparison:
    name: str
    arch: str
    stock: list[Variant]
    """One for each num_stages that fits in LDS."""
    ours: Variant | None
    peer: Variant | None
    errors: list[str]

    def triple(self, figure: str) -> tuple[float | None, ...]:
        """One figure of stock, ours and the peer. Stock's is its least over num_stages."""
        stock = (getattr(variant, figure) for variant in self.stock)
        best = min((value for value in stock if value is not None), default=None)
        return best, *(getattr(variant, figure) if variant else None for variant in (self.ours, self.peer))

    def modelled_speedup(self, variant: Variant | None) -> tuple[float, float] | None:
        """The least and the greatest over the scenarios, against the stock variant with the fewest mean cycles."""
        if not (variant and self.stock):
            return None
        best = min(self.stock, key=lambda stock: stock.mean_cycles)
        ratios = [theirs / own for theirs, own in zip(best.modelled_cycles, variant.modelled_cycles, strict=True)]
        return min(ratios), max(ratios)


def compare(name: str, arch: str, mode: str, stages: Sequence[int], on_gpu: bool) -> Comparison:
    """Every variant's result is checked before its figures are taken."""
    benchmark, errors = BENCHMARKS[name], list[str]()
    plain = WORKLOADS[benchmark.workload]

    def attempt(who: str, workload: Workload, **options: Any) -> Variant | None:
        try:
            return _measure(workload, arch, on_gpu, {**benchmark.overrides, **options})
        except Exception as error:
            too_large = isinstance(error, OutOfResources) and (who != "ours" or not stock)
            errors.extend([] if too_large else [f"{who}: {summarize(error)}"])
            return None

    tried = (attempt(f"stock with num_stages={n}", plain, gather_mode="off", num_stages=n) for n in stages)
    stock = [variant for variant in tried if variant]
    ours = attempt("ours", plain, gather_mode=mode)
    gluon = None if benchmark.overrides else PEERS.get((benchmark.workload, family(arch)))
    peer = attempt("peer", gluon, gather_mode="off") if gluon else None
    return Comparison(name, arch, stock, ours, peer, errors)


def _measure(workload: Workload, arch: str, on_gpu: bool, options: dict[str, Any]) -> Variant:
    case = workload.make(tiles=TILES)
    run, launch = run_simulated(workload, case, arch, **options)
    return Variant(
        **asdict(Counts.of(launch, workload.gathered[0])),
        num_stages=run.kernel.metadata.num_stages,
        sites=[asdict(site) for site in explain(run.kernel)],
        modelled_cycles=list(launch.model().cycles.values()),
        measured_microseconds=time_on_gpu(workload, case, **options) if on_gpu else None,
    )
