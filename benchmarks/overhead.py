"""What the package adds to `import triton`, a launch and a cold compile: python benchmarks/overhead.py

Each figure is the least CPU time over several fresh processes. "Stock" is this environment with our entry point hidden.
"""

import argparse
import importlib.metadata
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from unittest import mock

NAMES = ("moe", "paged_decode_p16", "sparse", "mxfp4")
ARCHS = ("gfx1250", "gfx950")
SIZES = (3, 30)
GROWTH = {"loops": "gather loops", "gathers": "gathers in one loop"}
LAUNCHES = 20_000

Seconds = dict[str, float]


def cpu_seconds(action: Callable[[], object]) -> float:
    start = time.process_time()
    action()
    return time.process_time() - start


def seconds_in_our_code(action: Callable[[], object]) -> float:
    """Samples the stack. A call into libtriton counts for whoever made it, unless it runs the stock passes."""
    import triton

    import triton_amd_gather

    ours, theirs = (str(Path(module.__file__).parent) + os.sep for module in (triton_amd_gather, triton))
    total, last = 0.0, time.thread_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal total, last
        while frame and not frame.f_code.co_filename.startswith((ours, theirs)):
            frame = frame.f_back
        file, now = frame.f_code.co_filename if frame else "", time.thread_time()
        total += (now - last) * (file.startswith(ours) and not file.endswith("stock_passes.py"))
        last = now

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
    try:
        action()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return total


def time_import() -> Seconds:
    return {"import triton": cpu_seconds(lambda: __import__("triton"))}


def time_launch() -> Seconds:
    """All of Triton's launch path but the driver call."""
    from triton_amd_gather import simulate
    from triton_amd_gather.compat.triton.kernel_watch import watching
    from triton_amd_gather.compat.triton.offline import AlignedBuffer
    from triton_amd_gather.workloads import WORKLOADS

    moe = WORKLOADS["moe"]
    case = moe.make()
    arguments = [AlignedBuffer(x.dtype) if hasattr(x, "dtype") else x for x in case.args.values()]
    launch = moe.fn[case.grid]

    def launch_many() -> None:
        for _ in range(LAUNCHES):
            launch(*arguments, **case.consts)

    with simulate("gfx950"), watching(lambda call, launch: None):
        return {"one launch": min(cpu_seconds(launch_many) for _ in range(5)) / LAUNCHES}


def time_dispatch() -> Seconds:
    """What a kernel with several binaries spends on finding the launch's, with a launcher that does nothing."""
    from triton_amd_gather import simulate
    from triton_amd_gather.compat.triton.kernel_watch import watching
    from triton_amd_gather.dispatch import dispatcher
    from triton_amd_gather.workloads import WORKLOADS

    def idle(*_: object) -> None:
        pass

    def least_of(call: Callable[..., None], given: tuple[object, ...]) -> float:
        return min(cpu_seconds(lambda: [call(*given) for _ in range(LAUNCHES)]) for _ in range(5)) / LAUNCHES

    times, calls = {}, []
    with simulate("gfx950"), watching(lambda call, _: calls.append(call)):
        for name, title in ("paged_decode_p16", "by its size"), ("moe", "by its size and a guard"):
            WORKLOADS[name].run()
            given = *calls[-1].grid, *[None] * 6, *calls[-1].arguments
            with mock.patch.object(dispatcher, "_launcher", lambda _: idle):
                times[f"finding a binary {title}"] = least_of(calls[-1].kernel.dispatch, given) - least_of(idle, given)
    return times


