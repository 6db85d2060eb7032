import base64
import os
import random
import shutil
import ssl
import subprocess
import sys
import time
import tracemalloc

import pytest

from gridrun.client.datastores import web, web_request
from gridrun.client.datastores.web import download, without_secrets
from gridrun.spec.errors import InvalidInput, NotFound, Refused, Unavailable
from gridrun.spec.units import MIB
from tests.support.needs import missing
from tests.support.web import LAST_MODIFIED, LAST_MODIFIED_NS, WebServer

DATA = random.Random(0).randbytes(100_000)
OTHER = random.Random(1).randbytes(100_000)
TRIES = len(web.PAUSES_SECONDS) + 1


@pytest.fixture(autouse=True)
def direct_and_impatient(monkeypatch):
    monkeypatch.setattr(web, "PAUSES_SECONDS", (0,) * (TRIES - 1))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server():
    with WebServer() as server:
        yield server


@pytest.fixture
def get(tmp_path):
    return lambda url, on_progress=lambda *_: None: download(url, tmp_path / "kept", on_progress)


def leave_half(get, server, url):
    def interrupt(done, _):
        if done == 50_000:
            raise KeyboardInterrupt

    server.drops = [50_000]
    with pytest.raises(KeyboardInterrupt):
        get(url, interrupt)


def with_password(url):
    return url.replace("://", "://ada:s3cret%2F@")


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("content", [DATA, b""], ids=["data", "empty"])
def test_a_file_arrives_with_its_name_and_time(get, server, framing, content):
    server.framing = framing
    path, *rest = get(server.serve("/a/café 1.bin", content) + "?v=1#top")
    assert (path.read_bytes(), rest) == (content, ["café 1.bin", LAST_MODIFIED_NS])


def test_progress_counts_up_to_the_total(get, server):
    seen = []
    server.drops = [10]
    get(server.serve("/f", DATA), lambda *progress: seen.append(progress))
    assert (seen[0], seen[-1]) == ((0, len(DATA)), (len(DATA), len(DATA)))


def test_a_file_without_a_date_is_dated_now(get, server):
    server.headers = {"Last-Modified": "yesterday"}
    before = time.time_ns()
    assert get(server.serve("/f", DATA)).mtime_ns >= before


@pytest.mark.parametrize(
    ("offered", "name"),
    [
        ('attachment; filename="a b.zip"', "a b.zip"),
        ("attachment; filename=e.zip; filename*=UTF-8''%C3%A9.zip", "é.zip"),
        ('attachment; filename="é.zip"'.encode().decode("latin-1"), "é.zip"),
        ('attachment; filename="../../x.zip"', "x.zip"),
        ("attachment; filename*=UTF-8''..%5C%00x%0A.zip", "x.zip"),
        ("attachment; filename*=nonsense''x.zip", "x.zip"),
        ("attachment; filename*=a; filename*0=b", "plain"),
        ('attachment; filename=".."', "plain"),
        (f"attachment; filename={'x' * 300}.zip", "x" * 251 + ".zip"),
        ("inline", "plain"),
    ],
)
def test_the_servers_name_for_a_file_is_made_safe(get, server, offered, name):
    server.headers["Content-Disposition"] = offered
    assert get(server.serve("/plain", b"x")).filename == name


def test_a_url_without_a_name_takes_that_of_its_redirect(get, server):
    server.serve("/files/cats.zip", b"x")
    server.redirects = {"/latest": "files/cats.zip", "/dogs.zip": "/files/cats.zip"}
    assert get(server.address + "/latest").filename == "cats.zip"
    assert get(server.address + "/dogs.zip").filename == "dogs.zip"
    assert get(server.serve("/", b"x")).filename == "download"


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("etags", [True, False])
def test_any_number_of_drops_costs_no_second_download(get, server, framing, etags):
    server.framing, server.etags, server.drops = framing, etags, [4000] * 20
    assert get(server.serve("/f", DATA)).path.read_bytes() == DATA
    assert server.sent <= len(DATA) + 20


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_a_server_without_ranges_starts_over(get, server, framing):
    server.framing, server.ranges, server.drops = framing, False, [4000, 9000]
    assert get(server.serve("/f", DATA)).path.read_bytes() == DATA


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_a_body_that_is_always_cut_is_an_error(get, server, framing):
    server.framing, server.ranges, server.drops = framing, False, list(range(4000, 3000, -1))
    with pytest.raises(Unavailable, match=f"after {TRIES} tries"):
        get(server.serve("/f", DATA))


def test_a_silent_server_is_asked_again(get, server, monkeypatch):
    monkeypatch.setattr(web_request, "TIMEOUT_SECONDS", 0.3)
    server.stalls = [4000]
    assert get(server.serve("/f", DATA)).path.read_bytes() == DATA


