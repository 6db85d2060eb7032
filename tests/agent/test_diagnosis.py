"""Failures of real scripts.

`logs/` has output recorded from programs too large to install for a test, with shortened paths:
Python 3.13, PyTorch 2.14, R 4.6 and Julia 1.12.
"""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.agent.diagnosis import explain_exit
from gridrun.spec.terminal_text import printable

LOGS = Path(__file__).parent / "logs"
RAISE = "raise ValueError('bad lr')"
CAUGHT = "import sys, traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"
RICH = "import rich.traceback; rich.traceback.install()\n"
AT_EXIT = "import atexit; atexit.register(lambda: print({}))\n"
KILLED = "killed by SIGKILL (perhaps by the system's out-of-memory killer)"

PYTHON = {
    "plain": (f"def fit():\n    {RAISE}\nfit()", "ValueError: bad lr (train.py:2)"),
    "no message": ("assert False", "AssertionError (train.py:1)"),
    "own class": ("class Diverged(Exception): pass\nraise Diverged(3)", "Diverged: 3 (train.py:2)"),
    "standard library": (
        "import fractions\nfractions.Fraction(1, 0)",
        "ZeroDivisionError: Fraction(1, 0) (train.py:2)",
    ),
    "site-packages": (
        "import packaging.version\npackaging.version.Version('x')",
        "packaging.version.InvalidVersion: Invalid version: 'x' (train.py:2)",
    ),
    "chained": (
        "try: {}['k']\nexcept KeyError as e: raise OSError('no key') from e",
        "OSError: no key (train.py:2)",
    ),
    "many lines": (
        "raise ValueError('bad lr\\nHint: lower it')",
        "ValueError: bad lr (train.py:1)",
    ),
    "announced message": (
        "raise OSError('cannot load:' + '\\n\\tno key' * 99)",
        "OSError: cannot load: no key (train.py:1)",
    ),
    "syntax": ("x = 1\nx = (", "SyntaxError: '(' was never closed (train.py:2)"),
    "group": (
        f"try: {RAISE}\nexcept Exception as e: first = e\n"
        "raise ExceptionGroup('two', [ExceptionGroup('one', [first]), OSError()])",
        "ExceptionGroup: two (2 sub-exceptions): ValueError: bad lr (train.py:1)",
    ),
    "group never raised": (
        "raise ExceptionGroup('one', [OSError('disk')])",
        "ExceptionGroup: one (1 sub-exception): OSError: disk (train.py:1)",
    ),
    "pool": (
        f"import multiprocessing\ndef fit(_): {RAISE}\n"
        "if __name__ == '__main__':\n    with multiprocessing.Pool(1) as p: p.map(fit, [1])",
        "ValueError: bad lr (train.py:2)",
    ),
    "rich": (f"{RICH}def fit():\n    {RAISE}\nfit()", "ValueError: bad lr (train.py:3)"),
    "rich wrapped": (
        f"{RICH}raise ValueError('word ' * 30 + 'end')",
        "ValueError: " + "word " * 30 + "end (train.py:2)",
    ),
    "rich syntax": (f"{RICH}exec('x = (')", "SyntaxError: '(' was never closed (train.py:2)"),
    "after a progress bar": (
        f"print('\\r 1/9\\r 2/9', end='')\n{RAISE}",
        "ValueError: bad lr (train.py:2)",
    ),
    "after binary": (
        f"import os; os.write(1, bytes(range(256)) + b'\\x1b]')\nprint()\n{RAISE}",
        "ValueError: bad lr (train.py:3)",
    ),
    "before output": (AT_EXIT.format("'bye\\n' * 5") + RAISE, "ValueError: bad lr (train.py:2)"),
    "before a summary": (
        AT_EXIT.format("'wandb: synced\\n' * 60") + RAISE,
        "ValueError: bad lr (train.py:2)",
    ),
    "before a finalizer's error": (
        f"class Loader:\n    def __del__(self): 1 / 0\nloader = Loader()\n{RAISE}",
        "ValueError: bad lr (train.py:4)",
    ),
    "caught, then an exit": (
        CAUGHT + "sys.exit(3)",
        "ZeroDivisionError: division by zero (train.py:2)",
    ),
    "caught long before": (
        CAUGHT + "print('epoch\\n' * 30)\nsys.exit('diverged')",
        "exited with code 1: diverged",
    ),
    "caught before another code": (
        CAUGHT + "print('retrying\\ngave up')\nsys.exit(3)",
        "exited with code 3: gave up",
    ),
    "in a thread": (
        "import threading\nt = threading.Thread(target=lambda: 1 / 0); t.start(); t.join()\n"
        "raise SystemExit('no data')",
        "exited with code 1: no data",
    ),
    "caught before a kill": (CAUGHT + "import os; os.kill(os.getpid(), 9)", KILLED),
    "argparse": (
        "import argparse; argparse.ArgumentParser().parse_args(['--rl'])",
        "train.py: error: unrecognized arguments: --rl",
    ),
    "silent": ("raise SystemExit(3)", "exited with code 3"),
}


