import pytest

from gridrun.client.environment import Pin, sync_env
from gridrun.spec.errors import ConfigError, InvalidInput, Refused


@pytest.fixture
def caller(caller):
    caller.install("alpha", "1.2")
    caller.install("Scikit-Beta", "2.0+cpu", module="skbeta")
    return caller


def sync(caller, folder="", dependency_file=None):
    return sync_env(
        caller.root / folder, dependency_file=dependency_file, variables=caller.variables
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_the_versions_change(caller, encoding, ending):
    text = (
        "Alpha[x]{} ; os_name == 'posix'  # caf\xe9\n\n--pre\nalpha<1; os_name == 'nt'\n"
        "u @ https://example.test/u.zip\n-e .\nabsent>1\nscikit_beta{}"
    ).replace("\n", ending)
    caller.write({"requirements.txt": text.format(" >=1, <2", "").encode(encoding)})
    (caller.root / "requirements.txt").chmod(0o640)
    result = sync(caller)
    assert result.path.read_bytes() == text.format("==1.2", "==2.0").encode(encoding)
    assert result.path.stat().st_mode & 0o777 == 0o640
    assert result.changed == (Pin("Alpha", "1.2", ">=1,<2"), Pin("scikit_beta", "2.0"))
    assert result.notes == ("absent is not installed, so it was left as it is.",)
    assert sync(caller).changed == ()


def test_a_missing_file_is_made_from_the_projects_imports(caller):
    caller.install("google-one", "1", module="google/cloud/one/__init__")
    caller.install("google-two", "2", module="google/cloud/two/__init__")
    caller.install("helper", "9")
    caller.write(
        {
            "train.py": "import os, helper, gone\nfrom skbeta import x\nfrom . import y",
            "helper.py": "def f():\n    from google.cloud import two",
            "broken.py": "print 'old'",
            "env/pyvenv.cfg": "",
            "env/x.py": "import alpha",
        }
    )
    result = sync(caller)
    assert result.created
    assert result.path.read_text() == "google-two==2\nscikit-beta==2.0\n"
    assert result.notes == ("gone is imported but not installed.",)


def test_imports_are_added_to_the_nearest_file_unless_an_include_has_them(caller):
    caller.write({".git/HEAD": "", "a/t.py": "import alpha, skbeta"})
    caller.write({"requirements.txt": "#\r\n-r base.txt", "base.txt": "alpha"})
    assert sync(caller, "a").added == (Pin("scikit-beta", "2.0"),)
    written = (caller.root / "requirements.txt").read_bytes()
    assert written == b"#\r\n-r base.txt\r\nscikit-beta==2.0\r\n"


def test_a_pin_with_hashes_is_left_alone(caller):
    caller.write({"requirements.txt": (text := "alpha==1.0 \\\n  --hash=sha256:00\n")})
    result = sync(caller)
    assert result.path.read_text() == text
    assert "hashes would not fit 1.2" in result.notes[0]


def test_bad_input_changes_nothing(caller):
    caller.write({"requirements.txt": "alpha\n???"})
    with pytest.raises(ConfigError, match="line 2"):
        sync(caller)
    with pytest.raises(InvalidInput, match="not a requirements file"):
        sync(caller, dependency_file="pyproject.toml")
    with pytest.raises(Refused, match="Cannot write"):
        sync(caller, dependency_file="gone/requirements.txt")
    caller.variables["PATH"] = "/nowhere"
    with pytest.raises(Refused, match="no Python"):
        sync(caller)
    assert [path.read_text() for path in caller.root.iterdir()] == ["alpha\n???"]
