"""Say in one line why a script failed, from how it exited and the end of its log."""

import itertools
import posixpath
import re
from signal import Signals
from typing import NamedTuple

from gridrun.agent.launchers.endings import misses_a_peer
from gridrun.agent.tracebacks import Frame, find_tracebacks
from gridrun.spec.terminal_text import one_line, visible_lines

MAX_REASON = 300

# How many lines may follow an error that is still blamed. Python, R and Julia exit with 1 on an
# uncaught error, so with any other code only an error at the very end counts.
_LINES_AFTER_UNCAUGHT = 15
_LINES_AFTER_HANDLED = 1

_SIGNAL_MEANINGS = {
    "SIGKILL": "perhaps by the system's out-of-memory killer",
    "SIGSEGV": "a bad memory access in native code",
    "SIGABRT": "native code gave up, as on a failed assertion",
    "SIGBUS": "often a full /dev/shm, or a mapped file that shrank",
    "SIGILL": "often a library built for another CPU",
    "SIGFPE": "an arithmetic fault in native code",
    "SIGTERM": "something asked it to stop",
    "SIGINT": "an interrupt, as from Ctrl-C",
    "SIGHUP": "its terminal or parent went away",
    "SIGPIPE": "it wrote to a closed pipe",
    "SIGXCPU": "it reached its limit of CPU time",
    "SIGXFSZ": "it reached the limit on file size",
}

_RANK = re.compile(r"(?:\[[a-z_]{1,20}\d{1,6}\]:)?\[rank(\d{1,6})\]: ?|\[default\d{1,6}\]:")
# What libraries print while a process shuts down: W&B's summary, and torch's own log.
_SHUTDOWN_NOISE = re.compile(r"wandb:|\[?[IWE]\d{4} \d\d:\d\d:|\[[^]]{1,40}\] torch\.distributed\.")
_ROOT_CAUSE_FIELD = re.compile(r" +(rank|exitcode) *: (-?\d{1,6})")
_CHILD_STATUS = re.compile(r"returned non-zero exit status (\d{1,3})\.$")
_USAGE_ERROR = re.compile(r"\S[^:]*+: error: ")
_CANNOT_RUN = ("not found", "No such file or directory", "Permission denied")
_JULIA_PLACE = re.compile(r"(?: @ (?:\S++ )?|^in expression starting at )([/~].*\.jl):(\d{1,9})")
_JULIA_LIBRARY = ("/packages/", "/share/julia/")


class _Worker(NamedTuple):
    status: int  # below 0, the signal that ended it
    reason: str


def explain_exit(*, exit_code: int | None, signal: int | None, log_tail: bytes) -> str:
    """An Experiment's `reason`: one printable line of at most MAX_REASON characters."""
    return one_line(_explain(exit_code, signal, visible_lines(log_tail)), MAX_REASON)


def worker_exit_code(log_tail: bytes) -> int | None:
    """As a shell would give it, if the log ends with a launcher's report. That exits with 1."""
    worker = _worker_failure(visible_lines(log_tail))
    return worker and (worker.status if worker.status >= 0 else 128 - worker.status)


def uncaught_error(log_tail: bytes) -> str | None:
    """The Python exception with which the log ends, if it does."""
    lines = visible_lines(log_tail)
    error = _python_error(_of_rank(lines, _first_rank_to_fail(lines)), _LINES_AFTER_HANDLED)
    return error and one_line(error, MAX_REASON)


def _explain(exit_code: int | None, signal: int | None, lines: list[str]) -> str:
    if signal is None and (worker := _worker_failure(lines)):
        return worker.reason
    return _explain_process(exit_code, signal, _of_rank(lines, _first_rank_to_fail(lines)))


def _explain_process(exit_code: int | None, signal: int | None, lines: list[str]) -> str:
    last = next((line.strip() for line in reversed(lines) if line), "")
    if signal is not None:
        return _killed_by(signal, last)
    if exit_code is None:
        return _with_last_line("ended without an exit status", last)
    if exit_code - 128 in list(Signals):
        return f"exited with code {exit_code}: a command was {_killed_by(exit_code - 128, last)}"
    if exit_code == 2 and _USAGE_ERROR.match(last):
        return last
    if exit_code in (126, 127) and last.endswith(_CANNOT_RUN):
        return last
    allowed = _LINES_AFTER_UNCAUGHT if exit_code == 1 else _LINES_AFTER_HANDLED
    error = _r_error(lines) or _python_error(lines, allowed) or _julia_error(lines, allowed)
    return error or _with_last_line(f"exited with code {exit_code}", last)


def _first_rank_to_fail(lines: list[str]) -> int | None:
    """The others usually fail only because they lost this one, and may be quicker to say so."""
    raised: list[int] = []
    echoes: set[int] = set()
    for line in lines[-400:]:
        if (prefix := _RANK.match(line)) and prefix[1]:
            if "Traceback (most recent" in line:
                raised.append(int(prefix[1]))
            elif not line[prefix.end() :].startswith(" ") and misses_a_peer(line[:1000]):
                echoes.add(int(prefix[1]))
    return min(raised, key=lambda rank: rank in echoes, default=None)


def _of_rank(lines: list[str], rank: int | None) -> list[str]:
    """The lines without prefixes and shutdown noise. Those of other ranks are dropped."""
    kept = []
    for line in lines:
        prefix = _RANK.match(line)
        text = line[prefix.end() :] if prefix else line
        foreign = prefix and prefix[1] and rank is not None and int(prefix[1]) != rank
        if not foreign and not _SHUTDOWN_NOISE.match(text):
            kept.append(text)
    return kept


