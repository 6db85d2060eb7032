"""A process that an SSH client started, and the pipes or the terminal that lead to it."""

import asyncio
import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence

from gridrun.agent.sessions.ssh.terminal import set_modes, set_size
from gridrun.spec.units import KIB

_BLOCK = 256 * KIB


class End:
    """Our end of a pipe or a terminal, for one reader or one writer. Closing it wakes them."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor: int | None = descriptor
        self._loop = asyncio.get_running_loop()
        self._ready = asyncio.Event()
        self._left: int | None = None

    async def read(self) -> bytes:
        """Gives nothing at the end."""
        while self.descriptor is not None and (self._left is None or self._left > 0):
            try:
                data = os.read(self.descriptor, _BLOCK)
            except BlockingIOError:
                if self._left is not None:
                    break
                await self._wait(self.descriptor, self._loop.add_reader, self._loop.remove_reader)
            except OSError:  # Linux says EIO once nobody holds a terminal
                break
            else:
                if self._left is not None:
                    self._left -= len(data)
                return data
        return b""

    async def write(self, data: bytes) -> None:
        """Raises OSError if nobody will read it."""
        rest = memoryview(data)
        while rest:
            if self.descriptor is None:
                raise BrokenPipeError
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BlockingIOError:
                await self._wait(self.descriptor, self._loop.add_writer, self._loop.remove_writer)

    def run_dry(self) -> None:
        """Let `read` give what is there already, and wait for no more."""
        self._left = _BLOCK  # more than a terminal holds, and an end if a background job goes on
        self._ready.set()

    def close(self) -> None:
        if self.descriptor is not None:
            self._loop.remove_reader(self.descriptor)
            self._loop.remove_writer(self.descriptor)
            os.close(self.descriptor)
            self.descriptor = None
            self._ready.set()

    async def _wait(
        self,
        descriptor: int,
        watch: Callable[[int, Callable[[], None]], object],
        unwatch: Callable[[int], object],
    ) -> None:
        self._ready.clear()
        watch(descriptor, self._ready.set)
        try:
            await self._ready.wait()
        finally:
            if self.descriptor is not None:
                unwatch(descriptor)


class Child:
    """With `modes` it gets a terminal, and has no `stderr` of its own. Raises OSError."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        folder: str,
        modes: Mapping[int, int] | None,
        size: tuple[int, int, int, int],
    ) -> None:
        self.has_terminal = modes is not None
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as undo:

            def kept(descriptor: int) -> End:
                undo.callback((end := End(descriptor)).close)
                return end

            def pair(ours: int, other: int) -> tuple[End, int]:
                theirs.callback(os.close, other)
                return kept(ours), other

            self.stderr: End | None = None
            if modes is None:
                self.stdin, stdin = pair(*reversed(os.pipe()))
                self.stdout, stdout = pair(*os.pipe())
                self.stderr, stderr = pair(*os.pipe())
            else:
                master, terminal = os.openpty()
                self.stdout, stdin = pair(master, terminal)
                self.stdin, stdout, stderr = kept(os.dup(master)), terminal, terminal
                set_modes(terminal, modes)
                set_size(terminal, size)
                env = {**env, "SSH_TTY": os.ttyname(terminal)}
            self._process = subprocess.Popen(
                argv,
                env=env,
                cwd=folder,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                preexec_fn=self._in_child,
            )
            undo.pop_all()
        self.ended = asyncio.Event()
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._reap, args=(loop,), daemon=True).start()

    @property
    def status(self) -> int:
        """Once it has ended. Below 0 is a signal."""
        return self._process.wait()

    def resize(self, size: tuple[int, int, int, int]) -> None:
        if self.has_terminal and self.stdout.descriptor is not None:
            set_size(self.stdout.descriptor, size)

    def send(self, number: int) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, number)

    def hang_up(self) -> None:
        """As with sshd, it is not killed: a terminal sends it SIGHUP, and pipes just end."""
        for end in (self.stdin, self.stdout, self.stderr):
            if end:
                end.close()

    def _in_child(self) -> None:
        # A server that was started with `nohup` or `&` hands down signals that are ignored.
        for name in ("HUP", "INT", "QUIT", "TERM", "TSTP", "TTIN", "TTOU"):
            signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        if self.has_terminal:
            os.login_tty(0)
        else:
            os.setsid()

    def _reap(self, loop: asyncio.AbstractEventLoop) -> None:
        self._process.wait()
        with contextlib.suppress(RuntimeError):  # it outlived the loop
            loop.call_soon_threadsafe(self.ended.set)
