"""Runs the user's TensorBoard."""

import contextlib
import importlib.util
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

from gridrun.client.tensorboard.log_folder import RELOAD_SECONDS
from gridrun.spec.errors import GridError

_READY = re.compile(r"TensorBoard \S+ at (http\S+)")


def find_command() -> list[str]:
    if path := shutil.which("tensorboard"):
        return [path]
    if importlib.util.find_spec("tensorboard"):
        return [sys.executable, "-P", "-m", "tensorboard.main"]
    raise GridError(
        "TensorBoard is not installed. Run `pip install tensorboard`, "
        "or write its files with `--logdir DIR` and open them elsewhere."
    )


@contextlib.contextmanager
def running(
    command: list[str],
    logdir: str,
    host: str,
    port: int | None,
    *,
    on_ready: Callable[[str], None],
    on_line: Callable[[str], None],
) -> Iterator["subprocess.Popen[str]"]:
    """`on_ready` is told its address, and `on_line` all else that it prints, from a thread."""
    options = [f"--logdir={logdir}", f"--host={host}", f"--reload_interval={RELOAD_SECONDS}"]
    process = subprocess.Popen(
        [*command, *options, *([] if port is None else [f"--port={port}"])],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )

    def relay() -> None:
        for line in process.stdout or ():
            if ready := _READY.match(line):
                on_ready(ready[1])
            elif line.strip():
                on_line(line.rstrip())

    (relaying := threading.Thread(target=relay, daemon=True)).start()
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        process.kill()
        process.wait()
        relaying.join(2)
