"""When the working folder is stored while a script runs, and whether to resume from it."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping

from gridrun.agent.artifacts import Artifacts
from gridrun.agent.workspace import Changes, Workspace
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.spec.errors import GridError
from gridrun.spec.units import parse_duration

_INTERVAL = "GRID_SYNC_INTERVAL"
_DEFAULT_SECONDS = 15.0
_FIRST_SECONDS = 2.0
_HURRIED_SECONDS = 0.5
_LOOK_SECONDS = 1.0
_TICK_SECONDS = 0.05
# Looking, and storing small files, is followed by a pause this many times its CPU time.
# Time spent waiting for the store earns no pause.
_PAUSE_FACTOR = 10
# A killed script's files are closed a moment before its end is known here.
_DEATH_SECONDS = 0.15
# A file that changes later than this after SIGTERM has a writer that the signal did not end.
_SIGNAL_NS = 500_000_000


def sync_interval(variables: Mapping[str, str], default: float = _DEFAULT_SECONDS) -> float:
    text = variables.get(_INTERVAL)
    return parse_duration(text, _INTERVAL) if text else default


class Syncer:
    """`announce` is given each snapshot, and whether no file in it can have been cut off."""

    def __init__(
        self,
        workspace: Workspace,
        artifacts: Artifacts,
        interval: float,
        announce: Callable[[str, bool], None],
    ) -> None:
        self.may_be_cut = threading.Event()  # to set once the script was, or is about to be, killed
        self.is_in_doubt: Callable[[], bool] = lambda: False
        self._workspace = workspace
        self._artifacts = artifacts
        self._interval = interval
        self._announce = announce
        self._hurried = False
        self._caught_up = False

    def hurry(self) -> bool:
        """The end is near: store at once, and then often. True once that has happened."""
        self._hurried = True
        return self._caught_up

    def distrust(self, paths: Iterable[str], doubtful: Iterable[str]) -> None:
        """SIGTERM is about to end the writers of `paths`. Those of `doubtful` may not be."""
        inside, until = f"{self._workspace.root}/", time.time_ns() + _SIGNAL_NS
        self._artifacts.cut_off |= {path: until for path in paths if path.startswith(inside)}
        self._artifacts.in_doubt |= {
            p.removeprefix(inside) for p in doubtful if p.startswith(inside)
        }

    def run(self, over: threading.Event) -> None:
        pause = min(_FIRST_SECONDS, self._interval)
        due_at = time.monotonic() + pause
        look_at = min(due_at, time.monotonic() + _LOOK_SECONDS)
        while not over.wait(_TICK_SECONDS) and not self.may_be_cut.is_set():
            started, hurried = time.monotonic(), self._hurried
            if started < look_at and hurried == self._caught_up:
                continue
            cpu = time.thread_time()
            changes = self._workspace.changes(at_rest=False)
            looked = time.thread_time() - cpu
            # A large checkpoint goes as it appears, so that little is left when notice comes.
            is_large = self._artifacts.unstored_bytes(changes) >= PIECE_SIZE
            rest = max(_LOOK_SECONDS, _PAUSE_FACTOR * looked)
            if hurried or is_large or started >= due_at:
                self._sync(changes, over)
                cost = time.thread_time() - cpu
                pause = min(2 * pause, self._interval)
                earned = _PAUSE_FACTOR * (looked if is_large else cost)
                due_at = time.monotonic() + max(pause, earned)
                rest = max(rest, cost)
            self._caught_up = hurried
            look_at = time.monotonic() + (_HURRIED_SECONDS if hurried else rest)
            look_at = min(look_at, max(due_at, time.monotonic() + _PAUSE_FACTOR * looked))

    def finish(self) -> bool:
        """Once all has ended: whether an Attempt may go on from the folder as it lies."""
        if (self._artifacts.cut_off or self._artifacts.in_doubt) and not self.may_be_cut.is_set():
            self._sync(self._workspace.changes(at_rest=True), None)
            return False
        return not self.may_be_cut.is_set()

    def _sync(self, changes: Changes, over: threading.Event | None) -> None:
        try:
            if snapshot := self._artifacts.store(changes, at_rest=False):
                if over is not None:
                    over.wait(_DEATH_SECONDS)
                    if self.is_in_doubt():
                        self._artifacts.is_owed = True
                        return
                self._announce(snapshot, not self.may_be_cut.is_set())
        except (GridError, OSError):
            self._artifacts.is_owed = True
