"""A working folder between Attempts: brought back at the start, and stored or kept at the end."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence

from gridrun.agent.artifacts import Artifacts
from gridrun.agent.bench import Bench
from gridrun.agent.workspace import Changes, Workspace
from gridrun.spec.errors import Conflict, Damaged, GridError
from gridrun.spec.protocol import Assignment, ResumePoint
from gridrun.spec.units import count

_NAMED_FILES = 5
_GONE = "Such files go with the container"


class Keeper:
    def __init__(
        self,
        workspace: Workspace,
        artifacts: Artifacts,
        bench: Bench,
        assignment: Assignment,
        placement: str,
    ) -> None:
        self.restoring: str | None = None  # the sync that was last read
        self._workspace = workspace
        self._artifacts = artifacts
        self._bench = bench
        self._assignment = assignment
        self._placement = placement

    def bring_back(self, say: Callable[[str], None], tick: Callable[[], None]) -> None:
        """Restore what the last Attempt left on all nodes, and say how this one starts."""
        assignment = self._assignment
        attempt, points = assignment.attempt, assignment.resume_from
        own = next((one for one in points if one.node == assignment.node), None)
        if not points and attempt > 1:
            say(f"Attempt {attempt} starts in a fresh working folder.")
        if own is not None:
            with self._reading(own):
                files, unfinished = self._artifacts.restore(own.snapshot, tick)
            left = f" Left out, as they were being written: {_some(unfinished)}."
            stored = f"{count(files, 'file')} that Attempt {own.attempt} stored"
            say(f"Attempt {attempt} goes on from {stored}.{left if unfinished else ''}")
        if any(one is not own for one in points):
            files = self._borrow(own, tick)
            say(f"Attempt {attempt} has {count(files, 'file')} that other nodes stored.")

    def _borrow(self, own: ResumePoint | None, tick: Callable[[], None]) -> int:
        files = 0
        with self._artifacts.borrowing() as union:
            for point in self._assignment.resume_from:
                tick()
                with self._reading(point):
                    if point is own:
                        self._artifacts.defend(union)
                    else:
                        files += self._artifacts.borrow(point.snapshot, union, tick)
        return files

    @contextlib.contextmanager
    def _reading(self, point: ResumePoint) -> Iterator[None]:
        self.restoring = point.snapshot
        try:
            yield
        except (GridError, OSError) as error:
            kind = Damaged if isinstance(error, Damaged) else GridError
            whose = f" on node {point.node}" if self._assignment.nodes > 1 else ""
            raise kind(
                f"the files of Attempt {point.attempt}{whose} were not restored: {error}"
            ) from error

    def store(self, changes: Changes, note: Callable[[str], None]) -> str | None:
        """The last snapshot, if one is needed. What cannot be stored is kept on this machine."""
        try:
            if changes.above:
                note(self._keep_files_above(changes))
            try:
                snapshot = self._artifacts.store(changes, at_rest=True)
            except (Conflict, Damaged):  # its lease ran out, as it can while a laptop sleeps
                snapshot = self._artifacts.store(changes, at_rest=True)
        except (GridError, OSError) as error:
            kept = self._keep_whole()
            raise GridError(f"its artifacts were not stored: {error} {kept}") from error
        if problems := self._artifacts.problems:
            note(f"Not stored: {_some(problems)}. {self._keep_whole()}")
        else:
            self._bench.last_changes = changes
        return snapshot

    def _keep_files_above(self, changes: Changes) -> str:
        root, start = self._workspace.root, self._workspace.start
        kept = self._bench.kept / self._assignment.experiment_name
        for path in changes.above:
            parts = path.split("/")
            up = parts.count("..")
            target = kept.joinpath(f"{up}-up" if up > 1 else "", *parts[up:])
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(os.path.normpath(root / path), target)
        seen = [os.path.relpath(root / path, start) for path in changes.above]
        fate = f"Kept in {kept} until the Run is deleted" if self._bench.keeps_files else _GONE
        return (
            f"{count(len(seen), 'file')} written outside the working folder, and so not stored as "
            f"artifacts: {_some(seen)}. {fate}; to share such a folder, use --mount."
        )

    def _keep_whole(self) -> str:
        if not self._bench.keeps_files:
            return f"{_GONE}."
        top, kept = self._workspace.top, self._bench.kept / f"unstored-{self._placement}"
        self._workspace.move_to(kept)
        return f"The working folder is kept in {kept / self._workspace.root.relative_to(top)}."


def _some(paths: Sequence[str]) -> str:
    rest = f" and {len(paths) - _NAMED_FILES:,} more" if len(paths) > _NAMED_FILES else ""
    return ", ".join(sorted(paths)[:_NAMED_FILES]) + rest
