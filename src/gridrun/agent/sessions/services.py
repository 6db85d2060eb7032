"""The process that serves a Session: SSH by itself, and JupyterLab through a child."""

import asyncio
import contextlib
import importlib.util
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from gridrun.agent.sessions.programs import given_variables, own_command
from gridrun.agent.sessions.stage import Stage
from gridrun.agent.sessions.use import Use
from gridrun.spec.wire import decode

_LAB = "gridrun.agent.sessions.jupyter.lab"
_LOOK_SECONDS = 2.0
_START_SECONDS = 120.0
_LONGEST_WAIT = 60.0
_NO_JUPYTER = (
    "JupyterLab is not installed. Run `pip install 'gridrun[jupyter]'` where gridrun is, "
    "then pause and resume the Session."
)
_NOT_STARTED = "JupyterLab did not start. The Session's log says why, and SSH works."


def command(stage_file: Path) -> list[str]:
    return [*own_command(__name__), str(stage_file)]


def main() -> None:
    asyncio.run(_serve(Path(sys.argv[1])))


async def _serve(stage_file: Path) -> None:
    stage, env = decode(stage_file.read_bytes(), Stage), given_variables()
    lab, use = _Lab(stage, stage_file, env), Use(stage)

    def end() -> None:
        """JupyterLab follows when its input closes, and the supervisor ends what is left."""
        os._exit(0)

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, end)
    async with asyncio.TaskGroup() as tasks:
        if has_jupyter := importlib.util.find_spec("jupyterlab") is not None:
            await lab.start()  # first, since it takes longest
            tasks.create_task(lab.keep_running())
        from gridrun.agent.sessions.ssh import serving_ssh

        async with serving_ssh(stage, env, use):
            problem = await lab.listening() if has_jupyter else _NO_JUPYTER
            (draft := stage.ready.with_suffix(".draft")).write_text(problem and f"{problem}\n")
            draft.replace(stage.ready)
            await _watch_work(env, lab, use)


async def _watch_work(env: Mapping[str, str], lab: "_Lab", use: Callable[[], None]) -> None:
    from gridrun.agent.sessions.work import Watch

    watch = Watch(env)
    while True:
        if await asyncio.to_thread(watch.look, {os.getpid(), lab.pid}):
            use()
        await asyncio.sleep(_LOOK_SECONDS)


class _Lab:
    def __init__(self, stage: Stage, stage_file: Path, env: Mapping[str, str]) -> None:
        self._socket, self._env = stage.socket("jupyter"), env
        self._argv = [*own_command(_LAB, defaults={}), str(stage_file)]
        self.pid = 0

    async def start(self) -> None:
        self._socket.unlink(missing_ok=True)
        self._process = await asyncio.create_subprocess_exec(
            *self._argv, stdin=asyncio.subprocess.PIPE, env=self._env
        )
        self.pid = self._process.pid

    async def listening(self) -> str:
        """Wait for that. Returns why it did not come to it, or nothing."""
        process, deadline = self._process, time.monotonic() + _START_SECONDS
        while process.returncode is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                (await asyncio.open_unix_connection(self._socket))[1].close()
                return ""
            await asyncio.sleep(0.02)
        return _NOT_STARTED

    async def keep_running(self) -> None:
        wait = 0.0
        while True:
            began, status = time.monotonic(), await self._process.wait()
            print(f"JupyterLab ended with status {status}, and is started again.", flush=True)
            wait = 0 if time.monotonic() - began > _LONGEST_WAIT else wait
            await asyncio.sleep(wait)
            wait = min(2 * wait + 1, _LONGEST_WAIT)
            with contextlib.suppress(OSError):  # such as no memory, which may pass
                await self.start()
