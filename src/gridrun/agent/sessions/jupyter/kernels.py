"""Which kernels JupyterLab offers, and how it starts them."""

import asyncio
import json
import os
import secrets
import shutil
import sys
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import SYSTEM_JUPYTER_PATH, jupyter_path
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager
from tornado.web import HTTPError

from gridrun.agent.sessions.furnished import Furnished
from gridrun.agent.sessions.jupyter.lending import LAUNCHER, provide_ipykernel
from gridrun.agent.sessions.stage import Stage
from gridrun.spec.errors import GridError

_DEFAULT = "python3"
_PYTHONS = ("python", "python3", f"python3.{sys.version_info.minor}")


def settings(stage: Stage, furnished: Furnished) -> dict[str, dict[str, Any]]:
    own = Path(stage.folder, "kernels")
    way = Path(stage.folder, "kernel-way.json")
    if furnished.python:
        (own / _DEFAULT).mkdir(parents=True, exist_ok=True)
        spec = {
            "argv": [furnished.python, str(LAUNCHER), str(way), "-f", "{connection_file}"],
            "display_name": f"Python {furnished.version}",
            "language": "python",
        }
        (own / _DEFAULT / "kernel.json").write_text(json.dumps(spec))
    # Those beside gridrun's Python are none of the Session's.
    ours = {os.path.join(sys.prefix, "share", "jupyter")} - set(SYSTEM_JUPYTER_PATH)
    usual = [folder for folder in jupyter_path() if folder not in ours]
    users = [folder for folder in usual if folder not in SYSTEM_JUPYTER_PATH]
    folders = dict.fromkeys((*users, *furnished.jupyter_folders, *usual))

    class Specs(KernelSpecManager):
        def _kernel_dirs_default(self) -> list[str]:
            return [str(own), *(f"{folder}/kernels" for folder in folders)]

        def get_kernel_spec(self, kernel_name: str) -> Any:
            spec = super().get_kernel_spec(kernel_name)
            if spec.argv and spec.argv[0] in _PYTHONS:  # for which Jupyter would put its own
                spec.argv = [shutil.which(spec.argv[0]) or str(furnished.python), *spec.argv[1:]]
            return spec

    class Kernels(AsyncMappingKernelManager):
        _providing: "asyncio.Task[str | None] | None" = None

        def get_ready(self) -> "asyncio.Task[str | None]":
            """It gives why the default kernel cannot start. The next call then tries again."""
            if self._providing is None or (self._providing.done() and not way.exists()):
                self._providing = asyncio.create_task(_provide(stage, furnished, way))
            return self._providing

        def pre_start_kernel(self, kernel_name: str | None, kwargs: Any) -> Any:
            kernel, name, kernel_id = super().pre_start_kernel(kernel_name, kwargs)
            kernel.transport, kernel.cache_ports = "ipc", False
            # The usual path, with the kernel's id in it, may be too long for a socket.
            kernel.ip = f"{stage.folder}/k{secrets.token_hex(4)}"
            return kernel, name, kernel_id

        async def start_kernel(self, **options: Any) -> str:  # type: ignore[override]
            is_default = options.get("kernel_name") in (None, _DEFAULT)
            if is_default and (problem := await asyncio.shield(self.get_ready())):
                raise HTTPError(500, problem)
            return await super().start_kernel(**options)

        def track_message_type(self, message_type: str | None) -> bool:
            """Else a request that is answered beside a running cell makes the kernel seem idle."""
            return message_type == "execute_request"

    return {
        "ServerApp": {"kernel_spec_manager_class": Specs, "kernel_manager_class": Kernels},
        "KernelSpecManager": {"ensure_native_kernel": False},
    }


async def _provide(stage: Stage, furnished: Furnished, way: Path) -> str | None:
    try:
        if furnished.python:
            await asyncio.to_thread(provide_ipykernel, stage, furnished, way)
    except GridError as error:
        return str(error)
    except OSError as error:
        return f"The kernel cannot start: {error}. A pause and a resume mend the Session's Python."
    return None
