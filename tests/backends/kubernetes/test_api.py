import http.server
import json
import threading

from gridrun.backends.kubernetes.api import Api


def test_closing_takes_no_socket_from_under_a_watch_that_still_reads():
    """Its number could go to the database's file, into which the watch would then write."""
    may_go_on = threading.Event()

    class Watched(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"type": "ADDED", "object": "a\xc2\x85b"}\n')
            may_go_on.wait()
            self.wfile.write(b'{"type": "DELETED", "object": "c"}\n')

    with http.server.HTTPServer(("127.0.0.1", 0), Watched) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [
                {"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
            "users": [{"name": "it", "user": {"token": "none"}}],
        }
        api = Api(json.dumps(config))
        changes = api.watch("/api/v1/pods", {}, "1")
        assert next(changes) == ("ADDED", "a\x85b")
        api.close()
        may_go_on.set()
        assert list(changes) == [("DELETED", "c")]
