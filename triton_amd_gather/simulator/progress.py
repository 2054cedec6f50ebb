"""A progress bar for launches that take a while."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

DELAY_SECONDS = 2.0


@contextlib.contextmanager
def progress_bar(title: str, workgroups: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each workgroup. The bar appears only on a terminal, and only after a delay."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, due = bar.add_task(f"simulating {title}", total=workgroups), time.monotonic() + DELAY_SECONDS

    def advance() -> None:
        bar.advance(task)
        if time.monotonic() >= due:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
