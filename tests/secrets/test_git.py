import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.git_host import TOKEN, USER, git_host
from tests.support.grid import Grid, eventually
from tests.support.needs import missing
from tests.support.shared import SharedServer

REFS = "/info/refs?service=git-upload-pack"


@pytest.fixture
def host(tmp_path):
    with git_host(tmp_path / "host") as host:
        commit = host.publish("team/lib.git", {"word": "private"})
        submodules = {"near": ("../lib.git", commit), "far": (f"{host.url}/team/lib.git", commit)}
        host.publish("team/model.git", {"train.sh": "cat near/word far/word"}, submodules)
        host.publish("team2/other.git", {"train.sh": ""})
        yield host


def with_credential(person, url, token=TOKEN):
    values = {"url": url, "username": USER, "token": token}
    person.api("PUT", "/api/v1/credentials/git", {"kind": "git", "values": values})
    return person


def allow(server, url):
    server.admin.api("PATCH", "/api/v1/policy", {"allow_url": url})


def relayed(url):
    return "/internal/v1/git/" + url.replace("://", "/")


def test_a_private_repository_is_cloned_without_its_token_coming_here(shared, host, tmp_path):
    member = with_credential(shared.person(), f"{host.url}/team")
    command = ("--repo", f"{host.url}/team/model.git", "train.sh")
    said = member("run", *command, status=1).stderr
    assert "with the stored credential: The server may not fetch" in said
    assert "with your own git: could not read Username" in said
    assert not any(has_token for _, has_token in host.seen)

    allow(shared, host.url)
    trace = {"GIT_TRACE_CURL": str(tmp_path / "trace"), "GIT_TRACE_REDACT": "0"}
    run = member.run(*command, env=trace)
    assert run["code"]["repo"] == command[1]
    assert "privateprivate" in member.logs(run["experiments"][0]["name"])
    assert "Bearer" in (traced := (tmp_path / "trace").read_text())
    assert "Basic" not in traced

    with_credential(member, f"{host.url}/team", "dummy-expired")
    assert "refuses the stored token" in member("run", *command, status=1).stderr
    own = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "credential.helper",
        "GIT_CONFIG_VALUE_0": f'!f() {{ echo username={USER}; echo "password=$OWN"; }}; f',
        "OWN": TOKEN,
    }
    member("run", "--dry_run", *command, env=own)


def test_the_relay_only_fetches_and_only_under_its_prefix(shared, host, tmp_path):
    member = with_credential(shared.person(), f"{host.url}/team")
    allow(shared, host.url)
    model = relayed(f"{host.url}/team/model.git")
    for person, method, path, status in [
        (member, "GET", f"{model}/info/refs?service=git-receive-pack", 422),
        (member, "POST", f"{model}/git-receive-pack", 404),
        (member, "GET", relayed(f"{host.url}/team2/other.git{REFS}"), 404),
        (member, "GET", relayed(f"{host.url}/team/%2e%2e/team2/other.git{REFS}"), 422),
        (member, "GET", relayed(f"{host.url}/team/x%3Fa={REFS}"), 422),
        (shared.person(member.team), "GET", model + REFS, 404),
    ]:
        assert person.request(method, path).status == status, path
    assert host.seen == []

    with git_host(tmp_path / "elsewhere") as elsewhere:
        host.moved = {"/team/old.git": "/team/model.git", "/team/gone.git": f"{elsewhere.url}/a"}
        member("run", "--dry_run", "--repo", f"{host.url}/team/old.git", "train.sh")
        member("run", "--repo", f"{host.url}/team/gone.git", "train.sh", status=1)
        assert elsewhere.seen == []


def test_a_stalled_host_holds_up_only_so_many_requests(shared, host):
    member = with_credential(shared.person(), host.url)
    allow(shared, host.url)
    path = relayed(f"{host.url}/team/lib.git{REFS}")
    host.is_answering.clear()
    with ThreadPoolExecutor(8) as pool:
        try:
            waiting = [pool.submit(member.request, "GET", path) for _ in range(8)]
            eventually(lambda: len(host.seen) == 8, "the requests")
            assert member.request("GET", path).status == 503
            member.api("GET", "/api/v1/runs")
        finally:
            host.is_answering.set()
    assert {one.result().status for one in waiting} == {200}
    eventually(lambda: member.request("GET", path).status == 200, "a free turn")


def test_git_in_a_build_and_an_attempt_has_the_token_for_the_prefix_alone(shared, host, tmp_path):
    member = with_credential(shared.person(), f"{host.url}/team")
    with git_host(tmp_path / "elsewhere") as elsewhere:
        host.moved = {"/team/gone.git": f"{elsewhere.url}/a"}
        member.write(
            "train.sh",
            f"""
            export GIT_TERMINAL_PROMPT=0
            cat built/word
            GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git ls-remote {host.url}/team/lib.git || exit 1
            git ls-remote {host.url}/team/gone.git
            git ls-remote {host.url}/team2/other.git
            env
            """,
        )
        setup = f"git clone {host.url}/team/lib.git built"
        run = member.run("--credential", "git", "--setup", setup, "train.sh")
    assert run["state"] == "succeeded", run
    log = member.logs(run["experiments"][0]["name"])
    assert "private" in log
    assert "Authorization: Basic ********" in log
    assert TOKEN not in log
    assert {has_token for _, has_token in elsewhere.seen} == {False}
    assert {has_token for path, has_token in host.seen if "team2" in path} == {False}


BACKEND = """
import zipfile

def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/inhouse-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("inhouse.py", "print('installed')")
        info = "inhouse-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: inhouse\\nVersion: 1")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return "inhouse-1-py3-none-any.whl"
"""


def test_a_requirement_comes_from_a_private_repository(shared, host):
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    host.publish("team/inhouse.git", {"pyproject.toml": project, "backend.py": BACKEND})
    member = with_credential(shared.person(), f"{host.url}/team")
    member.write("requirements.txt", f"inhouse @ git+{host.url}/team/inhouse.git")
    member.write("train.py", "import inhouse")
    (experiment,) = member.run("--credential", "git", "train.py")["experiments"]
    assert "installed" in member.logs(experiment["name"]), experiment


def test_a_personal_server_relays_too(host, tmp_path):
    grid = Grid(tmp_path / "home", tmp_path / "project")
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    try:
        flags = ["--url", f"{host.url}/team/lib", "--username", USER]
        grid("credentials", "add", "git", "--kind=git", *flags, "--from_file", tmp_path / "token")
        run = grid.run("--repo", f"{host.url}/team/lib.git", "cat", "word")
        assert "private" in grid.logs(run["experiments"][0]["name"])
    finally:
        grid.close()


def test_git_trusts_the_authority_that_the_client_does(host, tmp_path):
    if not shutil.which("openssl"):
        missing("openssl", "install the package openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=t"
    )
    named = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*request.split(), *named], check=True, capture_output=True)
    (tmp_path / "token").write_text(TOKEN)
    with SharedServer(tmp_path / "server", tls_cert=cert, tls_key=key) as server:
        admin = server.admin
        admin.env |= {"GRID_URL": server.url.replace("http", "https"), "GRID_CA_FILE": str(cert)}
        admin("admin", "allow", "url", host.url)
        flags = ["--url", host.url, "--username", USER, "--from_file", tmp_path / "token"]
        admin("credentials", "add", "git", "--kind=git", *flags)
        admin("run", "--dry_run", "--repo", f"{host.url}/team/model.git", "train.sh")
