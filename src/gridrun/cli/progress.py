"""A progress bar for transfers, on a terminal only."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def transfer_progress(verb: str, files: int, size: int) -> Iterator[Callable[[int, int], None]]:
    """Gives a function that any thread may call with more files and more bytes done."""
    if not sys.stderr.isatty():
        yield lambda files, size: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(verb),
        progress.BarColumn(),
        progress.TextColumn(f"{{task.fields[files]:,}}/{files:,} files"),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    counting, done = threading.Lock(), 0
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(verb, total=size, files=0)

        def advance(more_files: int, more_bytes: int) -> None:
            nonlocal done
            with counting:
                done += more_files
                bar.update(task, advance=more_bytes, files=done)

        yield advance
