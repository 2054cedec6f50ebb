"""Which kernels Inductor launches. Its static launcher keeps no metadata, so that is read from Triton's cache."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch._inductor.runtime.cache_dir_utils import triton_cache_dir
from torch._inductor.virtualized import NullHandler, V

from .. import patches

_found: dict[str, dict[str, Any]] = {}


def note_launch(stock: Callable[..., Any], autotuner: Any, *args: Any, **kwargs: Any) -> Any:
    result = stock(autotuner, *args, **kwargs)
    key = autotuner.launchers[0].cache_hash
    if key not in _found and isinstance(V.graph, NullHandler):  # or else it is a trial of max-autotune
        folder = Path(triton_cache_dir(autotuner.triton_meta["device"] or 0), key)
        [file] = (file for file in folder.glob("*.json") if not file.name.startswith("__grp__"))
        _found[key] = json.loads(file.read_text())
    return result


@contextlib.contextmanager
def launched_kernels() -> Iterator[dict[str, dict[str, Any]]]:
    """Collects each kernel's metadata under its hash, in order of first launch."""
    _found.clear()
    with patches.apply(patches.LAUNCH_LOG):
        yield _found
