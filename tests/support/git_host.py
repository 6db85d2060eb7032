"""A real `git http-backend` on loopback, behind Basic authentication."""

import base64
import contextlib
import http.server
import os
import subprocess
import threading

USER, TOKEN = "robot", "dummy-$git 'token"


class GitHost(http.server.ThreadingHTTPServer):
    """`seen` holds each request's path, and whether it had the token. `moved` maps path starts."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.seen, self.moved = root, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_answering = threading.Event()
        self.is_answering.set()

    def publish(self, name, files, submodules=None):
        """Gives the commit. `submodules` maps a path to a URL and a commit."""
        (folder := self.root / name).mkdir(parents=True)

        def git(*args):
            identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
            return subprocess.check_output(["git", *identity, *args], cwd=folder, env=_plain())

        git("init", "-q")
        for path, text in files.items():
            (folder / path).write_text(text)
        for path, (url, _) in (submodules or {}).items():
            git("config", "-f", ".gitmodules", f"submodule.{path}.path", path)
            git("config", "-f", ".gitmodules", f"submodule.{path}.url", url)
        git("add", ".")
        for path, (_, commit) in (submodules or {}).items():
            git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        git("commit", "-qm", "First")
        return git("rev-parse", "HEAD").decode().strip()


@contextlib.contextmanager
def git_host(root):
    with GitHost(root) as host:
        threading.Thread(target=host.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield host
        finally:
            host.is_answering.set()
            host.shutdown()


def _plain():
    return {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        expected = base64.b64encode(f"{USER}:{TOKEN}".encode()).decode()
        has_token = self.headers["Authorization"] == f"Basic {expected}"
        self.server.seen.append((self.path, has_token))
        self.server.is_answering.wait()
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if not has_token:
            return self._answer(401, {"WWW-Authenticate": 'Basic realm="git"'})
        for old, new in self.server.moved.items():
            if self.path.startswith(old):
                return self._answer(301, {"Location": new + self.path.removeprefix(old)})
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": USER,
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=_plain() | variables, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return self._answer(int(headers.pop("Status", "200")[:3]), headers, content)

    do_POST = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
