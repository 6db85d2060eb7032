import pytest

from gridrun.spec.errors import GridError
from gridrun.spec.server_settings import read_settings

KEY, OTHER = "k" * 32, "o" * 32


def test_a_flag_wins_over_a_variable_and_that_over_the_file(tmp_path):
    (file := tmp_path / "server.yml").write_text("port: 1\nhost: a\nlog-level: DEBUG\nurl:\n")
    variables = {"GRID_SERVER_PORT": "2", "GRID_SERVER_HOST": "b", "GRID_SERVER_CONFIG": str(file)}
    settings = read_settings({"port": "3", "host": None}, variables, None)
    assert (settings.port, settings.host, settings.log_level, settings.url) == (3, "b", "debug", "")


def test_paths_in_a_file_start_beside_it_and_secrets_may_lie_in_files(tmp_path):
    (tmp_path / "url").write_bytes(b"\xef\xbb\xbfpostgresql://grid:hidden@db/grid\r\n")
    (file := tmp_path / "server.yml").write_text(
        "data_dir: data\nstore: file://packs\ndatabase_file: url\nsigned_urls: off\n"
        f"url: https://grid.example.org/\ntrusted_proxies: [10.0.0.1, '::1']\n"
        f"secret_key: [{KEY}, {OTHER}]\n"
    )
    settings = read_settings({}, {}, file)
    assert (settings.data_dir, settings.store) == (f"{tmp_path}/data", f"{tmp_path}/packs")
    assert settings.database == "postgresql://grid:hidden@db/grid"
    assert (settings.signed_urls, settings.url) == (False, "https://grid.example.org")
    assert (settings.trusted_proxies, settings.secret_key.split()) == ("10.0.0.1,::1", [KEY, OTHER])
    assert "hidden" not in repr(settings) and KEY not in repr(settings)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("host: a\nprot: 1", r"2.*nearest known key is port"),
        ("port: many", "whole number"),
        ("port: 70000", "65535"),
        ("- port", "keys with values"),
        ("signed_urls: maybe", "on or off"),
        ("log_format: xml", "json or text"),
        ("url: grid.example.org", "https://HOST"),
        ("tls_cert: a.pem", "both or neither"),
        ("secret_key: hidden", "too short"),
        ("admin_key: hidden", "32 or more"),
        ("database_file: absent", "Cannot read absent"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, complaint):
    (file := tmp_path / "server.yml").write_text(text)
    with pytest.raises(GridError, match=complaint) as caught:
        read_settings({}, {}, file)
    assert "hidden" not in str(caught.value).replace(str(tmp_path), "")
