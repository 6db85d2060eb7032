"""A command in a Session, by the caller's API key alone."""

import asyncio
import contextlib
import io
import os
import re
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from signal import SIGPIPE
from typing import TYPE_CHECKING

from gridrun.client.api import Client
from gridrun.client.ssh.reaching import running
from gridrun.spec.errors import InvalidInput, Unavailable
from gridrun.spec.sessions import SessionView
from gridrun.spec.units import KIB

if TYPE_CHECKING:
    import asyncssh

_BLOCK = 256 * KIB


def run_command(
    client: Client, name: str, argv: Sequence[str], input: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Run it in the home folder, to its end. A `returncode` below 0 is a signal."""
    stdout, stderr = io.BytesIO(), io.BytesIO()
    view = running(client, name)
    command = Command(client, view, argv, io.BytesIO(input).read, stdout.write, stderr.write)
    try:
        status = command.wait()
    except KeyboardInterrupt:
        command.abandon("INT")
        raise
    return subprocess.CompletedProcess(list(argv), status, stdout.getvalue(), stderr.getvalue())


def command_line(argv: Sequence[str]) -> str:
    """What a shell reads as exactly these words, none of them a keyword or an assignment."""
    if isinstance(argv, str) or not argv:
        raise InvalidInput("Give the command as a list of words, such as ['ls', '-l'].")
    if any("\0" in word for word in argv):
        raise InvalidInput("No command can take a NUL in an argument. Send it as input.")

    def spelt(found: re.Match[str]) -> str:
        # SSH carries a command as UTF-8, which a file's name need not be.
        return "'\"$(printf '" + "".join(f"\\{b:o}" for b in os.fsencode(found[0])) + "')\"'"

    quoted = ("'" + word.replace("'", "'\\''") + "'" for word in argv)
    return re.sub("[\udc80-\udcff]+", spelt, " ".join(quoted))


class Command:
    """It starts at once. The three functions may block, and are called in other threads.

    It has an event loop of its own, since a caller in a notebook is inside one already.
    """

    def __init__(
        self,
        client: Client,
        view: SessionView,
        argv: Sequence[str],
        read: Callable[[int], bytes],
        write: Callable[[bytes], object],
        write_error: Callable[[bytes], object],
    ) -> None:
        self._view, self._line = view, command_line(argv)
        self._read, self._sinks = read, (write, write_error)
        self._status: Future[int] = Future()
        self._signals: asyncio.Queue[str | None] = asyncio.Queue()
        peer = client.sessions.connect(view["name"], "exec")
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._work, args=(peer,), daemon=True).start()

    def wait(self) -> int:
        """Its exit status; below 0 is a signal."""
        return self._status.result()

    def send(self, signal: str | None) -> None:
        """A signal's name without `SIG`. None hangs up."""
        with contextlib.suppress(RuntimeError):  # it has ended
            self._loop.call_soon_threadsafe(self._signals.put_nowait, signal)

    def abandon(self, signal: str) -> None:
        self.send(signal)
        self.send(None)

    def _work(self, peer: socket.socket) -> None:
        with peer, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                self._status.set_result(runner.run(self._run(peer)))
            except Exception as error:
                self._status.set_exception(error)

    async def _run(self, peer: socket.socket) -> int:
        import asyncssh

        name = self._view["name"]
        lost = Unavailable(
            f"The connection to {name} broke, so the command may not have ended. "
            "`grid session` shows whether the Session still runs."
        )
        try:
            connection = await asyncssh.run_client(
                peer,
                host=name,  # a socket pair has no address to take it from
                config=None,
                known_hosts=([asyncssh.import_public_key(self._view["host_key"])], [], []),
                username="grid",
                client_keys=None,
                agent_path=None,
                gss_host=None,
                x509_trusted_certs=None,
                keepalive_interval=30,
            )
            process: asyncssh.SSHClientProcess[bytes]
            process = await connection.create_process(self._line, encoding=None)
        except (OSError, asyncssh.Error) as error:
            raise lost from error
        async with connection:
            threading.Thread(target=self._feed, args=(process.stdin,), daemon=True).start()
            signalling = asyncio.create_task(self._pass_signals(process))
            try:
                await asyncio.gather(*map(_carry, (process.stdout, process.stderr), self._sinks))
                await process.wait_closed()
            except BrokenPipeError:  # as after `| head`; hanging up gives it the same signal
                return -SIGPIPE
            finally:
                signalling.cancel()
        if process.returncode is None:
            raise lost
        return process.returncode

    async def _pass_signals(self, process: "asyncssh.SSHClientProcess[bytes]") -> None:
        with contextlib.suppress(OSError):
            while signal := await self._signals.get():
                process.send_signal(signal)
            process.close()

    def _feed(self, stdin: "asyncssh.SSHWriter[bytes]") -> None:
        async def pass_on(data: bytes) -> None:
            if data:
                stdin.write(data)
                await stdin.drain()
            else:
                stdin.write_eof()

        data = b"first"
        while data:
            try:
                data = self._read(_BLOCK)
            except OSError:
                data = b""
            step = pass_on(data)
            try:
                asyncio.run_coroutine_threadsafe(step, self._loop).result()
            except Exception:  # the command has ended, or the connection, and `wait` says which
                step.close()
                return


async def _carry(source: "asyncssh.SSHReader[bytes]", write: Callable[[bytes], object]) -> None:
    import asyncssh

    while True:
        try:
            data = await source.read(_BLOCK)
        except (OSError, asyncssh.Error):
            return
        if not data:
            return
        await asyncio.to_thread(write, data)
