"""Run a build's commands, keep their output with the cache entry, and show it to other callers."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gridrun.agent.environment.shell import BuildFailed, BuildShell

MAX_REPLAYED_BYTES = 256 * 1024
_MAX_REASON = 400

_UV_ERROR = r"error:|  \u00d7"
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Steps:
    """The commands of one build."""

    def __init__(self, log: Path, shell: BuildShell) -> None:
        self._log = log
        self._shell = shell

    def say(self, line: str) -> None:
        self._shell.say(line)
        with open(self._log, "a", encoding="utf-8", errors="replace") as file:
            print(line, file=file)

    def run(self, what: str, argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]) -> None:
        """Raise BuildFailed unless it succeeds. `what` starts the sentence "... failed"."""
        self.say(f"==> {what}")
        start = self._log.stat().st_size
        try:
            status = self._shell.run(argv, cwd=cwd, env=env, copy=self._log)
        except OSError as error:
            raise BuildFailed(f"{_clipped(what)} could not start: {error}") from error
        if status:
            line = telling_line(tail_of(self._log, start))
            ending = f": {line}" if line else ""
            raise BuildFailed(f"{_clipped(what)} failed with exit code {status}{ending}")


class Replay:
    """Copies the output of another process's build to this caller's build log."""

    def __init__(self, log: Path, shell: BuildShell) -> None:
        self.started = False
        self._log = log
        self._shell = shell
        self._inode = 0
        self._offset = 0

    def catch_up(self, *, whole_lines: bool = True) -> None:
        try:
            with open(self._log, "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_ino != self._inode or status.st_size < self._offset:
                    self._inode, self._offset = status.st_ino, 0
                if (start := status.st_size - MAX_REPLAYED_BYTES) > self._offset:
                    self._shell.say(f"(The whole output is in {self._log}.)")
                    self._offset = start
                file.seek(self._offset)
                data = file.read(MAX_REPLAYED_BYTES)
        except FileNotFoundError:
            return
        if whole_lines:
            data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        self._say(data.decode(errors="replace"))

    def finish(self, kept_output: str | None = None) -> None:
        """Show the rest of the log, or `kept_output` if none of the log has been shown."""
        if kept_output is None or self._offset:
            self.catch_up(whole_lines=False)
        else:
            self._say(kept_output)

    def _say(self, text: str) -> None:
        for line in text.removesuffix("\n").split("\n") if text else ():
            self._shell.say(line)


def bash() -> str:
    import shutil

    return shutil.which("bash") or shutil.which("bash", path=os.defpath) or "/bin/sh"


def tail_of(log: Path, start: int = 0) -> str:
    with open(log, "rb") as file:
        file.seek(max(start, log.stat().st_size - MAX_REPLAYED_BYTES))
        return file.read(MAX_REPLAYED_BYTES).decode(errors="replace")


def telling_line(output: str) -> str:
    """The part of a failed command's output that says why."""
    lines = [line for line in _ESCAPES.sub("", output).splitlines() if line.strip()][-200:]
    exception = _last(r"\s*[\w.]*(Error|Exception): ", lines)
    if (from_uv := _last(_UV_ERROR, lines)) is not None:
        if exception is not None and exception > from_uv:  # in a package's own build script
            headline = _clipped(_without_drawing(lines[from_uv]))
            return _clipped(f"{headline}: {lines[exception]}")
        if exception is None:
            return _clipped(_with_causes(lines[from_uv:]))
    unsolvable = _last(r".*(does not exist|nothing provides)", lines)  # conda
    from_others = _last(
        r"ERROR: |E: |fatal: |error building ", lines
    )  # pip, Julia, apt, git, kaniko
    index = next(each for each in (exception, from_others, unsolvable, -1) if each is not None)
    return _clipped(_without_drawing(lines[index])) if lines else ""


def _last(pattern: str, lines: list[str]) -> int | None:
    return next((i for i in reversed(range(len(lines))) if re.match(pattern, lines[i])), None)


def _with_causes(lines: list[str]) -> str:
    """uv gives the cause in indented lines below its headline."""
    kept = lines[:1]
    for line in lines[1:]:
        if not line[0].isspace() or line.split()[0] in ("hint:", "help:"):
            break
        kept.append(line)
    return _without_drawing(" ".join(kept).replace("  cause:", ":").replace(" : ", ": "))


def _without_drawing(line: str) -> str:
    return re.sub(r"^error:|[\u00d7\u2500-\u257f\u25b6]", " ", line)


def _clipped(text: str) -> str:
    text = " ".join(re.sub(r"(?<=://)[^/@\s]+@", "", text).split())
    return text if len(text) <= _MAX_REASON else text[: _MAX_REASON - 3] + "..."
