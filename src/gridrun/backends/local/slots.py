"""An agent's process and its folder, whether this server started it or an earlier one.

The agent inherits a lock on `lock` and holds it for life, which no reused process id can fake.
`state` says whom it works for. It reads Launches from its standard input, and when that closes,
finishes the one in hand and leaves. Its supervisor outlives it by a moment, and is found by the
environment that it inherits.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from gridrun.spec.host import is_locked, try_lock
from gridrun.spec.names import new_id
from gridrun.spec.protocol import PLACEMENT_VARIABLE, Launch, marker_of
from gridrun.spec.strays import find_strays, kill_strays
from gridrun.spec.terminal_text import last_line
from gridrun.spec.wire import encode

_STATE_SIZE = 256
_SUPERVISOR_SECONDS = 10


class Slot:
    def __init__(self, folder: Path, run: str, pid: int) -> None:
        self.folder = folder
        self.run = run
        self.placement: str | None = None
        self.node = 0
        self.idle_since = time.monotonic()
        self._pid = pid
        self._found_dead_at: float | None = None
        self._process: subprocess.Popen[bytes] | None = None

    @classmethod
    def start(
        cls,
        slots: Path,
        run: str,
        *,
        kept: Path,
        cache: Path,
        variables: Mapping[str, str],
        on_exit: Callable[[], None],
    ) -> Self:
        folder = slots / new_id()
        folder.mkdir(parents=True)
        lock = try_lock(folder / "lock")
        assert lock is not None
        try:
            with open(folder / "agent.log", "wb") as log:
                process = subprocess.Popen(
                    [sys.executable, "-P", "-m", *cls.arguments(folder, kept, cache)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env={**variables, PLACEMENT_VARIABLE: folder.name},
                    pass_fds=[lock],
                    start_new_session=True,
                )
        finally:
            os.close(lock)
        slot = cls(folder, run, process.pid)
        slot._process = process

        def wait() -> None:
            process.wait()
            on_exit()

        threading.Thread(target=wait, daemon=True).start()
        return slot

    @staticmethod
    def arguments(folder: Path, kept: Path, cache: Path) -> Sequence[str | Path]:
        return ("gridrun.agent", folder, kept, cache)

    @classmethod
    def adopt(cls, folder: Path) -> Self:
        try:
            state = json.loads((folder / "state").read_bytes())
        except (OSError, ValueError):
            return cls(folder, "", 0)
        slot = cls(folder, state["run"], state["pid"])
        slot.placement, slot.node = state["placement"], state.get("node", 0)
        return slot

    @property
    def marker(self) -> str:
        assert self.placement is not None
        return marker_of(self.placement, self.node)

    @property
    def is_alive(self) -> bool:
        if self._process is not None:
            return self._process.returncode is None
        return is_locked(self.folder / "lock")

    @property
    def takes_work(self) -> bool:
        stdin = self._process.stdin if self._process else None
        return self.placement is None and stdin is not None and not stdin.closed and self.is_alive

    def send(self, launch: Launch) -> None:
        assert self._process is not None and self._process.stdin is not None
        state = {"format": 1, "run": self.run, "placement": launch.placement, "pid": self._pid}
        state["node"] = launch.node
        # One write of a fixed size: never seen half done, and far cheaper than a rename.
        descriptor = os.open(self.folder / "state", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, encode(state).ljust(_STATE_SIZE))
        finally:
            os.close(descriptor)
        self.placement, self.node = launch.placement, launch.node
        with contextlib.suppress(BrokenPipeError):  # it died, and will be seen as ended
            self._process.stdin.write(encode(launch) + b"\n")

    def dismiss(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()

    def kill(self) -> None:
        if self._pid and self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def clear_out(self) -> bool:
        """End what a dead agent left running. True once nothing is left.

        The supervisor gets time to do that, since it alone knows the processes that cleared their
        environment. It is looked for first, because it may yet start a command that it was sent.
        """
        self._found_dead_at = self._found_dead_at or time.monotonic()
        is_stuck = time.monotonic() - self._found_dead_at > _SUPERVISOR_SECONDS
        has_supervisor = (kill_strays if is_stuck else find_strays)(self.folder.name)
        return not (has_supervisor or kill_strays(self.marker))

    def why_it_ended(self) -> str:
        status = self._process and self._process.returncode
        if status and status < 0:
            return f"its agent was killed by signal {-status} ({signal.strsignal(-status)})"
        with contextlib.suppress(OSError):
            if said := last_line((self.folder / "agent.log").read_bytes()[-4096:]):
                return f"its agent failed: {said}"
        return "its agent ended without a report; the machine may have restarted"
