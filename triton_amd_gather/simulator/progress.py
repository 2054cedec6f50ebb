"""A progress bar for launches that take a while."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

DELAY_SECONDS = 2.0


@contextlib.contextmanager
def progress_bar(title: str, workgroups: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how many more workgroups have ended. The bar appears only on a terminal, late."""
    if not sys.stderr.isatty():
        yield lambda ended: None
        return
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        TextColumn,
        TimeElapsedColumn,
        TimeRemainingColumn,
    )

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    bar = Progress(*columns, TimeRemainingColumn(), console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, due = bar.add_task(f"simulating {title}", total=workgroups), time.monotonic() + DELAY_SECONDS

    def advance(ended: int) -> None:
        bar.advance(task, ended)
        if time.monotonic() >= due:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
