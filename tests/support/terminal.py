"""The `grid` command on a real pseudo-terminal."""

import contextlib
import fcntl
import os
import select
import signal
import termios

from tests.support.grid import eventually


class Terminal:
    def __init__(self, grid, *args):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (30, 120))
        self._shown = b""
        self.process = grid.spawn(
            *args,
            env={"TERM": "xterm", "NO_COLOR": None, "COLUMNS": None, "LINES": None},
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            start_new_session=True,
            preexec_fn=_take_the_terminal,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    @property
    def shown(self):
        with contextlib.suppress(OSError):  # Linux gives EIO once the other end has closed
            while select.select([self._ours], [], [], 0)[0] and (new := os.read(self._ours, 9999)):
                self._shown += new
        return self._shown.decode(errors="replace")

    def expect(self, text):
        eventually(lambda: text in self.shown, repr(text))

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def exit_status(self):
        eventually(lambda: self.shown is not None and self.process.poll() is not None, "the exit")
        return self.process.returncode


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a job in a script's background ignores it