def time_compiles() -> Seconds:
    """The first kernel is a dense GEMM. It takes the costs that a process pays once."""
    from triton_amd_gather.compat.triton.offline import AlignedBuffer, compile_for
    from triton_amd_gather.workloads import WORKLOADS

    def compiler(name: str, arch: str) -> Callable[[], object]:
        case = WORKLOADS[name].make()
        arguments = {key: AlignedBuffer(x.dtype) if hasattr(x, "dtype") else x for key, x in case.args.items()}
        return lambda: compile_for(WORKLOADS[name].fn, arch, **arguments, **case.consts)

    times = {"first compile of a process, no gather": cpu_seconds(compiler("dense_control", "gfx942"))}
    kernels = [(name, arch) for name in ("dense_control", *NAMES) for arch in ARCHS]
    return times | {f"compile {name}, {arch}": cpu_seconds(compiler(name, arch)) for name, arch in kernels}


def time_passes() -> Seconds:
    from growing_kernels import compile_gemms

    compile_gemms()
    cases = [(what, size) for what in GROWTH for size in SIZES]
    return {f"{what} {size}": seconds_in_our_code(partial(compile_gemms, **{what: size})) for what, size in cases}


EXPERIMENTS = {
    "import": time_import,
    "launch": time_launch,
    "dispatch": time_dispatch,
    "compile": time_compiles,
    "scaling": time_passes,
}


def run_child(experiment: str, who: str) -> None:
    if who == "stock":
        find = importlib.metadata.entry_points
        importlib.metadata.entry_points = lambda **query: importlib.metadata.EntryPoints(
            entry for entry in find(**query).select(group="triton.backends") if entry.name != "amd_gather"
        )
    print(json.dumps(EXPERIMENTS[experiment]()))
    assert ("triton_amd_gather_backend" in sys.modules) == (who == "ours"), f"the wrong backend was loaded for {who}"


def least(experiment: str, sides: tuple[str, ...], repeats: int) -> list[Seconds]:
    """The sides take turns, so that a change in the machine's load meets both."""
    runs: dict[str, list[Seconds]] = {who: [] for who in sides}
    for _ in range(repeats):
        for who in sides:
            with tempfile.TemporaryDirectory() as cache:
                settings = {"TRITON_CACHE_DIR": cache, "TRITON_AMD_GATHER_MODE": "auto", "PYTHONWARNINGS": "ignore"}
                command = [sys.executable, __file__, "--child", experiment, who]
                runs[who].append(json.loads(subprocess.check_output(command, env=os.environ | settings)))
    return [{name: min(run[name] for run in own) for name in own[0]} for own in runs.values()]


def print_added(experiment: str, repeats: int) -> None:
    stock, ours = least(experiment, ("stock", "ours"), repeats)
    if experiment == "compile":
        for times in (stock, ours):
            times["compile, all with gathers"] = sum(times[f"compile {w}, {a}"] for w in NAMES for a in ARCHS)
    scale, unit = (1e6, "us") if experiment == "launch" else (1e3, "ms")
    for name in stock:
        before, after = stock[name] * scale, ours[name] * scale
        print(f"{name:40} {before:8.1f} {after:8.1f} {after - before:+8.1f} {unit} {after / before - 1:+5.0%}")


def print_scaling(repeats: int) -> None:
    (times,) = least("scaling", ("ours",), repeats)
    print(f"\n{'our passes, in ms, on a kernel of size':40} {SIZES[0]:8} {SIZES[1]:8}")
    for what, title in GROWTH.items():
        small, large = (1e3 * times[f"{what} {size}"] for size in SIZES)
        print(f"{title:40} {small:8.1f} {large:8.1f} {large / small:8.1f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--repeats", type=int, choices=range(1, 100), default=3, metavar="N")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return run_child(*arguments.child)
    print(f"{'':40} {'stock':>8} {'auto':>8} {'added':>8}")
    for experiment in arguments.only:
        if experiment == "dispatch":
            for name, seconds in least(experiment, ("ours",), arguments.repeats)[0].items():
                print(f"{name:58} {seconds * 1e6:+8.1f} us")
        elif experiment != "scaling":
            print_added(experiment, arguments.repeats * (5 if experiment == "import" else 1))
    if "scaling" in arguments.only:
        print_scaling(arguments.repeats)


if __name__ == "__main__":
    main()
