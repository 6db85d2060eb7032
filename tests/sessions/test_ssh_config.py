"""The user's ssh config and keys, with no Session."""

import codecs
import os
import subprocess
from types import SimpleNamespace

import pytest

from gridrun.client.ssh import config, keys, programs, refresh_config
from gridrun.client.ssh.hosts import Host
from gridrun.spec.errors import InvalidInput, Refused, Unreachable
from tests.support.ssh import make_key, require


@pytest.fixture
def users(tmp_path, monkeypatch):
    """Where the user's config is, or will be."""
    require("ssh")
    (tmp_path / "home" / ".ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GRID_HOME", str(tmp_path / "Application Support" / "it's"))
    return config.users_config()


def client_with(*names, registered=()):
    views = [{"name": name, "host_key": "ssh-ed25519 AAAA"} for name in names]
    sessions = SimpleNamespace(all=lambda: views, ssh_keys=lambda: registered)
    return SimpleNamespace(http=SimpleNamespace(address="unix:socket"), sessions=sessions)


def settings(users, host):
    """As ssh itself reads them."""
    return subprocess.check_output(["ssh", "-G", "-T", "-F", users, host]).decode(errors="replace")


@pytest.mark.parametrize(
    "before",
    [
        b"",
        b"User me\nHost work\n  Port 2",
        b"# caf\xe9\r\nHost work\r\n  Port 2\r\n",
        codecs.BOM_UTF8 + b"Host work\n",
    ],
)
def test_one_line_goes_in_first_and_comes_out_without_a_trace(users, before):
    users.write_bytes(before)
    users.chmod(0o640)
    for _ in range(2):
        config.install(client_with("dev"))
    line, _, rest = users.read_bytes().removeprefix(codecs.BOM_UTF8).partition(b"\n")
    assert line.startswith(b"Include ") and rest == before.removeprefix(codecs.BOM_UTF8)
    assert line.endswith(b"\r") == (b"\r" in before)
    assert config.is_installed()
    config.remove()
    assert (users.read_bytes(), users.stat().st_mode & 0o777) == (before, 0o640)
    assert not config.is_installed() and os.listdir(users.parent) == ["config"]


def test_other_hosts_keep_their_settings_and_sessions_get_the_common_ones(users):
    users.write_text("User me\nHost work\n  Port 2\nHost *\n  Compression yes\n")
    before = settings(users, "work")
    assert config.install(client_with("dev")) == {"dev": "dev"}
    assert settings(users, "work") == before
    for expected in ("session proxy", "user me\n", "compression yes\n"):
        assert expected in settings(users, "dev")


def test_a_new_config_is_private(users):
    users.parent.rmdir()
    config.install(client_with())
    assert [path.stat().st_mode & 0o777 for path in (users.parent, users)] == [0o700, 0o600]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_stays_a_link(users, tmp_path, link):
    (real := tmp_path / "dotfile").write_text("Host work\n")
    link(real, users)
    config.install(client_with())
    assert users.samefile(real) and real.read_text().startswith("Include ")
    config.remove()
    assert users.samefile(real) and real.read_text() == "Host work\n"


def test_an_include_that_has_slid_under_a_host_moves_back_up(users):
    config.install(client_with())
    line = users.read_text()
    users.write_text("Host work\n" + line)
    assert not config.is_installed()
    config.install(client_with())
    assert users.read_text() == line + "Host work\n"


@pytest.mark.parametrize(
    ("content", "mode", "words"),
    [
        (b"Host work\n", 0o400, "at its top yourself: Include"),
        ("a".encode("utf-16"), 0o600, "UTF-8"),
    ],
)
def test_a_config_that_cannot_be_changed_safely_is_left(users, content, mode, words):
    users.write_bytes(content)
    users.chmod(mode)
    with pytest.raises(Refused, match=words):
        config.install(client_with())
    assert users.read_bytes() == content


@pytest.mark.parametrize(
    "own", ["Host a dev", "host=DEV # mine", 'Host "d?v*"', "Match host a,dev", "Include more/*"]
)
def test_a_host_of_the_users_is_never_shadowed(users, own):
    (users.parent / "more").mkdir()
    (users.parent / "more" / "one").write_text("Host dev\nInclude config\n")
    users.write_text(f"{own}\nHost ga* !gamma\n")
    names = config.install(client_with("dev", "gamma", "github.com", "localhost"))
    assert names == {"gamma": "gamma"} | {
        name: f"{name}.gridrun" for name in ("dev", "github.com", "localhost")
    }
    assert "proxy" not in settings(config.our_config(), "dev").replace("proxyusefdpass", "")
    assert "session proxy" in settings(config.our_config(), "dev.gridrun")


def test_a_host_that_the_user_has_been_to_is_not_shadowed(users):
    known = users.with_name("known_hosts")
    known.write_text("dev " + make_key(users.with_name("key")).read_text())
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True, capture_output=True)
    assert config.install(client_with("dev", "lab")) == {"dev": "dev.gridrun", "lab": "lab"}


def test_a_refresh_needs_consent_and_is_quiet(users):
    refresh_config(None)
    assert not config.our_config().exists()
    config.install(client_with("old"))
    refresh_config(client := client_with("dev"))
    after = config.our_config().read_text()
    assert "Host dev\n" in after and "Host old" not in after

    def away():
        raise Unreachable("gone")

    client.sessions.all = away
    refresh_config(client)
    assert config.our_config().read_text() == after


def test_a_servers_words_cannot_become_settings(users):
    with pytest.raises(InvalidInput):
        config.install(client_with("dev\n  LocalCommand true"))
    assert not users.exists()


def test_a_folder_that_ssh_would_misread_is_refused_only_where_it_must_be(users, monkeypatch):
    monkeypatch.setenv("GRID_HOME", str(users.parent / '100% "sure"'))
    with pytest.raises(Refused, match="plainer name"):
        config.install(client_with())
    arguments = programs.ssh_arguments(host := Host("", "dev"), [], ["-G", "-F", os.devnull])
    assert f"{host.file('known_hosts')}\n" in subprocess.check_output(
        ["ssh", *arguments], text=True
    )


def test_a_registered_key_is_offered_whatever_its_file_is_called(users):
    public, _ = make_key(users.with_name("work")), make_key(users.with_name("other"))
    config.install(client_with("dev", registered=[{"key": keys.public_key(str(public))[0]}]))
    offered = [line for line in settings(users, "dev").splitlines() if "identityfile" in line]
    assert offered == [f"identityfile {users.with_name('work')}"]


def test_only_one_public_key_passes_and_no_error_repeats_a_secret(users, tmp_path):
    line = (public := make_key(private := tmp_path / "key")).read_text()
    assert keys.public_key(line)[0] == keys.public_key(str(public))[0] == " ".join(line.split()[:2])
    secret = private.read_text().splitlines()[2]
    (tmp_path / "two").write_text(line * 2)
    for given, words in [
        (str(private), "private key, and was not sent. Give .*key.pub"),
        (private.read_text(), "private key"),
        (line + private.read_text(), "private key"),
        (secret, "neither a public key nor a file"),
        (str(tmp_path), "neither a public key nor a file"),
        (str(tmp_path / "two"), "not one public key"),
    ]:
        with pytest.raises(InvalidInput, match=words) as refusal:
            keys.public_key(given)
        assert secret not in str(refusal.value)
