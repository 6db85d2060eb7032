"""A real OpenID Connect provider, a browser for it, and a proxy with a path prefix."""

import contextlib
import html
import http.client
import http.server
import json
import os
import re
import shutil
import subprocess
import threading
import urllib.error
import urllib.request
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urljoin

from tests.support import needs
from tests.support.grid import eventually
from tests.support.services import TOOLS, free_port

CLIENT_ID, CLIENT_SECRET = "grid", "dummy+client/secret:100%"
PUBLIC_CLIENT_ID, PUBLIC_CLIENT_URL = "no-secret", "https://grid.invalid"
_MODULES = TOOLS / "oidc/node_modules"


class OidcProvider:
    def __init__(self, folder, redirect_uri):
        self._node = shutil.which("node", path=TOOLS / "node/bin") or shutil.which("node")
        if not (self._node and (_MODULES / "oidc-provider").is_dir()):
            needs.missing("oidc-provider", "run .ci/services")
        self._folder, self._port, self._accounts = folder, free_port(), {}
        self._process = None
        self.issuer = f"http://127.0.0.1:{self._port}"
        client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        clients = [{**client, "redirect_uris": [redirect_uri]}]
        public = {"client_id": PUBLIC_CLIENT_ID, "token_endpoint_auth_method": "none"}
        clients.append({**public, "redirect_uris": [f"{PUBLIC_CLIENT_URL}/auth/callback"]})
        (folder / "clients.json").write_text(json.dumps(clients))

    def account(self, subject, email, **claims):
        self._accounts[subject] = {"email": email, "email_verified": True, **claims}
        (self._folder / "accounts.json").write_text(json.dumps(self._accounts))
        return subject

    def times_asked(self, path):
        """Since its last start."""
        return (self._folder / "log").read_text().splitlines().count(f"asked {path}")

    def start(self):
        script, log = Path(__file__).with_name("oidc_provider.cjs"), self._folder / "log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [self._node, script, str(self._port), "clients.json"],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "NODE_PATH": str(_MODULES)},
                stdout=output,
                stderr=output,
            )

        def listens():
            assert self._process.poll() is None, log.read_text()
            return "listening" in log.read_text()

        eventually(listens, "the provider")

    def stop(self):
        self._process.kill()
        self._process.wait()


class Page(NamedTuple):
    url: str
    status: int
    headers: http.client.HTTPMessage
    text: str


class Browser:
    """Keeps cookies, and follows redirects except to an address that holds `stop_at`."""

    def __init__(self):
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(), _Staying
        )

    def open(self, url, form=None, *, stop_at=None):
        try:
            answer = self._opener.open(url, form and urlencode(form).encode(), 60)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            page = Page(url, answer.status, answer.headers, answer.read().decode())
        onward = page.headers.get("Location")
        if onward is None or (stop_at and stop_at in onward):
            return page
        return self.open(urljoin(url, onward), stop_at=stop_at)

    def submit(self, page, *, stop_at=None, **typed):
        action = html.unescape(re.search(r'<form[^>]* action="([^"]*)"', page.text)[1])
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
        return self.open(urljoin(page.url, action), dict(hidden) | typed, stop_at=stop_at)

    def sign_on(self, url, subject, *, stop_at=None):
        """Through the provider's sign-in and consent pages."""
        consent = self.submit(self.open(url), login=subject, password="any")
        return self.submit(consent, stop_at=stop_at)


class _Staying(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


@contextlib.contextmanager
def proxy(prefix, port):
    """Gives an address ending in `prefix` that leads to the port. Other paths get `{}`."""

    class Forward(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, content = 200, [], b"{}"
            if self.path.startswith(f"{prefix}/"):
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as behind:
                    path = self.path.removeprefix(prefix)
                    behind.request(self.command, path, body, dict(self.headers))
                    answer = behind.getresponse()
                    status, headers, content = answer.status, answer.getheaders(), answer.read()
            self.send_response_only(status)
            for header in (*headers, ("Connection", "close")):
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()
