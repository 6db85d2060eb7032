import pytest

from gridrun.client.submit.paths import parse_mount
from gridrun.spec.errors import InvalidInput
from gridrun.spec.run import Mount


@pytest.fixture
def parse(tmp_path):
    for name in ("data", "12:30"):
        (tmp_path / name).mkdir()
    return lambda text: parse_mount(text, tmp_path, tmp_path / "state" / "home")


@pytest.mark.parametrize(
    ("text", "source", "path", "read_only"),
    [
        ("data:data:ro", "data", "data", True),
        ("./data/:in/./put/", "data", "in/put", False),
        ("data:/mnt/data:rw", "data", "/mnt/data", False),
        ("12:30:../data:ro", "12:30", "../data", True),
        ("data:./ro", "data", "ro", False),
    ],
)
def test_a_mount_is_read_from_the_right(parse, tmp_path, text, source, path, read_only):
    assert parse(text) == Mount(source=str(tmp_path / source), path=path, read_only=read_only)


@pytest.mark.parametrize("text", ["data", "data:", ":data", "data::ro", "data:ro", "data:a\0"])
def test_a_mount_needs_a_source_and_a_path(parse, text):
    with pytest.raises(InvalidInput, match="SOURCE:PATH"):
        parse(text)


def test_a_mount_may_not_cover_the_working_folder(parse, tmp_path):
    for path in (".", "..", "a/..", "/", tmp_path / "state"):
        with pytest.raises(InvalidInput, match="cover the working folder"):
            parse(f"data:{path}")
