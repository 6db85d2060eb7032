import http.server
import os
import shlex
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from gridrun.client.code import select_code
from gridrun.client.code.clone import split_ref, without_credentials
from gridrun.spec.errors import InvalidInput, Refused


@pytest.fixture(autouse=True)
def _no_server(tmp_path, monkeypatch):
    """Or a clone would ask the developer's own server for stored credentials."""
    monkeypatch.setenv("GRID_HOME", str(tmp_path / "no-home"))
    monkeypatch.delenv("GRID_URL", raising=False)


@pytest.fixture
def origin(make_project):
    origin = make_project("team@work/origin")
    origin.first = origin.write("one.py").commit()
    origin.git("tag", "-am", "A tag", "pkg@1.0")
    origin.git("branch", "feature/x")
    origin.git("branch", "cafe")
    origin.git("update-ref", "refs/pull/1/head", "HEAD")
    origin.second = origin.write("two.py").commit()
    return origin.write("uncommitted.py")


@pytest.fixture
def web(origin, monkeypatch):
    """The origin on a plain web server, which wants a password under /private."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith("/private"):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

    origin.git("update-server-info")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(Handler, directory=origin.root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_clone_holds_committed_files_and_lasts_for_the_block(origin, project, tmp_path):
    with select_code(project.root, repo="../team@work/origin", home=tmp_path / "home") as tree:
        assert [entry.path for entry in tree.entries] == [b"one.py", b"two.py"]
        assert (tree.root / "two.py").exists()
    assert not tree.root.parent.exists()
    assert (tree.commit, tree.dirty, tree.start_folder) == (origin.second, False, "")
    assert tree.repo == str(origin.root)


@pytest.mark.parametrize(
    "ref", ["pkg@1.0", "feature/x", "cafe", "refs/pull/1/head", "main~1", "{0}", "{0:.7}"]
)
def test_a_ref_is_a_branch_a_tag_or_a_commit(origin, project, ref):
    tree = project.select(repo=f"file://{origin.root}@{ref.format(origin.first)}")
    assert (tree.commit, tree.files) == (origin.first, 1)


def test_submodules_come_along_and_gridignore_applies(origin, project, make_project):
    library = make_project("library").write("lib.py")
    library.commit()
    origin.git("-c", "protocol.file.allow=always", "submodule", "add", library.root, "lib")
    origin.write({".gridignore": "/*.py\n!one.py"}).commit()
    assert project.files(repo=str(origin.root)) == {"one.py", "lib/lib.py"}


@pytest.mark.parametrize("ref", ["nope", "deadbeef"])
def test_an_unknown_ref_is_named(origin, project, ref):
    with pytest.raises(Refused, match=f"cannot be cloned at {ref}: .*{ref}"):
        project.select(repo=f"{origin.root}@{ref}")


def test_an_empty_repository_is_refused(project):
    project.git("init", "-q")
    with pytest.raises(Refused, match="no commit"):
        project.select(repo=".")


def test_a_url_that_looks_like_an_option_stays_text(project):
    with pytest.raises(Refused, match="--version cannot be cloned"):
        project.select(repo="--version")


def test_credentials_are_neither_recorded_nor_shown(web, origin, project):
    tree = project.select(repo=f"http://me:s3cret@{web}/.git@feature/x")
    assert (tree.repo, tree.commit) == (f"http://{web}/.git", origin.first)
    with pytest.raises(Refused) as refusal:
        project.select(repo=f"http://s3cret@{web}/private")
    assert "s3cret" not in str(refusal.value)


def test_a_wanted_password_is_an_error_not_a_prompt(web, project):
    with pytest.raises(Refused, match="prompts disabled"):
        project.select(repo=f"http://{web}/private")


def test_an_scp_style_url_goes_to_an_ssh_that_has_no_terminal(
    origin, project, tmp_path, monkeypatch
):
    ssh = tmp_path / "ssh.py"
    ssh.write_text(
        "import os, sys\n"
        f"assert os.getsid(0) != {os.getsid(0)} and 'git@host' in sys.argv\n"
        "os.execvp('sh', ['sh', '-c', sys.argv[-1].replace('git-', 'git ', 1)])"
    )
    (tmp_path / "served").symlink_to(origin.root)
    monkeypatch.setenv("GIT_SSH_COMMAND", shlex.join([sys.executable, str(ssh)]))
    tree = project.select(repo=f"git@host:{tmp_path}/served@pkg@1.0")
    assert (tree.repo, tree.commit) == (f"git@host:{tmp_path}/served", origin.first)


def test_without_git_the_refusal_says_so(project, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(Refused, match="needs git"):
        project.select(repo=".")


@pytest.mark.parametrize(
    ("url", "ref"),
    [
        ("git@host:org/repo.git", None),
        ("git@host:repo", "release/1.0"),
        ("ssh://git@host:2222/repo", "v1"),
        ("https://me:p@ss@host/@group/repo", None),
        ("https://[::1]:8443/repo", "main"),
    ],
)
def test_the_ref_is_told_from_a_user_name(url, ref):
    assert split_ref(f"{url}@{ref}" if ref else url, Path("/")) == (url, ref)


@pytest.mark.parametrize(
    "repo", ["", "a\nb", "host:r@", "host:r@--force", "host:r@a:b", "https://me:s3/cret@host/r"]
)
def test_a_malformed_repo_is_refused(repo):
    with pytest.raises(InvalidInput) as refusal:
        split_ref(repo, Path("/"))
    assert "s3" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://token@host/r", "https://host/r"),
        ("https://me:p@ss@host/r?token=x", "https://host/r"),
        ("ssh://git:pass@host/r", "ssh://git@host/r"),
        ("git@host:r", "git@host:r"),
    ],
)
def test_credentials_are_taken_out_of_a_url(url, public):
    assert without_credentials(url) == public
