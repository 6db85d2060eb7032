"""A file server on the loopback interface, with a switch for each way that real ones misbehave."""

import contextlib
import hashlib
import http.server
import re
import threading
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

LAST_MODIFIED = "Sun, 09 Sep 2001 01:46:40 GMT"
LAST_MODIFIED_NS = 10**18


class Request(NamedTuple):
    target: str
    headers: dict


class WebServer:
    """Use it in a `with`. It also answers as a proxy, with its own files for every host."""

    def __init__(self, tls=None):
        self.files = {}  # path -> content
        self.redirects = {}  # path -> Location
        self.headers = {"Last-Modified": LAST_MODIFIED}  # sent with every answer
        self.ranges = True
        self.if_range = True
        self.etags = True
        self.framing = "length"  # or "chunked", or "close"
        self.statuses = []  # the next requests get these, one each
        self.drops = []  # the next bodies end after this many bytes, one each
        self.stalls = []  # the same, but the connection stays open
        self.requests = []
        self.sent = 0  # bytes of bodies
        self.closing = threading.Event()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.web = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def serve(self, path, content):
        """Returns the file's URL."""
        self.files[path] = content
        return self.address + path


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        web = self.server.web
        web.requests.append(Request(self.path, dict(self.headers)))
        path = unquote(urlsplit(self.path).path)
        with contextlib.suppress(ConnectionError):
            if web.statuses:
                self._head(web.statuses.pop(0), {"Content-Length": 0})
            elif path in web.redirects:
                self._head(302, {"Location": web.redirects[path], "Content-Length": 0})
            elif path in web.files:
                self._file(web, web.files[path])
            else:
                self._head(404, {"Content-Length": 0})

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in {**headers, **self.server.web.headers, "Connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _file(self, web, content):
        headers = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'} if web.etags else {}
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        current = (None, headers.get("ETag"), web.headers.get("Last-Modified"))
        status, start, size = 200, 0, len(content)
        if asked and web.ranges and (not web.if_range or self.headers["If-Range"] in current):
            status, start = 206, int(asked[1])
            if start >= size:
                self._head(416, {"Content-Range": f"bytes */{size}", "Content-Length": 0})
                return
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        if web.framing == "length":
            headers["Content-Length"] = size - start
        elif web.framing == "chunked":
            headers["Transfer-Encoding"] = "chunked"
        stalls = bool(web.stalls)
        cuts = web.stalls or web.drops
        cut = cuts.pop(0) if cuts else None
        body = memoryview(content)[start:][:cut]
        web.sent += len(body)
        self._head(status, headers)
        if web.framing == "chunked":
            self.wfile.write(b"%x\r\n%b\r\n" % (len(body), body) if body else b"")
            self.wfile.write(b"0\r\n\r\n" if cut is None else b"")
        else:
            self.wfile.write(body)
        if stalls:
            web.closing.wait()
