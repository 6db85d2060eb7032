"""The JupyterLab process. It ends at SIGTERM or when its input closes, but not within a save."""

import asyncio
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

from gridrun.agent.sessions.furnished import Furnished
from gridrun.agent.sessions.stage import Stage
from gridrun.spec.units import GIB
from gridrun.spec.wire import decode

_ASKS_ABOUT_NEWS = "@jupyterlab/apputils-extension:announcements"
# The gateway signs in, and the other is about Jupyter's own defaults.
_NEEDLESS_WARNINGS = ("All authentication is disabled", "The websocket_ping_timeout")


def main() -> None:
    stage = decode(Path(sys.argv.pop()).read_bytes(), Stage)
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = _server(stage)

    from gridrun.agent.sessions.jupyter.noticing import Noticing

    noticing = Noticing(stage, server)

    async def end() -> None:
        await noticing.saves_done()
        os._exit(0)

    def begin() -> None:
        loop = asyncio.get_running_loop()

        def leave() -> None:
            loop.remove_reader(lifeline)
            server.io_loop.add_callback(end)

        loop.add_reader(lifeline, leave)
        loop.add_signal_handler(signal.SIGTERM, leave)

    server.io_loop.add_callback(begin)
    server.io_loop.add_callback(noticing.watch_kernels)
    server.start()


def _server(stage: Stage) -> Any:
    # jsonschema does without it. Building its grammars takes half of JupyterLab's start.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    theirs = os.environ.pop("JUPYTERLAB_DIR", None)  # the files of the image's own JupyterLab

    from jupyter_core.application import JupyterApp
    from jupyterlab.labapp import LabApp
    from traitlets.config import Config

    from gridrun.agent.sessions.jupyter import kernels

    # An image's or a user's files are meant for a server of their own, with a port and a password.
    JupyterApp.load_config_file = lambda *_, **__: None  # type: ignore[method-assign]
    furnished = Furnished.read(stage)
    extensions = [f"{folder}/labextensions" for folder in furnished.jupyter_folders]
    settings = {
        "ServerApp": {
            "sock": str(stage.socket("jupyter")),
            "base_url": stage.jupyter_path,
            "default_url": "/lab",
            "root_dir": stage.home,
            "allow_root": True,
            "allow_remote_access": True,  # the gateway has checked the Host
            "open_browser": False,
            "quit_button": False,
            "log_level": "WARN",
            "max_body_size": 2 * GIB,
            "max_buffer_size": 2 * GIB,
            "tornado_settings": {
                "websocket_max_message_size": GIB,
                "page_config_hook": _page_settings,
            },
        },
        "IdentityProvider": {"token": ""},  # only the gateway reaches the socket
        "ContentsManager": {"allow_hidden": True},
        "FileContentsManager": {"delete_to_trash": False},  # which would be stored, unseen
        "LabApp": {
            "log_level": "WARN",
            "extension_manager": "readonly",
            "news_url": None,
            "check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
            "extra_labextensions_path": extensions,
        },
    }
    config = Config(settings)
    config.merge(Config(kernels.settings(stage, furnished)))
    server = LabApp.make_serverapp(
        config=config, jpserver_extensions={"jupyterlab": True, "jupyter_server_terminals": True}
    )
    for log in (server.log, logging.getLogger("tornado.general")):
        log.addFilter(lambda record: not str(record.msg).startswith(_NEEDLESS_WARNINGS))
    server.initialize(argv=[], starter_extension=LabApp.name, find_extensions=False)
    if theirs is not None:
        os.environ["JUPYTERLAB_DIR"] = theirs
    return server


def _page_settings(handler: Any, page: dict[str, Any]) -> dict[str, Any]:
    handler.kernel_manager.get_ready()  # while the page loads
    disabled = [*page.get("disabledExtensions", ()), _ASKS_ABOUT_NEWS]
    return page | {"disabledExtensions": disabled, "buildAvailable": False, "buildCheck": False}
