"""One shell, command or file transfer."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from collections.abc import Callable, Mapping
from typing import Any, cast

import asyncssh
from asyncssh.stream import SSHServerStreamSession

from gridrun.agent.sessions.ssh.child import Child, End
from gridrun.agent.sessions.ssh.files import Files
from gridrun.agent.sessions.ssh.use import Meter
from gridrun.spec.units import KIB, MIB

_BLOCK = 256 * KIB
_FAR_SIDE_OF_SCP = re.compile(r"scp( -[a-z]+)* -[a-z]*[tf] ")
# What the usual sshd and ssh agree to pass on.
_ACCEPTED = re.compile(r"LANG|LC_\w+|COLORTERM|NO_COLOR|GIT_PROTOCOL")
_SIGNALS = {each.name.removeprefix("SIG"): each.value for each in signal.Signals}
_NAMES = {number: name for name, number in _SIGNALS.items()}


class Channel(SSHServerStreamSession[bytes]):
    def __init__(self, env: Mapping[str, str], home: str, on_use: Callable[[], None]) -> None:
        super().__init__(self._serve, lambda channel: Files(cast(Any, channel), home, on_use), 3)
        self._variables, self._home, self._on_use = env, home, on_use
        self._child: Child | None = None

    def connection_made(self, chan: Any) -> None:
        super().connection_made(chan)
        # asyncssh looks for a request's handler by this name, and has none for this one.
        chan._process_eow_at_openssh_dot_com_request = self._output_unwanted

    def exec_requested(self, command: str) -> bool:
        self._allow_scp = bool(_FAR_SIDE_OF_SCP.match(command)) and not shutil.which(
            "scp", path=self._variables.get("PATH")
        )
        return "\0" not in command

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def session_started(self) -> None:
        self._on_use()
        super().session_started()

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        if self._child:
            self._child.resize((width, height, pixwidth, pixheight))

    def signal_received(self, signal: str) -> None:
        if self._child and (number := _SIGNALS.get(signal)):
            self._child.send(number)

    def break_received(self, msec: int) -> bool:
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._child:
            self._child.hang_up()

    def _output_unwanted(self, packet: object) -> bool:
        """This is what ends `ssh dev yes | head`."""
        if self._child and not self._child.has_terminal:
            self._child.stdout.close()
        return True

    async def _serve(
        self,
        stdin: asyncssh.SSHReader[bytes],
        stdout: asyncssh.SSHWriter[bytes],
        stderr: asyncssh.SSHWriter[bytes],
    ) -> None:
        channel = cast(asyncssh.SSHServerChannel[bytes], stdout.channel)
        if channel.is_closing():
            return
        try:
            child = self._child = self._start(channel)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
            stderr.write(os.fsencode(f"The Session cannot start a shell: {cause}.\r\n"))
            channel.exit(126)
            return
        feeding = asyncio.create_task(self._feed(stdin, child))
        draining = asyncio.create_task(self._drain(child, stdout, stderr))
        try:
            await child.ended.wait()
            child.stdin.close()
            # As with sshd, a background process that holds a pipe keeps the command open, and
            # one that holds the terminal does not.
            if child.has_terminal:
                child.stdout.run_dry()
            await draining
        finally:
            feeding.cancel()
            draining.cancel()
            child.hang_up()
        if name := _NAMES.get(-child.status):
            channel.exit_with_signal(name)
        else:
            channel.exit(child.status if child.status >= 0 else 128 - child.status)

    def _start(self, channel: asyncssh.SSHServerChannel[bytes]) -> Child:
        sent = {
            os.fsdecode(key): os.fsdecode(value)
            for key, value in channel.get_environment_bytes().items()
            if _ACCEPTED.fullmatch(os.fsdecode(key)) and b"\0" not in value
        }
        # Programs look for these two to learn that they have no screen.
        remote = {"SSH_CONNECTION": "127.0.0.1 0 127.0.0.1 22", "SSH_CLIENT": "127.0.0.1 0 22"}
        env = {**self._variables, **sent, **remote}
        if agent := channel.get_agent_path():
            env["SSH_AUTH_SOCK"] = agent
        if (kind := channel.get_terminal_type()) is not None:
            env["TERM"] = kind.replace("\0", "") or "dumb"
        shell, command = env.get("SHELL") or "/bin/sh", channel.get_command()
        return Child(
            # Not by a dash before its name, which a shell that is a script would never see.
            [shell, "-c", command] if command else [shell, "-l"],
            env,
            self._home if os.path.isdir(self._home) else "/",
            None if kind is None else channel.get_terminal_modes(),
            channel.get_terminal_size(),
        )

    async def _feed(self, stdin: asyncssh.SSHReader[bytes], child: Child) -> None:
        with contextlib.suppress(OSError, asyncssh.Error):
            while data := await stdin.read(_BLOCK):
                self._on_use()
                # What nobody reads is dropped, or the client would wait to send it for ever.
                with contextlib.suppress(OSError):
                    await child.stdin.write(data)
        child.stdin.close()

    async def _drain(
        self, child: Child, stdout: asyncssh.SSHWriter[bytes], stderr: asyncssh.SSHWriter[bytes]
    ) -> None:
        # A download is use. A clock in a status line, or `top` left open, is not.
        meter = Meter(MIB, (lambda: None) if child.has_terminal else self._on_use)

        async def carry(source: End | None, sink: asyncssh.SSHWriter[bytes]) -> None:
            with contextlib.suppress(OSError, asyncssh.Error):
                while source and (data := await source.read()):
                    meter.add(len(data))
                    sink.write(data)
                    await sink.drain()
                    await asyncio.sleep(0)  # neither call need wait, and others want a turn

        await asyncio.gather(carry(child.stdout, stdout), carry(child.stderr, stderr))
        if not child.ended.is_set():
            with contextlib.suppress(OSError):
                stdout.write_eof()
