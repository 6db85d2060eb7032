"""SIGTERM and the clock: when to save, and when to stop."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from . import INTERVAL_SECONDS, wrap

EXIT_STATUS = 128 + signal.SIGTERM
came = False


class Handler:
    """Notes SIGTERM, and passes it to the handler that it stands in front of."""

    def __init__(self, behind: Any) -> None:
        self.behind = behind
        self._pid = os.getpid()

    def __call__(self, number: int, frame: Any) -> None:
        global came
        came = True
        if callable(self.behind):
            self.behind(number, frame)
        elif os.getpid() != self._pid:  # a forked helper, which its parent must be able to end
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)


class Pace:
    """Decides, the same way on every rank, what to do between two steps."""

    def __init__(self) -> None:
        self._saved_at = time.monotonic()
        self._answered = False

    def ask(self, add_up: Callable[[list[int]], list[int]]) -> tuple[bool, bool]:
        """Whether to save, and whether SIGTERM came. `add_up` sums over the ranks."""
        global came
        is_late = time.monotonic() - self._saved_at >= INTERVAL_SECONDS
        late, signalled = add_up([int(is_late), int(came)])
        if signalled:
            came = True
        return bool(late or (signalled and not self._answered)), bool(signalled)

    def saved(self, signalled: bool) -> None:
        self._saved_at = time.monotonic()
        self._answered = signalled


def current_handler() -> Any:
    return signal.getsignal(signal.SIGTERM)


def set_handler(handler: Any) -> None:
    # None stands for a handler written in C, which Python could not put back.
    if threading.current_thread() is threading.main_thread() and current_handler() is not None:
        signal.signal(signal.SIGTERM, handler)


def keep_listening() -> None:
    """A script that handles SIGTERM may exit as if all were well, and must keep its checkpoints."""
    handler = current_handler()
    if callable(handler) and not isinstance(handler, Handler):
        set_handler(Handler(handler))


def shield_data_workers() -> None:
    """A DataLoader worker that dies of the group's SIGTERM makes its parent raise at once."""
    torch_signals = sys.modules.get("torch.utils.data._utils.signal_handling")
    start = getattr(torch_signals, "_set_worker_signal_handlers", None)
    if start and not hasattr(start, "__wrapped__") and hasattr(signal, "sigwaitinfo"):
        wrap(torch_signals, "_set_worker_signal_handlers", _obey_only_the_parent)


def _obey_only_the_parent(original: Callable[[], None]) -> None:
    def wait() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    original()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=wait, daemon=True).start()
    # Programs that a dataset starts would inherit the mask.
    os.register_at_fork(
        after_in_child=lambda: signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    )
