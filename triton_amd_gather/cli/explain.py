"""Run a Python script with its Triton launches on the simulator, and say what became of each gather and scatter.

Whatever the script prints goes to standard error. Tensors that it puts on "cuda" stay on the CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from .. import modes
from ..simulator import ARCHS
from . import environment
from .options import architecture
from .output import print_table, to_json
from .status import FAILED, OK, CannotRunError

Kernel = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s SCRIPT --arch ARCH [--mode MODE] [--compile-only] [--json] [-- ARGUMENT ...]"
    parser.add_argument("script", metavar="SCRIPT", type=Path, help="a Python file; its own arguments follow --")
    parser.add_argument("--arch", required=True, type=architecture, help=f"the target: {', '.join(ARCHS)}")
    parser.add_argument(
        "--mode",
        choices=modes.MODES,
        default=os.environ.get(modes.VARIABLE) or "auto",
        help=f"the gather_mode of launches that name none (default: ${modes.VARIABLE}, or else auto)",
    )
    parser.add_argument(
        "--compile-only",
        action="store_true",
        help="skip the launches, for inputs too large to simulate; the kernels' outputs stay unwritten",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")


def parse(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    split = argv.index("--") if "--" in argv else len(argv)
    arguments, unknown = parser.parse_known_args(argv[:split])
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}; the script's own go after --")
    arguments.script_arguments = argv[split + 1 :]
    return arguments


def run(arguments: argparse.Namespace) -> int:
    environment.require_backend()
    if not arguments.script.is_file():
        raise CannotRunError(f"{arguments.script} is not a file")
    if arguments.script.suffix == ".ipynb":
        raise CannotRunError(f"{arguments.script} is a notebook; call triton_amd_gather.explain in a cell instead")
    exit_code, kernels = _run_script(arguments)
    if arguments.json:
        print(to_json(arch=arguments.arch, script_exit_code=exit_code, kernels=kernels), end="")
    else:
        _print_kernels(kernels, arguments.arch)
    if exit_code:
        ending = f"was ended by signal {-exit_code}" if exit_code < 0 else f"exited with status {exit_code}"
        hint = " Under --compile-only, its checks of a kernel's output cannot pass." * arguments.compile_only
        print(f"{arguments.script} {ending}, so any later kernel is missing.{hint}", file=sys.stderr)
    return FAILED if exit_code else OK


def _run_script(arguments: argparse.Namespace) -> tuple[int, list[Kernel]]:
    """In a process of its own, so that neither its output nor its end can harm the report."""
    with tempfile.NamedTemporaryFile("r", suffix=".jsonl") as log:
        settings = [log.name, arguments.arch, "compile" if arguments.compile_only else "run"]
        host = [sys.executable, "-m", f"{__package__}.script_host", *settings]
        script = subprocess.run(
            [*host, arguments.script, *arguments.script_arguments],
            env=os.environ | {modes.VARIABLE: arguments.mode},
            stdout=sys.stderr,
        )
        return script.returncode, [json.loads(line) for line in log]


def _print_kernels(kernels: list[Kernel], arch: str) -> None:
    if not kernels:
        print("The script launched no Triton kernel.")
    # An autotuner compiles one kernel many times, mostly to the same verdicts.
    alike: dict[str, list[Kernel]] = {}
    for kernel in kernels:
        alike.setdefault(json.dumps([kernel["name"], kernel["mode"], kernel["sites"]]), []).append(kernel)
    for group in alike.values():
        name, mode, sites = (group[0][field] for field in ("name", "mode", "sites"))
        print(f'{name} on {arch}, gather_mode="{mode}"')
        print(*dict.fromkeys(map(_configuration, group)), sep="\n")
        if sites:
            rows = [(_shorten(site["location"]), site["kind"], site["lowering"], site["reason"]) for site in sites]
            print_table(("location", "kind", "lowering", "reason"), rows)
        else:
            print("No gather or scatter." if mode in ("auto", "force") else "No row view, and this mode seeks no more.")
        print()


def _configuration(kernel: Kernel) -> str:
    settings = kernel["constants"] | {option: kernel[option] for option in ("num_warps", "num_stages")}
    return "  with " + ", ".join(f"{name}={value}" for name, value in settings.items())


def _shorten(location: str) -> str:
    return location.removeprefix(os.getcwd() + os.sep)
