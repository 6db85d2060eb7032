"""Say in one line why a script failed, from how it exited and the end of its log."""

import posixpath
import re
from signal import Signals

from gridrun.agent.tracebacks import Frame, Traceback, find_tracebacks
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


def explain_exit(*, exit_code: int | None, signal: int | None, log_tail: bytes) -> str:
    """An Experiment's `reason`: one printable line of at most MAX_REASON characters."""
    return one_line(_explain(exit_code, signal, visible_lines(log_tail)), MAX_REASON)


def _explain(exit_code: int | None, signal: int | None, lines: list[str]) -> str:
    plain = _of_rank(lines, _first_rank_to_fail(lines))
    tracebacks = find_tracebacks(plain)
    if signal is None and tracebacks and (reason := _worker_failure(lines, plain, tracebacks)):
        return reason
    return _explain_process(exit_code, signal, plain)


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
    """The others usually fail only because they lost this one."""
    for line in lines[-400:]:
        if (prefix := _RANK.match(line)) and prefix[1] and "Traceback (most recent" in line:
            return int(prefix[1])
    return None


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


def _worker_failure(lines: list[str], plain: list[str], tracebacks: list[Traceback]) -> str | None:
    """The worker's own failure, where the log ends with a launcher's report of it."""
    launcher = next((t for t in reversed(tracebacks) if "ChildFailedError" in t.error), None)
    if launcher is None:
        launcher = tracebacks[-1]
        status = _CHILD_STATUS.search(launcher.error)
        if not status or launcher.own_frame() or any(plain[launcher.end :]):
            return None
        return _explain_process(int(status[1]), None, plain[: launcher.start])
    cause = _root_cause(plain[launcher.end :])
    if "rank" not in cause or "exitcode" not in cause:
        return None
    rank, code = cause["rank"], cause["exitcode"]
    # Of workers that fail within one of its polls, torchrun blames the lowest rank.
    if code == 1 and (first := _first_rank_to_fail(lines)) is not None:
        rank = first
    own = _of_rank(lines, rank)
    starts = [t.start for t in find_tracebacks(own) if "ChildFailedError" in t.error]
    own = own[: starts[-1]] if starts else own
    reason = _explain_process(code, -code if code < 0 else None, own)
    return f"rank {rank} {reason}" if reason.startswith(("killed by", "exited with")) else reason


def _root_cause(report: list[str]) -> dict[str, int]:
    """The rank and exit code at the end of torchrun's report, unless more output follows it."""
    rules = [index for index, line in enumerate(report) if line.startswith("=====")]
    if not rules or _lines_of_output(report[rules[-1] + 1 :]) > _LINES_AFTER_UNCAUGHT:
        return {}
    return {field[1]: int(field[2]) for field in map(_ROOT_CAUSE_FIELD.match, report) if field}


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
