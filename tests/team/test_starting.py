"""A shared server from its first start, and the ways to reach it."""

import http.client
import http.server
import re
import shutil
import ssl
import subprocess
import threading

import pytest

from gridrun.server.db.database import open_database
from tests.support.grid import Grid
from tests.support.needs import missing
from tests.support.postgres import PASSWORD
from tests.support.shared import Person, SharedServer

KEY = "dummy-admin-key-" + "0" * 16


def test_from_the_first_start_to_a_first_run_and_a_lost_key(tmp_path, postgres):
    database = postgres.new_database()
    (tmp_path / "server.yml").write_text(f"database: {database}\nlog_format: text\nport: 1\n")
    private = {"GRID_SERVER_SECRET_KEY": "hidden" * 6, "AWS_SECRET_ACCESS_KEY": "hidden"}
    with SharedServer(tmp_path, env=private, config=tmp_path / "server.yml") as server:
        admin = server.admin
        admin.write("train.sh", "env")
        assert "grid admin set local on" in admin("run", "train.sh", status=1).stderr
        assert "No cluster is on" in admin("doctor").stdout
        assert "server's own user" in admin("admin", "set", "local", "on").stderr
        environment = admin.logs(admin.run("train.sh")["name"])
        assert "GRID_EXPERIMENT_NAME" in environment
        assert [word for word in ("hidden", PASSWORD, admin.key) if word in environment] == []
        for change in ({"operator": False}, {"disabled": True}, {"role": "member"}):
            assert admin.request("PATCH", "/api/v1/users/admin", change).status == 409

        assert server.stop() == 0
        server.start()
        assert server.admin is admin and admin.api("GET", "/api/v1/policy")["local"]
        server.stop()
        server.start(new_admin_key="on")
        assert server.admin.key != admin.key and server.admin.api("GET", "/api/v1/runs")
        assert len(re.findall("grid_[0-9a-f]{48}", server.output)) == 2
        assert PASSWORD not in server.output and "hidden" not in server.output


def test_a_second_server_is_refused_and_one_that_was_taken_over_exits(tmp_path, postgres):
    database = postgres.new_database()
    with SharedServer(tmp_path, database=database) as server:
        refusal = server.machine(*server.command(port=0), status=1).stderr
        assert f"Another server uses {server.data}" in refusal
        server.admin.api("GET", "/api/v1/runs")

        with server.suspended():
            postgres.cut_off(database)
            open_database(database, None).close()
        assert server.process.wait(60) == 1
        assert "Another server has taken over" in server.output


@pytest.fixture
def certificate(tmp_path):
    if not shutil.which("openssl"):
        missing("openssl", "install the package openssl")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    return certificate, key


def test_tls_is_served_directly_and_a_login_remembers_its_authority(tmp_path, certificate):
    chain, key = certificate
    given = {"GRID_SERVER_ADMIN_KEY": KEY}
    with SharedServer(tmp_path, env=given, tls_cert=chain, tls_key=key) as server:
        assert server.admin is None and KEY not in server.output
        laptop = Grid(tmp_path / "laptop", tmp_path / "project")
        login = ("login", "--url", server.url.removeprefix("http://"), "--key", KEY)
        assert "--ca_file" in laptop(*login, status=1).stderr
        laptop(*login, "--ca_file", shutil.copy(chain, tmp_path / "copy.pem"))
        (tmp_path / "copy.pem").unlink()
        laptop.write("cats/a", "x" * 3_000_000)
        assert laptop.json("datastore", "create", "cats")["bytes"] == 3_000_000
        swapped = server.command(tls_cert=key, tls_key=chain)
        assert "no PEM certificate" in server.machine(*swapped, status=1).stderr


class Proxy(http.server.BaseHTTPRequestHandler):
    """Serves gridrun under /grid, and comes to it from 127.0.0.2."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if not self.path.startswith("/grid/"):
            return self.send_error(404)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "X-Forwarded-For": "203.0.113.9, 192.0.2.7"}
        behind = http.client.HTTPConnection(*self.server.behind, source_address=("127.0.0.2", 0))
        behind.request(self.command, self.path.removeprefix("/grid"), body, headers)
        answer = behind.getresponse()
        content = answer.read()
        behind.close()
        self.send_response(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content)

    do_POST = do_PUT = do_PATCH = do_GET

    def log_message(self, *_):
        pass


def test_behind_a_proxy_a_prefix_works_and_only_the_proxy_is_believed(tmp_path, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*certificate)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        url = f"https://127.0.0.1:{proxy.server_port}/grid"
        with SharedServer(tmp_path, url=url, trusted_proxies="127.0.0.2") as server:
            proxy.behind = (server.settings["host"], server.settings["port"])
            threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
            assert f"grid login --url {url}\n" in server.output
            server.admin.api("PATCH", "/api/v1/policy", {"local": True})
            afar = Person(server, "afar", server.admin.key)
            afar.env |= {"GRID_URL": url, "GRID_CA_FILE": str(certificate[0])}
            afar.write("train.sh", "echo through | tee result")
            afar("artifacts", afar.run("train.sh")["name"])
            assert next(afar.project.rglob("result")).read_text() == "through\n"

            claimed = {"X-Forwarded-For": "192.0.2.7"}
            server.admin.request("POST", "/api/v1/teams", {"name": "direct"}, headers=claimed)
            newest = server.admin.api("GET", "/api/v1/audit?limit=2")
            assert [one["address"] for one in newest] == ["127.0.0.1", "192.0.2.7"]
        proxy.shutdown()
