"""Compare our results with stock Triton's and with a reference, and probe what the lowering assumes about the hardware.

It runs on the AMD GPU if there is one, and else on the simulator. Attach the JSON file that it writes to a bug report.
"""

import argparse
import contextlib
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..compat.archs import family
from ..report import explain
from ..simulator import ARCHS, HazardError, simulate
from ..tooling import environment
from ..tooling.options import architecture, output_file, select
from ..tooling.output import summarize, to_json
from ..tooling.status import FAILED, OK, CannotRunError
from ..workloads import Run, Workload
from ..workloads.conformance import CONFORMANCE
from ..workloads.probes import PROBES

_NAMES = (*CONFORMANCE, *PROBES)


@dataclass
class Result:
    name: str
    arch: str
    assumption: str | None
    status: str = "started"
    """"passed", "failed" or "stock_hazard". A dead process leaves the case that killed it as "started"."""
    errors: dict[str, str] = field(default_factory=dict)
    sites: list[dict[str, str]] = field(default_factory=list)
    largest_difference_from_stock: float | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Cases: {', '.join(_NAMES)}."
    parser.add_argument("--arch", nargs="+", type=architecture, help="simulate these targets, even if there is a GPU")
    parser.add_argument("--only", nargs="+", metavar="CASE", default=["*"], help="names, or patterns such as 'tdm_*'")
    parser.add_argument(
        "--report",
        type=output_file,
        default="triton-amd-gather-check.json",
        metavar="FILE",
        help="where the JSON goes (default: %(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    names, obstacle = select(_NAMES, arguments.only), environment.obstacle()
    gpu = None if arguments.arch else environment.amd_gpu()
    archs = [gpu] if gpu else list(dict.fromkeys(arguments.arch or ARCHS[::-1]))
    header = {
        "versions": environment.installed_versions(),
        "ran_on": "gpu" if gpu else "simulator",
        "targets": archs,
        "backend_active": obstacle is None,
    }
    _print_header(header)
    cases = [(name, arch) for arch in archs for name in names if _applies(name, arch)]
    if obstacle:
        _write(arguments.report, header, [])
        raise CannotRunError(obstacle)
    if not cases:
        raise CannotRunError(f"no case that --only names runs on {', '.join(archs)}")
    results = []
    for name, arch in cases:
        result = Result(name, arch, PROBES[name].assumption if name in PROBES else None)
        results.append(result)
        _write(arguments.report, header, results)
        print(f"{arch:8} {name:{max(map(len, names))}}  ", end="", flush=True)
        with contextlib.nullcontext() if gpu else simulate(arch):
            _check(PROBES[name].workload if name in PROBES else CONFORMANCE[name], result)
        _print_result(result)
    untested = _untested(results)
    _write(arguments.report, header | {"nothing_lowered_on": list(untested)}, results)
    count = Counter(result.status for result in results)
    print(f"\n{count['passed']} passed and {count['failed']} failed on the {'GPU' if gpu else 'simulator'}.")
    if count["stock_hazard"]:
        print(f"In {count['stock_hazard']} more, ours matches the reference and stock Triton's kernel has a hazard.")
    for arch, reason in untested.items():
        print(f"NOT PASSED: nothing was lowered on {arch}, so only stock Triton was tested. {reason}")
    print(f"The report is in {arguments.report}.")
    return FAILED if count["failed"] or untested else OK


def _applies(name: str, arch: str) -> bool:
    return name in CONFORMANCE or family(arch) in PROBES[name].archs


def _untested(results: list[Result]) -> dict[str, str]:
    """The targets on which no case got our lowering, with the commonest reason."""
    untested = {}
    for arch in dict.fromkeys(result.arch for result in results):
        sites = [site for result in results if result.arch == arch for site in result.sites]
        if all(site["lowering"] == "stock" for site in sites):
            reasons = Counter(site["reason"] for site in sites).most_common(1)
            untested[arch] = f"The reason: {reasons[0][0] if reasons else 'no kernel had a gather or scatter'}."
    return untested


def _check(workload: Workload, result: Result) -> None:
    runs: dict[str, Run] = {}
    hazard = False
    for who, mode in (("stock", "off"), ("ours", "force")):
        try:
            runs[who] = workload.run(environment.torch_device(), gather_mode=mode)
            runs[who].check()
        except Exception as error:
            result.errors[who] = summarize(error)
            hazard |= isinstance(error, HazardError)
    if "ours" in runs:
        result.sites = [asdict(site) for site in explain(runs["ours"].kernel)]
        if result.assumption and all(site["lowering"] == "stock" for site in result.sites):
            result.errors.setdefault("ours", "the probe got no DMA, so it has tested nothing")
    if len(runs) == 2:
        difference = (runs["ours"].output.double() - runs["stock"].output.double()).abs().max()
        result.largest_difference_from_stock = float(difference) if difference.isfinite() else None
    if hazard and "ours" not in result.errors:
        result.status = "stock_hazard"
    else:
        result.status = "failed" if result.errors else "passed"


def _print_header(header: dict[str, Any]) -> None:
    print(", ".join(f"{name} {version}" for name, version in header["versions"].items() if version))
    print(f"Backend: {'active' if header['backend_active'] else 'NOT active'}")
    print(f"Target: {', '.join(header['targets'])}, on the {'GPU' if header['ran_on'] == 'gpu' else 'simulator'}")
    if header["ran_on"] == "simulator":
        print("The simulator makes the same assumptions as the lowering, so only a GPU can confirm a probe.")
    print(flush=True)


def _print_result(result: Result) -> None:
    lowerings = ", ".join(dict.fromkeys(site["lowering"] for site in result.sites))
    failed = result.status == "failed"
    print(f"{'FAILED' if failed else result.status}  {lowerings}".rstrip())
    if failed and result.assumption:
        print(f"    assumed: {result.assumption}")
    for who, error in result.errors.items():
        print(f"    {who}: {error}")


def _write(path: Path, header: dict[str, Any], results: list[Result]) -> None:
    path.write_text(to_json(**header, results=[asdict(result) for result in results]))
