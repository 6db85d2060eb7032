"""Who gets in, and what a connection may ask for."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

import asyncssh
from asyncssh.forward import SSHForwarder

from gridrun.agent.sessions.ssh.channel import Channel
from gridrun.agent.sessions.ssh.use import Meter
from gridrun.agent.sessions.stage import Stage
from gridrun.spec.units import KIB, MIB

# OpenSSH's client says that nobody reads a command's output only to a server whose name starts so.
_NAME = "OpenSSH_compatible gridrun"
# Without ChaCha20, which clients prefer and asyncssh does at a fraction of the speed of these.
_CIPHERS = ["aes128-gcm@openssh.com", "aes256-gcm@openssh.com", "aes128-ctr", "aes256-ctr"]


@contextlib.asynccontextmanager
async def serving_ssh(
    stage: Stage, env: Mapping[str, str], on_use: Callable[[], None]
) -> AsyncIterator[None]:
    """Listen on the stage's `ssh` and `exec` sockets. `on_use` is called often, in this loop."""
    options = asyncssh.SSHServerConnectionOptions(
        config=None,
        server_host_keys=[asyncssh.read_private_key(stage.host_key)],
        server_version=_NAME,
        encryption_algs=_CIPHERS,
        encoding=None,
        line_editor=False,
        gss_host=None,
        x509_trusted_certs=None,
        # Only the owner gets this far, with however many keys in their agent.
        max_auth_tries=None,
        max_sessions=None,
    )
    connections: set[asyncio.Task[None]] = set()

    async def serve(peer: socket.socket, keys: Path | None) -> None:
        with contextlib.suppress(OSError, asyncssh.Error):
            connection = await asyncssh.run_server(
                peer,
                config=None,
                options=options,
                server_factory=lambda: _Connection(stage.home, env, on_use, keys),
            )
            try:
                await connection.wait_closed()
            finally:
                connection.abort()

    async def accept(listener: socket.socket, keys: Path | None) -> None:
        while True:
            try:
                peer, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # such as too many open files, which passes
                await asyncio.sleep(0.1)
                continue
            connections.add(task := asyncio.create_task(serve(peer, keys)))
            task.add_done_callback(connections.discard)

    with _listening(stage.socket("ssh")) as by_key, _listening(stage.socket("exec")) as checked:
        accepting = [
            asyncio.create_task(accept(by_key, stage.authorized_keys)),
            asyncio.create_task(accept(checked, None)),
        ]
        try:
            yield
        finally:
            for task in (tasks := [*accepting, *connections]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


def _listening(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(0o600)
    listener.listen(128)
    listener.setblocking(False)
    return listener


class _Connection(asyncssh.SSHServer):
    """Without `keys`, whoever can reach the socket gets in."""

    def __init__(
        self, home: str, env: Mapping[str, str], on_use: Callable[[], None], keys: Path | None
    ) -> None:
        self._home, self._env, self._on_use, self._keys = home, env, on_use, keys
        # Editors and web pages send their own keep-alives through forwarded ports.
        self._sent, self._fetched = Meter(8 * KIB, on_use), Meter(MIB, on_use)

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        return self._keys is not None

    def public_key_auth_supported(self) -> bool:
        return True

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        try:
            lines = self._keys.read_bytes().splitlines() if self._keys else []
        except OSError:
            return False
        return key.export_public_key().split()[:2] in [line.split()[:2] for line in lines]

    def session_requested(self) -> Channel:
        return Channel(self._env, self._home, self._on_use)

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Any:
        return self._forward(lambda loop, end: loop.create_connection(end, dest_host, dest_port))

    def unix_connection_requested(self, dest_path: str) -> Any:
        return self._forward(lambda loop, end: loop.create_unix_connection(end, dest_path))

    async def server_requested(self, listen_host: str, listen_port: int) -> asyncssh.SSHListener:
        """Whatever address is asked for, a Session opens no port to its network."""
        return await self._connection.forward_local_port(
            "127.0.0.1", listen_port, listen_host, listen_port
        )

    def unix_server_requested(self, listen_path: str) -> bool:
        return True

    async def _forward(self, dial: Callable[[asyncio.AbstractEventLoop, Any], Any]) -> SSHForwarder:
        try:
            _, far = await dial(asyncio.get_running_loop(), lambda: _Metered(self._fetched))
        except (OSError, OverflowError, ValueError) as error:
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(error)) from None
        return _Metered(self._sent, far)


class _Metered(SSHForwarder):
    def __init__(self, meter: Meter, peer: SSHForwarder | None = None) -> None:
        super().__init__(peer)
        self._meter = meter

    def data_received(self, data: bytes, datatype: int | None = None) -> None:
        self._meter.add(len(data))
        super().data_received(data, datatype)
