"""Notices use of JupyterLab. Its own record of activity would count a tab that only polls."""

import asyncio
import functools
from typing import Any

from jupyter_server.services.kernels.connection.channels import ZMQChannelsWebsocketConnection
from jupyter_server_terminals.handlers import TermSocket

from gridrun.agent.sessions.stage import Stage
from gridrun.agent.sessions.use import Use

_FILE_CHANGES = ("save", "delete", "rename")
# A tab sends others by itself, whenever it connects.
_TYPED = ("execute_request", "input_reply", "complete_request", "inspect_request", "comm_msg")
_HEADER_BYTES = 1024


class Noticing:
    def __init__(self, stage: Stage, server: Any) -> None:
        self._use, self._kernels = Use(stage), server.kernel_manager
        self._changing = 0
        for name in _FILE_CHANGES:
            self._notice_changes(server.contents_manager, name)
        self._notice_messages(TermSocket, "on_message", ("stdin",))
        self._notice_messages(ZMQChannelsWebsocketConnection, "handle_incoming_message", _TYPED)

    async def watch_kernels(self) -> None:
        while True:
            kernels = map(self._kernels.get_kernel, self._kernels.list_kernel_ids())
            if any(getattr(kernel, "execution_state", None) == "busy" for kernel in kernels):
                self._use()
            await asyncio.sleep(1)

    async def saves_done(self) -> None:
        while self._changing:
            await asyncio.sleep(0.02)

    def _notice_changes(self, contents: Any, name: str) -> None:
        change = getattr(contents, name)

        async def noticed(*arguments: Any, **options: Any) -> Any:
            self._use()
            self._changing += 1
            try:
                return await change(*arguments, **options)
            finally:
                self._changing -= 1

        setattr(contents, name, noticed)

    def _notice_messages(self, handler: type, name: str, kinds: tuple[str, ...]) -> None:
        handle = getattr(handler, name)

        @functools.wraps(handle)
        def noticed(connection: Any, message: str | bytes) -> Any:
            # In each form of the protocols, the kind is a JSON string near the start.
            head = message[:_HEADER_BYTES]
            text = head if isinstance(head, str) else head.decode(errors="replace")
            if any(f'"{kind}"' in text for kind in kinds):
                self._use()
            return handle(connection, message)

        setattr(handler, name, noticed)
