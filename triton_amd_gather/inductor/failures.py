"""A fault in one of our graph passes costs a fusion, and never the compilation."""

import contextlib
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

from torch.fx import Node

from ..report import FallbackWarning


@contextlib.contextmanager
def left_alone_on_error(what: Node | str, reasons: dict[Any, str] | None = None) -> Iterator[None]:
    """The passes edit a graph only after everything that can fail, so it is still whole."""
    try:
        yield
    except Exception as error:
        reason = f"internal error, please report it: {type(error).__name__}: {error}"
        if reasons is not None:
            reasons[what] = reason
        message = f"triton_amd_gather left {what} as it was after an {reason}\n{traceback.format_exc()}"
        warnings.warn(message, FallbackWarning, stacklevel=1)
