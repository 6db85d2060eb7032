"""A manifest or a pack may be anything."""

import os
import sqlite3

import pytest
from blake3 import blake3

from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.manifest import MANIFEST_FORMAT, Manifest, ManifestBuilder
from gridrun.snapshots.packs import PackBuilder, verify_pack
from gridrun.spec.errors import Conflict, Damaged


def file(path, mode=0o644):
    return Entry(path, Kind.FILE, mode, 0, 1, blake3(b"x").digest(), data=b"x")


def stored(depot, *entries):
    with depot.writer() as writer:
        for entry in entries:
            writer.add_entry(entry)
        return writer.finish()


@pytest.mark.parametrize("path", [b"../out", b"a/../../out", b"/out", b"", b".", b"a//b", b"a\0b"])
@pytest.mark.parametrize("kind", [Kind.FILE, Kind.FOLDER, Kind.LINK])
def test_a_path_cannot_leave_the_folder(depot, tmp_path, path, kind):
    snapshot = stored(depot, file(path)._replace(kind=kind))
    with pytest.raises(Damaged, match="unsafe path"):
        depot.restore(snapshot, tmp_path / "parent/copy")
    assert os.listdir(tmp_path / "parent") == ["copy"]


@pytest.mark.parametrize("kind", [Kind.FILE, Kind.FOLDER, Kind.LINK])
def test_nothing_is_written_through_a_link(depot, tmp_path, kind):
    (outside := tmp_path / "outside").mkdir()
    link = Entry(b"door", Kind.LINK, data=os.fsencode(outside))
    depot.restore(stored(depot, link), tmp_path / "copy")
    through = file(b"door/planted")._replace(kind=kind)
    with pytest.raises(Conflict, match=r"The link .* is in the way"):
        depot.restore(stored(depot, through), tmp_path / "copy", fresh=False)
    assert (os.listdir(outside), (tmp_path / "copy/door").is_symlink()) == ([], True)


def test_no_file_is_restored_setuid(depot, tmp_path):
    depot.restore(stored(depot, file(b"tool", 0o6755)), tmp_path / "copy")
    assert (tmp_path / "copy/tool").stat().st_mode & 0o7777 == 0o755


def test_a_row_of_the_wrong_type_is_refused(depot):
    with pytest.raises(Damaged, match="not well formed"):
        stored(depot, file(b"a")._replace(size="many"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (f"PRAGMA user_version={MANIFEST_FORMAT + 1}", "newer gridrun"),
        ("CREATE VIEW endless AS SELECT 1", "not a snapshot's manifest"),
        ("PRAGMA application_id=1", "not a snapshot's manifest"),
    ],
)
def test_another_kind_of_database_is_no_manifest(tmp_path, change, message):
    ManifestBuilder(tmp_path / "manifest", {}).finish()
    database = sqlite3.connect(tmp_path / "manifest", isolation_level=None)
    database.execute(change)
    database.close()
    with pytest.raises(Damaged, match=message):
        Manifest(tmp_path / "manifest")


def test_any_changed_byte_of_a_piece_or_its_listing_is_noticed():
    pack = PackBuilder()
    pack.add(blake3(b"x" * 512).digest(), b"x" * 512)
    data = pack.seal()
    assert [piece.size for piece in verify_pack(pack.id, data)] == [512]
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 1
        with pytest.raises(Damaged):
            verify_pack(pack.id, changed)
