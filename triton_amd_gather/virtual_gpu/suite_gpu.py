"""The GPU that `--amd-simulate` gives to a suite, and to each process that the suite starts."""

import contextlib
import os
from collections.abc import Iterator
from unittest import mock

from ..compat import patches
from ..compat.mode_names import LAZY_VARIABLE
from .cuda_on_cpu import virtual_gpu
from .session import Simulation


@contextlib.contextmanager
def suite_gpu(arch: str, allows_races: bool, tries_every_config: bool) -> Iterator[Simulation]:
    with (
        virtual_gpu(arch, global_races="warn" if allows_races else "raise") as simulation,
        mock.patch.dict(os.environ, {LAZY_VARIABLE: os.environ.get(LAZY_VARIABLE, "1")}),
        patches.apply(patches.SAMPLED_TUNING),
        contextlib.nullcontext() if tries_every_config else patches.apply(patches.ONE_CONFIG),
    ):
        yield simulation
