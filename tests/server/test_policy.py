import pytest

from gridrun.server.policy import Policy
from gridrun.spec.errors import Forbidden, InvalidInput, NotFound
from gridrun.spec.people import PolicyChange

ALLOWING = (
    Policy()
    .changed(PolicyChange(allow_url="https://Data.Example.org:443/sets/"))
    .changed(PolicyChange(allow_url="s3://bucket/team"))
)


@pytest.mark.parametrize(
    "url",
    [
        "https://data.example.org/sets",
        "https://DATA.example.org/sets/a%20b.zip?version=2",
        "s3://bucket/team/100%/a b",
    ],
)
def test_a_url_under_an_allowed_prefix_passes_and_none_does_by_default(url):
    ALLOWING.check_url(url)
    with pytest.raises(Forbidden, match="grid admin allow url"):
        Policy().check_url(url)


@pytest.mark.parametrize(
    "url",
    [
        "http://data.example.org/sets",
        "https://data.example.org:8443/sets",
        "https://data.example.org/sets-private",
        "https://data.example.org.example.net/sets",
        "https://data.example.org/sets/../private",
        "https://data.example.org/sets/%2e%2e/private",
        "https://data.example.org/sets/%252e%252e/private",
        "https://data.example.org:hidden@example.net/sets",
        "s3://bucket/team2",
        "s3://bucket/team?/other",
        "file:///sets",
        "",
    ],
)
def test_a_url_that_only_looks_allowed_is_refused(url):
    with pytest.raises((Forbidden, InvalidInput)) as caught:
        ALLOWING.check_url(url)
    assert "hidden" not in str(caught.value)


def test_an_entry_is_removed_in_any_spelling_and_a_mistyped_one_is_named():
    fewer = ALLOWING.changed(PolicyChange(disallow_url="https://data.example.org/sets"))
    assert fewer.urls == ("s3://bucket/team",)
    with pytest.raises(NotFound, match="s3://bucket/taem"):
        fewer.changed(PolicyChange(disallow_url="s3://bucket/taem"))
    with pytest.raises(InvalidInput, match="absolute"):
        fewer.changed(PolicyChange(allow_mount="data"))
