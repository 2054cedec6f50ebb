"""Runs each distinct launch of a process in each compared mode, and says how they differ."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

from ..compat.torch.graph_watch import watching_graphs
from ..compat.triton.autotuners import tuned_launch
from ..compat.triton.compiled import launched_warps
from ..compat.triton.jit_launch import compute_units
from ..compat.triton.kernel_watch import Call, constexprs, identity, is_tuning, recompiled
from ..compat.triton.sources import sources_of
from ..dispatch import split
from ..report import explain
from .agreement import agreement
from .best_configs import BestConfigs, Choice
from .graph_comparer import GraphComparer
from .trials import Device, Timings, Trial
from .workbench import COMPARED, RESULTS, Part, Record, Workbench, noting


def describe(kernel: Any) -> dict[str, Any]:
    metadata = kernel.metadata
    return {
        "name": metadata.name,
        "arch": metadata.target.arch,
        "mode": metadata.gather_mode,
        "num_warps": launched_warps(metadata),
        "num_stages": metadata.num_stages,
        "constants": {name: repr(value) for name, value in constexprs(kernel).items()},
        "sites": [asdict(site) for site in explain(kernel)],
    }


class Comparer(contextlib.ExitStack):
    """An interceptor of launches. While it is entered, it also compares each graph of `torch.compile` as a whole.

    It writes a record for each distinct launch or call of a graph, one for each repetition of that, and one for each
    launch that is left unfinished.
    """

    def __init__(self, device: Device, write: Callable[[Record], None]) -> None:
        super().__init__()
        self._bench = Workbench(device, write)
        self._graphs, self._best_configs = GraphComparer(self._bench), BestConfigs(self._bench, _in_mode)

    def __enter__(self) -> "Comparer":
        self.enter_context(watching_graphs(self._graphs.compile))
        return self

    def __call__(self, call: Call, launch: Callable[[], object]) -> None:
        if not math.prod(call.grid):
            launch()
        elif is_tuning():
            self._bench.device.tune(launch)
        elif self._bench.diversion:
            self._bench.diversion(call, launch)
        else:
            if not self._graphs.includes(call):
                self._bench.count(identity(call), lambda: self._compare(call))
            self._bench.perform(call, launch)

    def _compare(self, call: Call) -> Record:
        """The results are compared in `auto`'s best config, and each mode is timed in its own."""
        errors: dict[str, str] = {}
        best: dict[str, Choice] = {}
        with noting(errors, "the search for configs"):
            if (tuned := tuned_launch()) and explain(_in_mode(call, "auto")):
                best = self._best_configs(tuned)
        call = best["auto"].call if best else call
        others = {mode: choice.call for mode, choice in best.items() if choice.config is not best["auto"].config}
        record = describe(call.kernel)
        record.update(grid=call.grid, source=sources_of(call.kernel.src).origin, workgroups_compared=0)
        record.update(dict.fromkeys(field.name for field in fields(Timings)))
        record.update(
            result="not compared", largest_difference=None, differing=[], errors=errors, parts=None, fast=None
        )
        record.update(configs={mode: _describe_config(choice.config) for mode, choice in best.items()} or None)
        del record["mode"]
        kernels = {}
        for mode in COMPARED:
            with noting(errors, mode):
                kernels[mode] = _in_mode(call, mode)
        if "auto" in kernels:
            record["sites"] = describe(kernels["auto"])["sites"]
        if len(kernels) == len(COMPARED) and len({kernel.kernel for kernel in kernels.values()}) == 1 and not others:
            with noting(errors, "the timing"):
                part = Part.of(record["name"], self._bench.time(call._replace(kernel=kernels["off"])))
                record["parts"] = {mode: [part._asdict()] for mode in COMPARED}
            return record | {"result": "same code"}
        trials: dict[str, Trial] = {}
        for mode, kernel in kernels.items():
            with noting(errors, mode):
                trials[mode] = self._bench.device.attempt(call._replace(kernel=kernel), trials.get("off"))
        if failed := [mode for mode in COMPARED if mode not in trials]:
            return record | {"result": f"{failed[0]} fails" if trials else "not compared"}
        # The launch may have failed one of the kernel's guards, and run another in its place.
        record.update(sites=describe(kernels["auto"])["sites"], workgroups_compared=trials["off"].workgroups)
        with noting(errors, "the comparison"):
            agreements = (agreement(trials["off"].outputs, trials[mode].outputs) for mode in COMPARED[1:])
            record |= max(agreements, key=lambda each: RESULTS.index(each["result"]))
            timings = self._timings(trials, others)
            record |= asdict(timings)
            record["parts"] = {mode: [Part.of(record["name"], timings, mode)._asdict()] for mode in COMPARED}
        with noting(errors, "fast"):
            record["fast"] = self._split(call, trials["off"])
        return record

    def _split(self, call: Call, stock: Trial) -> Record | None:
        """The time and the result of the launch under `fast`, if that would split it."""
        if 2 * call.workgroups > compute_units() or not split.of(kernel := _in_mode(call, "fast")):
            return None
        trial = self._bench.device.attempt(call._replace(kernel=kernel), stock)
        if not hasattr(kernel, "dispatch") or kernel.dispatch.parts == 1:
            return None
        result = agreement(stock.outputs, trial.outputs)["result"]
        return {"microseconds": self._bench.device.time(trial).microseconds, "result": result}

    def _timings(self, trials: dict[str, Trial], others: dict[str, Call]) -> Timings:
        """Those of the trials, except that a mode in `others` has the times of that launch."""
        timings = self._bench.device.times(trials)
        for mode, call in others.items():
            for name, own in vars(self._bench.time(call._replace(kernel=_in_mode(call, mode)))).items():
                if own:
                    getattr(timings, name)[mode] = own[COMPARED[0]]
        return timings


def _describe_config(config: Any) -> dict[str, str]:
    settings = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return {name: repr(value) for name, value in settings.items()}


def _in_mode(call: Call, mode: str) -> Any:
    kernel, own = call.kernel, call.kernel.metadata.gather_mode
    is_stock = own == "explicit" and not explain(kernel)
    return kernel if own == mode or (is_stock and mode == "off") else recompiled(call, gather_mode=mode)