def reason_of(command, folder, **variables):
    done = subprocess.run(
        command,
        cwd=folder,
        env={"PATH": os.defpath, "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1", **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    code, number = (None, -done.returncode) if done.returncode < 0 else (done.returncode, None)
    return explain_exit(exit_code=code, signal=number, log_tail=done.stdout[-65536:])


def reason_of_python(source, folder, **variables):
    (folder / "train.py").write_text(source + "\n")
    return reason_of([sys.executable, "train.py"], folder, **variables)


def reason_of_log(text, code=1):
    return explain_exit(exit_code=code, signal=None, log_tail=textwrap.dedent(text).encode())


@pytest.mark.parametrize(("source", "expected"), PYTHON.values(), ids=PYTHON)
def test_a_python_failure_is_named_and_placed(tmp_path, source, expected):
    assert reason_of_python(source, tmp_path) == expected


@pytest.mark.parametrize(
    "variables", [{"FORCE_COLOR": "1"}, {"PYTHONIOENCODING": "ascii"}, {"COLUMNS": "60"}], ids=str
)
def test_rich_is_read_however_it_draws(tmp_path, variables):
    folder = tmp_path / ("a long folder name " * 4)
    folder.mkdir()
    assert reason_of_python(RICH + RAISE, folder, **variables) == "ValueError: bad lr (train.py:2)"


def test_the_place_survives_a_long_message(tmp_path):
    reason = reason_of_python("raise ValueError('x' * 999)", tmp_path)
    assert len(reason) == 300
    assert reason.endswith("xx… (train.py:1)")


def test_a_launcher_gives_way_to_the_script_that_it_ran(tmp_path):
    (tmp_path / "train.py").write_text(RAISE)
    launch = "import subprocess, sys; subprocess.run([sys.executable, 'train.py'], check=True)"
    assert reason_of([sys.executable, "-c", launch], tmp_path) == "ValueError: bad lr (train.py:1)"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("colour", "ValueError: bad lr (t.py:2)"),  # Python 3.13
        ("torchrun_raise", "ValueError: bad lr (train.py:18)"),
        ("torchrun_record", "ValueError: bad lr (train.py:18)"),
        ("torchrun_kill", f"rank 1 {KILLED}"),
        ("loader", "KeyError: 'label' (train.py:7)"),  # a worker of torch's DataLoader
        (
            "r",
            "Error in fit(-1) : the learning rate must be positive, "
            "and this message is long enough to wrap",
        ),
        (
            "julia",
            "DomainError with -1.0: sqrt was called with a negative real argument but will only "
            "return a complex result if called with a complex argument. Try sqrt(Complex(x)). "
            "(train.jl:2)",
        ),
    ],
)
def test_recorded_failures_are_explained(name, expected):
    log = (LOGS / f"{name}.txt").read_bytes()
    assert explain_exit(exit_code=1, signal=None, log_tail=log) == expected


def test_the_rank_that_failed_first_is_blamed_even_when_lines_interleave():
    log = """\
        [rank1]: Traceback (most recent call last):
        [rank0]: Traceback (most recent call last):
        [rank1]:   File "/project/train.py", line 4, in <module>
        [rank0]:   File "/project/train.py", line 9, in <module>
        loss: 0.25
        [rank1]: ValueError: bad lr
        [rank0]: RuntimeError: Connection closed by peer
    """
    assert reason_of_log(log) == "ValueError: bad lr (train.py:4)"


def test_a_traceback_whose_start_was_cut_off_is_still_read():
    log = 'ile "x.py", line 1\n  File "/project/train.py", line 4, in fit\n    x\nKeyError: 1\n'
    assert reason_of_log(log) == "KeyError: 1 (train.py:4)"


def test_a_missing_command_is_named(tmp_path):
    reason = reason_of(["/bin/sh", "-c", "echo start; trian --fast"], tmp_path)
    assert "trian" in reason
    assert reason.endswith("not found")
    assert "exited" not in reason


def test_a_shell_reports_its_commands_signal(tmp_path):
    reason = reason_of(["/bin/sh", "-c", "sh -c 'kill -9 $$'; exit $?"], tmp_path)
    assert reason == f"exited with code 137: a command was {KILLED}"


@pytest.mark.parametrize(
    ("code", "number", "expected"),
    [
        (None, signal.SIGSEGV, "killed by SIGSEGV (a bad memory access in native code)"),
        (
            None,
            signal.SIGABRT,
            "killed by SIGABRT (native code gave up, as on a failed assertion): the end",
        ),
        (None, signal.SIGUSR1, "killed by SIGUSR1"),
        (None, 40, "killed by signal 40"),
        (None, None, "ended without an exit status: the end"),
        (255, None, "exited with code 255: the end"),
    ],
)
def test_every_way_to_end_has_words(code, number, expected):
    assert explain_exit(exit_code=code, signal=number, log_tail=b"the end\n") == expected


RECORDED_LINES = sorted({line for log in LOGS.iterdir() for line in log.read_bytes().split(b"\n")})
FRAGMENTS = [
    b"Traceback (most recent call last):",
    b"  + Exception Group Traceback (most recent call last):",
    b"  | ValueError:",
    b"  +-+---",
    b"  +---",
    "╭─ Traceback (most recent call last) ─╮".encode(),
    "│ /a.py:1 in f │".encode(),
    b"CalledProcessError: returned non-zero exit status 1.",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.sampled_from([None, 0, 1, 2, 127, 137]),
    st.lists(st.sampled_from(RECORDED_LINES) | st.sampled_from(FRAGMENTS) | st.binary()),
)
def test_any_log_gives_one_short_safe_line(code, lines):
    reason = explain_exit(exit_code=code, signal=None, log_tail=b"\n".join(lines))
    assert 0 < len(reason) <= 300
    assert printable(reason) == reason
