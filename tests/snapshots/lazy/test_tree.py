import contextlib
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.lazy.tree import Tree
from tests.support.lazy import write_manifest

NAMES = st.sampled_from([b"a", b"a.", b"a0", b"a\1", b"b", b"\xff"])
PATHS = st.sets(st.lists(NAMES, min_size=1, max_size=3).map(b"/".join), max_size=20)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(PATHS)
def test_a_listing_has_each_child_once_and_resumes_after_any(paths):
    with tempfile.TemporaryDirectory() as scratch:
        manifest = write_manifest(Path(scratch, "m"), [Entry(path, Kind.FOLDER) for path in paths])
        with contextlib.closing(Tree(manifest)) as tree:
            for folder, prefix in ((b"", b""), (b"a", b"a/")):
                below = [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]
                listed = list(tree.children(folder))
                expected = {prefix + path.split(b"/")[0] for path in below}
                assert sorted(entry.path for entry in listed) == sorted(expected)
                for position, entry in enumerate(listed, 1):
                    assert tree.get(entry.path) == entry
                    assert list(tree.children(folder, entry.path)) == listed[position:]
