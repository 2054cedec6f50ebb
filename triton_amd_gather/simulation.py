"""`simulate`: the simulator, with `torch.compile` pointed at it."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from . import simulator
from .compat.torch.inductor_simulation import simulated_inductor


@contextlib.contextmanager
@functools.wraps(simulator.simulate)
def simulate(*args: Any, **kwargs: Any) -> Iterator[simulator.Simulation]:
    with simulator.simulate(*args, **kwargs) as simulation, simulated_inductor():
        yield simulation
