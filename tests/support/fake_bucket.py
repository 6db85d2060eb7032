"""A loopback server that gives scripted answers, for faults that no real service shows at will."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def fake_bucket(answer, *, keep_alive=False):
    """`answer(request)` gives (status, headers, body). Yields the endpoint and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1" if keep_alive else "HTTP/1.0"

        def do_GET(self):
            requests.append(self)
            status, headers, body = answer(self)
            self.send_response(status)
            usual = {"Content-Length": len(body), "Last-Modified": "Wed, 01 Jan 2025 00:00:00 GMT"}
            for name, value in {**usual, **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def content(data):
    return 206, {"ETag": '"v1"', "Content-Range": f"bytes 0-{len(data) - 1}/{len(data)}"}, data


def listing(*keys):
    entries = "".join(
        f"<Contents><Key>{key}</Key><Size>1</Size><ETag>v1</ETag>"
        "<LastModified>2025-01-01T00:00:00Z</LastModified></Contents>"
        for key in keys
    )
    return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()
