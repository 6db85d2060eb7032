import base64
import json

import pytest

from gridrun.client.kubeconfig import read_context
from gridrun.spec.errors import ConfigError, NotFound

FIRST = """
current-context: lab
contexts:
- {name: lab, context: {cluster: c, user: u, namespace: ml}}
- {name: prod, context: {cluster: c, user: other}}
clusters:
- {name: c, cluster: {server: "https://lab.invalid", certificate-authority: ca.crt}}
"""
SECOND = """
current-context: prod
clusters: [{name: c, cluster: {server: "https://shadowed.invalid"}}]
users: [{name: u, user: {tokenFile: token}}, {name: other, user: {token: dummy-other-token}}]
"""


def test_one_context_is_taken_from_several_files_with_what_it_names_and_no_more(tmp_path):
    for name, text in {
        "a/config": FIRST,
        "a/ca.crt": "CA",
        "b/config": SECOND,
        "b/token": "t\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    variables = {"KUBECONFIG": f"{tmp_path}/a/config:{tmp_path}/missing:{tmp_path}/b/config"}
    found = read_context(None, None, variables)
    assert found[:3] == ("lab", "https://lab.invalid", "ml")
    alone = json.loads(found.kubeconfig)
    assert base64.b64decode(alone["clusters"][0]["cluster"]["certificate-authority-data"]) == b"CA"
    assert [one["user"] for one in alone["users"]] == [{"token": "t"}]
    with pytest.raises(NotFound, match="It has: lab, prod"):
        read_context("labs", None, variables)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("token: [dummy-token", "line 1"),
        ("- a list", "no kubeconfig"),
        ("", "no current context"),
        (FIRST, "Cannot read .*ca.crt"),
    ],
)
def test_a_wrong_file_is_named_and_not_quoted(tmp_path, text, words):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ConfigError, match=words) as raised:
        read_context(None, tmp_path / "config", {})
    assert "dummy-token" not in str(raised.value)
