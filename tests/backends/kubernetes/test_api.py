import contextlib
import http.server
import json
import ssl
import subprocess
import threading

import pytest

from gridrun.backends.kubernetes.api import Api
from gridrun.spec.errors import InvalidInput, Unavailable


def kubeconfig(cluster, user=None):
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user or {"token": "none"}}],
    }
    return json.dumps(config)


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
        api = Api(kubeconfig({"server": f"http://127.0.0.1:{server.server_port}"}))
        changes = api.watch("/api/v1/pods", {}, "1")
        assert next(changes) == ("ADDED", "a\x85b")
        api.close()
        may_go_on.set()
        assert list(changes) == [("DELETED", "c")]


def test_certificates_are_checked_as_kubectl_checks_them(tmp_path, monkeypatch):
    """By `tls-server-name`, and with no demand for key identifiers."""
    (tmp_path / "bare").write_text("[req]\ndistinguished_name = none\n[none]\n")
    new = "openssl req -x509 -config bare -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for rest in (
        "-subj /CN=ca -addext basicConstraints=critical,CA:TRUE -keyout ca.key -out ca.crt",
        "-subj /CN=api -addext subjectAltName=DNS:api.invalid -CA ca.crt -CAkey ca.key "
        "-keyout api.key -out api.crt",
    ):
        subprocess.run(f"{new} {rest}".split(), cwd=tmp_path, check=True, capture_output=True)

    def as_in_python_3_13(lenient=ssl.create_default_context, **options):
        context = lenient(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)

    class Empty(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    def ask(**more):
        threading.Thread(target=server.handle_request, daemon=True).start()
        cluster = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority": str(tmp_path / "ca.crt"),
        }
        with contextlib.closing(Api(kubeconfig(cluster | more))) as api:
            return api.send("GET", "/version")

    with http.server.HTTPServer(("127.0.0.1", 0), Empty) as server:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(tmp_path / "api.crt", tmp_path / "api.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        assert ask(**{"tls-server-name": "api.invalid"}) == {}
        with pytest.raises(Unavailable, match="mismatch"):
            ask()


def test_a_context_that_impersonates_is_not_used_with_its_wider_rights():
    with pytest.raises(InvalidInput, match="impersonates"):
        Api(kubeconfig({"server": "https://api.invalid"}, {"token": "admin", "as": "trainer"}))
