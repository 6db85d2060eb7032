"""A Session's home and services, with no server and no agent around them."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

import asyncssh
from websockets.sync.client import unix_connect

from gridrun.agent.sessions import services
from gridrun.agent.sessions.furnishing import furnish
from gridrun.agent.sessions.stage import Stage
from gridrun.spec.wire import encode
from tests.support.grid import eventually

BARE_PYTHON = os.path.realpath(sys.executable)
# As the supervisor does, it adopts what detaches, and kills it all at its end.
_PARENT = """
import json, subprocess, sys
from gridrun.agent import process_tree
process_tree.adopt_orphans()
child = subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL, env=json.loads(sys.argv[1]))
print(child.pid, flush=True)
sys.stdin.read()
process_tree.kill_orphans("")
"""


class Staged:
    def __init__(self, home, folder):
        Path(home).mkdir(exist_ok=True)
        self.home, self.said = Path(home), []
        self.stage = Stage(
            name="dev", owner_name="ann", home=str(home), folder=folder, jupyter_path="/at/dev/"
        )

    def furnish(self, python=BARE_PYTHON, datastores=None, **variables):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "GRID_SESSION_NAME": "dev"}
        self.env = furnish(
            self.stage,
            python=python and str(python),
            env=env | variables,
            datastores=datastores and str(datastores),
            run=lambda argv, env: subprocess.run(argv, env=env).returncode,
            say=self.said.append,
        )
        return self

    def output(self, *argv):
        done = subprocess.run(
            argv, env=self.env, cwd=self.home, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    @contextlib.contextmanager
    def serving(self):
        asyncssh.generate_private_key("ssh-ed25519").write_private_key(self.stage.host_key)
        (file := Path(self.stage.folder, "stage.json")).write_bytes(encode(self.stage))
        self.stage.ready.unlink(missing_ok=True)
        argv = [sys.executable, "-c", _PARENT, json.dumps(self.env), *services.command(file)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(argv, cwd=self.home, text=True, **pipes) as parent:
            self.pid = int(parent.stdout.readline())
            echo = threading.Thread(target=lambda: sys.stdout.writelines(parent.stdout))
            echo.start()
            try:
                eventually(self.stage.ready.exists, "the services being ready", 90)
                yield self
            finally:
                parent.stdin.close()
                echo.join()

    def ask(self, method, path, body=None, status=None):
        """JupyterLab's answer."""
        connection = http.client.HTTPConnection("dev.example.test")
        connection.sock = socket.socket(socket.AF_UNIX)
        with contextlib.closing(connection):
            connection.sock.connect(str(self.stage.socket("jupyter")))
            headers = {"Cookie": "_xsrf=1234", "X-XSRFToken": "1234"}
            content = None if body is None else json.dumps(body)
            connection.request(method, self.stage.jupyter_path + path, content, headers)
            answer = connection.getresponse()
            text = answer.read().decode()
        assert answer.status == status if status else answer.status < 300, text
        return json.loads(text) if text.startswith(("{", "[")) else text

    def connect(self, path):
        url = f"ws://dev.example.test{self.stage.jupyter_path}{path}"
        return unix_connect(str(self.stage.socket("jupyter")), url)

    @contextlib.contextmanager
    def kernel(self, name="python3"):
        kernel_id = self.ask("POST", "api/kernels", {"name": name})["id"]
        with self.connect(
            f"api/kernels/{kernel_id}/channels?session_id={uuid.uuid4()}"
        ) as channels:
            yield Kernel(channels)
        self.ask("DELETE", f"api/kernels/{kernel_id}")


class Kernel:
    def __init__(self, channels):
        self._channels = channels

    def send(self, kind, **content):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "s", "version": "5.3"}
        rest = {"parent_header": {}, "metadata": {}, "channel": "shell", "content": content}
        self._channels.send(json.dumps({"header": header, **rest}))
        return header["msg_id"]

    def run(self, code):
        """What it prints, or its error."""
        return self.finish(self.send("execute_request", code=code, silent=False))

    def finish(self, request):
        printed = ""
        while True:
            message = json.loads(self._channels.recv(120))
            if message["parent_header"].get("msg_id") == request:
                content = message["content"]
                printed += content.get("text", "")
                printed += content["evalue"] if message["msg_type"] == "error" else ""
                if content.get("execution_state") == "idle":
                    return printed.strip()


@contextlib.contextmanager
def staged(home):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="stage-") as folder:
        yield Staged(home, folder)
