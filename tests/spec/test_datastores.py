import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.spec.datastores import Reference, default_name, named_in, parse_reference, with_paths
from gridrun.spec.errors import InvalidInput
from gridrun.spec.names import check_name


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("cats", Reference("cats")),
        ("cats:12", Reference("cats", 12)),
        ("ann:cats", Reference("cats", None, "ann")),
        ("ann:cats:2", Reference("cats", 2, "ann")),
    ],
)
def test_a_reference_has_one_reading(text, reference):
    assert parse_reference(text) == reference
    assert str(reference) == text


@pytest.mark.parametrize(
    "text", ["", "2", "cats:", ":2", "cats:-1", "cats:1:2", "a b", "a/b", "a-exp1", "a:" + "9" * 30]
)
def test_a_malformed_reference_is_refused(text):
    with pytest.raises(InvalidInput):
        parse_reference(text)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text() | st.from_regex(r"[a-z]{0,64}-exp[0-9]{1,3}[-.]{0,2}", fullmatch=True))
def test_every_default_name_is_a_valid_name(last_part):
    name = default_name(last_part)
    assert check_name(name, "Datastore") == name


@pytest.mark.parametrize(
    ("argument", "named", "becomes"),
    [
        ("grid:cats", "cats", "/d"),
        ("grid:cats:2/a b/c", "cats:2", "/d/a b/c"),
        ("--data=grid:cats/x=y", "cats", "--data=/d/x=y"),
        ("grid:cats/x=grid:dogs", "cats", "/d/x=grid:dogs"),
        ("grid::cats/x", None, "grid:cats/x"),
        ("k=grid::cats", None, "k=grid:cats"),
        ("mygrid:cats", None, "mygrid:cats"),
        ("a=b=grid:cats", None, "a=b=grid:cats"),
    ],
)
def test_an_argument_names_a_datastore_at_its_start_or_after_its_key(argument, named, becomes):
    assert named_in(argument) == named
    assert with_paths(argument, {named: "/d"}) == becomes
