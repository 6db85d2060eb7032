from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.client.environment.needs import Dependencies
from gridrun.client.environment.requirements_file import RequirementsReader, entries, split_lines
from gridrun.spec.errors import ConfigError

PIECES = [
    *("a", "1", "==", ">=", " ", "\n", "\r\n", "\\\n", "#", ";", "[", "]", "@", "./", "'", ","),
    *("-e ", "-r ", "-f ", "--hash=", "https://", "file:", "#egg=", ".whl", "${A}", "%00", "~"),
]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_any_text_is_read_or_refused_with_its_place(text):
    lines = split_lines(text)
    assert "".join(lines) == text
    reader = RequirementsReader(Dependencies(), (), {})
    try:
        for entry in entries(lines):
            reader.read_line(entry.text, "here", Path("/nowhere"))
    except ConfigError as error:
        assert str(error).startswith("here: ")
