"""Work that goes on beside an Attempt."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

# Kept between Attempts, because starting a thread is a tenth of the cost of a trivial one.
_THREADS = ThreadPoolExecutor(5, thread_name_prefix="beside")


@contextlib.contextmanager
def beside(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread while the block runs. It must return once its event is set."""
    over = threading.Event()
    task = _THREADS.submit(work, over)
    try:
        yield
    finally:
        over.set()
        if not task.cancel():
            task.result()