def test_a_killed_download_continues(get, server, tmp_path):
    url, server.stalls = server.serve("/f", DATA), [60_000]
    script = (
        "import pathlib, sys; from gridrun.client.datastores.web import download\n"
        "download(sys.argv[1], pathlib.Path(sys.argv[2]), lambda n, _: print(n, flush=True))"
    )
    command = [sys.executable, "-c", script, url, tmp_path / "kept"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert b"60000\n" in child.stdout
        child.kill()
    assert get(url).path.read_bytes() == DATA
    assert server.sent == len(DATA) + 1


def test_a_finished_download_is_only_confirmed(get, server):
    url = server.serve("/f", DATA)
    assert get(url) == get(url)
    assert server.sent == len(DATA) + 1


@pytest.mark.parametrize("if_range", [True, False])
@pytest.mark.parametrize("new", [OTHER, OTHER[:10], OTHER * 2], ids=["same", "less", "more"])
def test_a_file_that_changed_starts_over(get, server, if_range, new):
    server.if_range = if_range
    leave_half(get, server, server.serve("/f", DATA))
    assert get(server.serve("/f", new)).path.read_bytes() == new


@pytest.mark.parametrize(
    "headers", [{}, {"ETag": 'W/"1"'}, {"Last-Modified": LAST_MODIFIED.replace("2001", "2201")}]
)
def test_a_file_that_could_change_unseen_starts_over(get, server, headers):
    server.etags, server.if_range, server.headers = False, False, headers
    leave_half(get, server, server.serve("/f", DATA))
    assert get(server.serve("/f", OTHER)).path.read_bytes() == OTHER


def test_another_urls_bytes_are_not_continued(get, server):
    server.etags = False
    leave_half(get, server, server.serve("/f", DATA) + "?id=1")
    assert get(server.serve("/f", OTHER) + "?id=2").path.read_bytes() == OTHER


def test_credentials_follow_a_redirect_only_to_the_same_origin(get, server):
    with WebServer() as elsewhere:
        server.redirects = {"/a": "/b", "/b": elsewhere.serve("/c", DATA)}
        assert get(with_password(server.address) + "/a").path.read_bytes() == DATA
    basic = "Basic " + base64.b64encode(b"ada:s3cret/").decode()
    sent = [r.headers.get("Authorization") for r in server.requests + elsewhere.requests]
    assert sent == [basic, basic, None]


def test_a_redirect_to_a_local_file_or_in_a_loop_is_refused(get, server, tmp_path):
    (tmp_path / "mine").write_text("mine")
    server.redirects = {"/file": (tmp_path / "mine").as_uri(), "/loop": "/loop"}
    with pytest.raises(Refused, match="other than an HTTP"):
        get(server.address + "/file")
    with pytest.raises(Refused, match="more than 20 times"):
        get(server.address + "/loop")


def test_proxy_variables_are_honoured(get, server, monkeypatch):
    with WebServer() as proxy:
        proxy.serve("/f", OTHER)
        monkeypatch.setenv("http_proxy", proxy.address)
        assert get(server.serve("/f", DATA)).path.read_bytes() == OTHER
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert get(server.serve("/f", DATA)).path.read_bytes() == DATA


def test_https_needs_a_trusted_certificate(get, tmp_path, monkeypatch):
    if not shutil.which("openssl"):
        missing("openssl", "install the package openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with WebServer(tls) as server:
        url, server.drops = server.serve("/f", DATA), [4000]
        with pytest.raises(Refused, match="SSL_CERT_FILE"):
            get(url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert get(url).path.read_bytes() == DATA


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        *[(status, Refused) for status in (204, 206, 304, 400, 401, 403, 416)],
        *[(status, NotFound) for status in (404, 410)],
        *[(status, Unavailable) for status in (429, 500, 503)],
    ],
)
def test_a_status_is_one_error_without_secrets(get, server, status, kind):
    server.statuses = [status] * 20
    with pytest.raises(kind, match=f"{server.address}/f .*HTTP {status}") as caught:
        get(with_password(server.address) + "/f?token=s3cret")
    assert "s3cret" not in str(caught.value)
    assert len(server.requests) == (TRIES if kind is Unavailable else 1)


def test_a_busy_server_gets_the_pause_that_it_asks_for_up_to_a_minute(get, server, monkeypatch):
    pauses = []
    monkeypatch.setattr(web.time, "sleep", pauses.append)
    server.statuses, server.headers = [503], {"Retry-After": "3600"}
    assert get(server.serve("/f", DATA)).path.read_bytes() == DATA
    assert 60 in pauses


def test_nothing_kept_holds_a_secret(get, server):
    folder = get(with_password(server.serve("/f", DATA)) + "?token=s3cret").path.parent
    assert not any(b"s3cret" in path.read_bytes() for path in folder.iterdir())


@pytest.mark.parametrize(
    "url",
    ["", "http://", "http:///ada:s3cret@x", "http://ada:s3cret/x@127.0.0.1/", "http://[s3cret"],
)
def test_a_malformed_url_is_explained_without_its_secrets(get, url):
    with pytest.raises(InvalidInput) as caught:
        get(url)
    assert "s3cret" not in str(caught.value)


def test_a_url_is_shown_without_credentials_and_query():
    assert without_secrets("https://a:b@c@[::1]:8/x@y.zip?k=v#f") == "https://[::1]:8/x@y.zip"


def test_a_file_larger_than_the_disk_is_refused_at_once(get, server):
    server.framing, server.headers = "close", {"Content-Length": 2**60}
    with pytest.raises(Refused, match=r"needs .* TiB more .* is free"):
        get(server.serve("/f", DATA))


def test_a_failed_write_keeps_what_arrived(get, server, tmp_path):
    url = server.serve("/f", DATA)
    script = (
        "import pathlib, resource, sys; from gridrun.client.datastores.web import download\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
        "download(sys.argv[1], pathlib.Path(sys.argv[2]), lambda *_: None)"
    )
    command = [sys.executable, "-B", "-c", script, url, tmp_path / "kept"]
    assert b"GridError: Cannot write" in subprocess.run(command, capture_output=True).stderr
    assert get(url).path.read_bytes() == DATA
    assert [request.headers.get("Range") for request in server.requests] == [None, "bytes=49999-"]


def test_memory_does_not_grow_with_the_file(get, server):
    url = server.serve("/f", bytes(32 * MIB))
    tracemalloc.start()
    try:
        assert get(url).path.stat().st_size == 32 * MIB
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()
