"""Find the fastest way to run each gather kernel of a script, and save that in a tuning file.

On an AMD GPU the times are measured. Elsewhere the script runs on the simulator, and they are modelled. Every result is
checked, and the script's tensors are left alone. TRITON_AMD_GATHER_TUNING=FILE then applies the file.
Progress, and whatever the script prints, go to standard error.
"""

import argparse

from ..compat.mode_names import CHOOSING, SKIP_VARIABLE, TUNING_VARIABLE, VARIABLE
from ..dispatch import tuning_file
from ..simulator import ARCHS
from ..status import FAILED, INTERRUPTED, OK, CannotRunError
from ..suites import environment
from ..tuning.search import SECONDS
from ..tuning.tuner import Tuner
from .common import scripts
from .common.options import architecture, output_file
from .common.output import print_table, to_json
from .common.scripts import Record, parse

__all__ = ["add_arguments", "parse", "run"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = scripts.USAGE.format("--out FILE [--arch ARCH] [--mode MODE] [--seconds N] [--full] [--json]")
    scripts.add_arguments(parser)
    parser.add_argument("--out", required=True, type=output_file, metavar="FILE", help="the file to make or add to")
    parser.add_argument("--arch", type=architecture, help=f"the target: {', '.join(ARCHS)} (default: this GPU)")
    parser.add_argument("--mode", choices=CHOOSING, default="auto", help="with fast, loops may be split too")
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, metavar="N", help="the time for each search (default: %(default)s)"
    )
    parser.add_argument("--full", action="store_true", help="simulate every workgroup, however long that takes")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")


def run(arguments: argparse.Namespace) -> int:
    environment.require_backend()
    gpu, path = environment.amd_gpu(), arguments.out.resolve()
    if (arch := arguments.arch or gpu) is None:
        raise CannotRunError(f"there is no AMD GPU here, so name one to simulate with --arch: {', '.join(ARCHS)}")
    if not arguments.seconds >= 0:
        raise CannotRunError("--seconds must not be negative")
    try:
        if path.exists():
            tuning_file.read(path)
    except tuning_file.TuningFileError as error:
        raise CannotRunError(f"{error}. It was left as it is; mend it, or name another") from None
    exit_code, records = scripts.run(
        arguments,
        {VARIABLE: arguments.mode, TUNING_VARIABLE: "", SKIP_VARIABLE: ""},
        action=f"{Tuner.__module__}.Tuner",
        arch=None if arch == gpu else arch,
        full=arguments.full,
        out=str(path),
        mode=arguments.mode,
        seconds=arguments.seconds,
    )
    # A launch's record is written again whenever a later launch of its kernel changes the winner.
    tuned = {repr([each[key] for key in _KEY]): each for each in records if "microseconds" in each}
    launches, notes = list(tuned.values()), [each for each in records if "note" in each]
    time_is = "measured" if arch == gpu else "modelled"
    if arguments.json:
        print(to_json(arch=arch, time_is=time_is, script_exit_code=exit_code, launches=launches, notes=notes), end="")
    elif launches or notes:
        _print_report(
            launches, notes, f"measured on this {arch}" if arch == gpu else f"modelled for {arch}, not measured"
        )
        print(f"\nTo apply it: export {TUNING_VARIABLE}={path}" if launches else "")
    is_cut_short = any("unfinished" in each for each in records)
    if exit_code:
        hint = "That is expected if it checks the output of a launch that was stopped early." if is_cut_short else ""
        scripts.report_failure(arguments, exit_code, hint)
    elif not launches and not notes:
        raise CannotRunError(f"{arguments.script} launched no Triton kernel with a gather, so there is nothing to tune")
    if exit_code == INTERRUPTED:
        return INTERRUPTED
    return FAILED if exit_code and not is_cut_short else OK


_KEY = ("name", "constants", "tensors", "workgroups")


def _print_report(launches: list[Record], notes: list[Record], source: str) -> None:
    print(f"Microseconds of each whole launch, {source}.\n")
    rows, lines = [], [f"{each['name']} was not tuned: {each['note']}" for each in notes]
    for launch in launches:
        name, times = launch["name"], launch["microseconds"]
        cells = (times[who] and f"{times[who]:,.1f}" for who in ("launched", "stock", "default", "ours"))
        gain = f"{times['launched'] / times['winner']:.2f}x"
        rows.append((name, f"{launch['workgroups']:,}", *cells, gain, launch["limit"]))
        who = "stock" if launch["mode"] == "off" else launch["mode"]
        where = f"{name}, {launch['workgroups']:,} workgroups"
        lines.append(f"{where}: {who}{' with ' + launch['choice'] if launch['choice'] else ''}")
        if times["winner"] > min(times["stock"], times["ours"] or times["stock"]) * 1.02:
            lines.append(f"{where}: it takes {times['winner']:,.1f} us, as it must give the bits of the other launches")
        if not launch["is_complete"]:
            lines.append(f"{where}: the search was cut short; --seconds gives it more time")
        lines += (f"{where}: {each} gave other results than stock, and was left out" for each in launch["wrong"])
    if rows:
        headers = "kernel", "workgroups", "stock", "stock's best", "untuned", "ours", "speed-up", "bound by"
        print_table(headers, rows, numeric=range(1, 7))
    print("", *lines, sep="\n")
