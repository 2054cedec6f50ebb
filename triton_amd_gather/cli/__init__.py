"""The `triton-amd-gather` command. Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import atexit
import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from unittest import mock

from .. import __version__
from ..compat.mode_names import LAZY_VARIABLE
from ..compat.triton.shutdown import forget_kernels
from ..compat.versions import require_triton
from ..status import CANNOT_RUN, INTERRUPTED, CannotRunError, hush_triton

_PROGRAM = "triton-amd-gather"
_COMMANDS = {
    "demo": "run paged attention on each target, stock beside ours",
    "compare": "run a script's kernels with our lowering and without, and say which to use",
    "tune": "find the fastest way to run each of a script's kernels, and save it in a file",
    "explain": "run a script on the simulator, and say what became of each gather and scatter",
    "bench": "compare stock, ours and Gluon peers over the workloads",
    "check": "test the results, and the lowering's assumptions about the hardware",
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        description="Pipelined DMA for Triton's gathers and scatters on AMD GPUs.",
        epilog="Exit status: 0 on success, 1 for a wrong result or a failed script, 2 if the command cannot run.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    # Only the first word, so that --help and --version need no Triton.
    name = parser.parse_args(argv[:1]).command
    try:
        # No command serves requests, so none needs a binary before a launch does.
        with warnings.catch_warnings(), mock.patch.dict(os.environ, {LAZY_VARIABLE: "1"}):
            hush_triton()
            return _run(name, argv[1:])
    except CannotRunError as error:
        print(f"{_PROGRAM} {name}: error: {error}", file=sys.stderr)
        return CANNOT_RUN
    except KeyboardInterrupt:
        return INTERRUPTED


def _run(name: str, argv: list[str]) -> int:
    try:
        require_triton()
    except ModuleNotFoundError as error:
        raise CannotRunError(str(error)) from None
    atexit.register(forget_kernels)
    command = importlib.import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(prog=f"{_PROGRAM} {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    return int(command.run(getattr(command, "parse", argparse.ArgumentParser.parse_args)(parser, argv)))
