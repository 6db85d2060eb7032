"""The script of the chaos sweep: `train.py LEDGERS STEPS POINT`.

It appends what it does to LEDGERS/POINT, which gridrun knows nothing of. The points differ in the
ways that real scripts do: see `is_careful`, `hears_notice` and `has_daemon`.
"""

import contextlib
import fcntl
import hashlib
import os
import signal
import sys
import time

STEP_SECONDS = 0.1

_WEIGHTS = 32 * 1024


def is_careful(point):
    """It saves by a rename. The others overwrite their only checkpoint, slowly."""
    return point % 2 == 0


def hears_notice(point):
    """On SIGTERM it saves and exits 0. The others die where they stand."""
    return point % 3 != 0


def has_daemon(point):
    """It leaves a process behind in a session of its own, which holds its lock too."""
    return point % 5 == 0


def checkpoint(point, step):
    return b"%08d" % step + hashlib.shake_128(b"%d %d" % (point, step)).digest(_WEIGHTS)


def step_of(point, data):
    """None unless it is a whole checkpoint of this point."""
    step = int(data[:8]) if data[:8].isdigit() else None
    return step if step is not None and data == checkpoint(point, step) else None


def result(point, steps):
    return hashlib.sha256(checkpoint(point, steps)).hexdigest().encode()


def log_line(point, attempt, step):
    return b"point %d attempt %d step %d\n" % (point, attempt, step)


def train(ledgers, steps, point):
    attempt, notices = int(os.environ["GRID_ATTEMPT"]), []
    if hears_notice(point):
        signal.signal(signal.SIGTERM, lambda *_: notices.append(True))
    ledger = os.open(f"{ledgers}/{point}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def record(event, step=0):
        os.write(ledger, f"{attempt} {event} {step}\n".encode())

    record("started")
    if not _lock(ledger):
        record("overlapped")
    if has_daemon(point):
        os.set_inheritable(ledger, True)
        os.posix_spawnp("sleep", ["sleep", "3600"], os.environ, setsid=True)
    step = 0
    if os.path.exists("checkpoint"):
        with open("checkpoint", "rb") as file:
            step = step_of(point, file.read())
    if step is None:
        record("torn", step := 0)
    record("loaded", step)
    while step < steps:
        if notices:
            return record("left", step)
        time.sleep(STEP_SECONDS * 0.7)
        record("saving", step := step + 1)
        _save(point, step)
        with contextlib.suppress(BrokenPipeError):  # or an orphan would end itself, unnoticed
            os.write(1, log_line(point, attempt, step))
        record("logged", step)
    with open("result", "wb") as file:
        file.write(result(point, step))
    return record("done", step)


def _lock(descriptor):
    # The kernel may still be closing the files of a process that runs no more.
    for _ in range(100):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(0.01)
    return False


def _save(point, step):
    data, name = checkpoint(point, step), "draft" if is_careful(point) else "checkpoint"
    with open(name, "wb", buffering=0) as file:
        file.write(data[: len(data) // 2])
        time.sleep(STEP_SECONDS * 0.3)
        file.write(data[len(data) // 2 :])
    if is_careful(point):
        os.replace(name, "checkpoint")


if __name__ == "__main__":
    train(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