def _worker_failure(lines: list[str]) -> _Worker | None:
    """The worker's own failure, where the log ends with a launcher's report of it."""
    first = _first_rank_to_fail(lines)
    plain = _of_rank(lines, first)
    if not (tracebacks := find_tracebacks(plain)):
        return None
    launcher = next((t for t in reversed(tracebacks) if "ChildFailedError" in t.error), None)
    if launcher is None:
        launcher = tracebacks[-1]
        status = _CHILD_STATUS.search(launcher.error)
        if not status or launcher.own_frame() or any(plain[launcher.end :]):
            return None
        code = int(status[1])
        return _Worker(code, _explain_process(code, None, plain[: launcher.start]))
    if not (failed := _failed_ranks(plain[launcher.end :])):
        return None
    rank, code = failed.pop()
    # Of workers that fail within one of its polls, torchrun blames the lowest rank.
    blamed = _failure_of(lines, first if code == 1 and first is not None else rank, code)
    # It ends the rest itself, with SIGTERM.
    others = (one for one in failed if one[1] not in (1, -Signals.SIGTERM))
    if misses_a_peer(blamed.reason) and (other := next(others, None)):
        return _failure_of(lines, *other)
    return blamed


def _failure_of(lines: list[str], rank: int, status: int) -> _Worker:
    own = _of_rank(lines, rank)
    starts = [t.start for t in find_tracebacks(own) if "ChildFailedError" in t.error]
    own = own[: starts[-1]] if starts else own
    reason = _explain_process(status, -status if status < 0 else None, own)
    is_bare = reason.startswith(("killed by", "exited with"))
    return _Worker(status, f"rank {rank} {reason}" if is_bare else reason)


def _failed_ranks(report: list[str]) -> list[tuple[int, int]]:
    """(rank, status) from torchrun's report, its root cause last. None if more output follows."""
    rules = [index for index, line in enumerate(report) if line.startswith("=====")]
    if not rules or _lines_of_output(report[rules[-1] + 1 :]) > _LINES_AFTER_UNCAUGHT:
        return []
    fields = filter(None, map(_ROOT_CAUSE_FIELD.match, report))
    pairs = itertools.pairwise(fields)
    return [(int(a[2]), int(b[2])) for a, b in pairs if (a[1], b[1]) == ("rank", "exitcode")]


def _killed_by(signal: int, last: str) -> str:
    name = Signals(signal).name if signal in list(Signals) else f"signal {signal}"
    reason = f"killed by {name}"
    if name in _SIGNAL_MEANINGS:
        reason += f" ({_SIGNAL_MEANINGS[name]})"
    # Code that aborts says why first. Other signals come unannounced.
    return _with_last_line(reason, last) if name == "SIGABRT" else reason


def _python_error(lines: list[str], allowed_after: int) -> str | None:
    tracebacks = find_tracebacks(lines)
    fatal = [traceback for traceback in tracebacks if not traceback.aside]
    if not fatal:
        return None
    last = fatal[-1]
    if _lines_of_output(lines[last.end :]) > allowed_after:
        return None
    # A process pool raises a worker's exception again, after the worker's own traceback.
    if len(fatal) > 1 and fatal[-2].error == last.error:
        before = lines[max(fatal[-2].start - 2, 0) : fatal[-2].start]
        if any("RemoteTraceback" in line for line in before) and fatal[-2].own_frame():
            last = fatal[-2]
    files = (frame for frame in reversed(last.frames) if not frame.path.startswith("<"))
    return _located(last.error, last.own_frame() or next(files, None))


def _r_error(lines: list[str]) -> str | None:
    shown = [line for line in lines if line][-60:]
    if not shown or shown[-1] != "Execution halted":
        return None
    starts = [i for i, line in enumerate(shown) if line.startswith(("Error in ", "Error:"))]
    if not starts:
        return None
    message = []
    for line in shown[starts[-1] : -1]:
        if line.startswith(("Calls:", "In addition:", "Backtrace:")):
            break
        message.append(line)
    return " ".join(message)


def _julia_error(lines: list[str], allowed_after: int) -> str | None:
    starts = [index for index, line in enumerate(lines) if line.startswith("ERROR: LoadError: ")]
    if not starts:
        return None
    report = lines[starts[-1] :]
    ends = [i for i, line in enumerate(report) if line.startswith("in expression starting at ")]
    if _lines_of_output(report[ends[-1] + 1 if ends else 1 :]) > allowed_after:
        return None
    places = (_JULIA_PLACE.search(line[:1000]) for line in report)
    frames = (Frame(place[1], int(place[2])) for place in places if place)
    own = (frame for frame in frames if not any(part in frame.path for part in _JULIA_LIBRARY))
    message = " ".join(report[:2]) if report[0].endswith(":") else report[0]
    return _located(message.removeprefix("ERROR: ").replace("LoadError: ", ""), next(own, None))


def _lines_of_output(lines: list[str]) -> int:
    """Indented lines are taken to continue a message, and so do not count."""
    return sum(1 for line in lines if line and not line[0].isspace())


def _located(error: str, frame: Frame | None) -> str:
    if frame is None:
        return error
    where = f" ({one_line(posixpath.basename(frame.path), 80)}:{frame.line})"
    return one_line(error, MAX_REASON - len(where)) + where


def _with_last_line(reason: str, last: str) -> str:
    return f"{reason}: {last}" if last else reason
