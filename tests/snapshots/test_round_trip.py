import os
import random

import pytest

from gridrun.snapshots import writer as writing
from gridrun.snapshots.entries import Found
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.snapshots.reader import DamagedFiles, Snapshot
from gridrun.snapshots.restore import Restorer
from gridrun.spec.errors import Conflict
from tests.support.storage import make_awkward_tree, make_tree, picture


@pytest.mark.parametrize("inline", [True, False])
def test_a_tree_comes_back_identical(depot, tmp_path, inline):
    source = make_awkward_tree(tmp_path / "source")
    depot.restore(depot.store(source, inline=inline).id, tmp_path / "copy")
    assert picture(tmp_path / "copy") == picture(source)


def test_files_around_the_size_of_a_piece_come_back(depot, storage, tmp_path):
    content = random.Random(0).randbytes(2 * PIECE_SIZE + 1)
    sizes = (PIECE_SIZE - 1, PIECE_SIZE, PIECE_SIZE + 1, 2 * PIECE_SIZE + 1)
    source = make_tree(tmp_path / "source", {str(size): content[:size] for size in sizes})
    writer = depot.store(source)
    depot.restore(writer.id, tmp_path / "copy")
    assert picture(tmp_path / "copy") == picture(source)
    assert writer.new_bytes == 3 * PIECE_SIZE + 1  # their first chunk is stored once


def test_a_tiny_snapshot_is_its_manifest_alone(depot, storage, tmp_path):
    depot.store(make_tree(tmp_path / "source", {"a": b"1", "b": b"2"}), inline=True)
    assert (len(storage.objects("packs")), len(storage.objects("manifests"))) == (0, 1)


def test_content_is_stored_once_whatever_its_name(depot, storage, tmp_path):
    first = depot.store(make_tree(tmp_path / "one", {"a": b"same", "b": b"same"}))
    second = depot.store(make_tree(tmp_path / "two", {"renamed": b"same"}))
    assert (first.new_bytes, second.new_bytes, len(storage.objects("packs"))) == (4, 0, 1)


def test_a_second_download_skips_what_is_there_and_mends_what_is_not(depot, tmp_path):
    source = make_tree(tmp_path / "source", {"kept": b"1", "touched": b"22", "edited": b"333"})
    snapshot, copy = depot.store(source).id, tmp_path / "copy"
    depot.restore(snapshot, copy, fresh=False)
    os.utime(copy / "touched", (1, 1))
    (copy / "edited").write_bytes(b"xxx")
    os.utime(copy / "edited", (1, 1))
    (copy / "mine").write_bytes(b"the user's")
    done = depot.restore(snapshot, copy, fresh=False)
    assert (done.files, done.skipped) == (1, 2)
    assert (copy / "edited").read_bytes() == b"333"
    assert sorted(os.listdir(copy)) == ["edited", "kept", "mine", "touched"]


def test_a_download_never_replaces_a_folder_with_a_file(depot, tmp_path):
    snapshot = depot.store(make_tree(tmp_path / "source", {"x": b"file"})).id
    copy = make_tree(tmp_path / "copy", {"x/precious": b"mine"})
    with pytest.raises(Conflict, match="in the way"):
        depot.restore(snapshot, copy, fresh=False)
    assert picture(copy).keys() == {b"x", b"x/precious"}


def test_a_damaged_piece_is_named_and_the_rest_is_restored(depot, storage, tmp_path):
    snapshot = depot.store(make_tree(tmp_path / "source", {"bad": b"AAAA", "good": b"BBBB"})).id
    (pack,) = storage.objects("packs")
    pack.write_bytes(pack.read_bytes().replace(b"AAAA", b"AAAB"))
    with pytest.raises(DamagedFiles) as raised:
        depot.restore(snapshot, tmp_path / "copy")
    assert (raised.value.paths, os.listdir(tmp_path / "copy")) == (["bad"], ["good"])


def test_a_lost_chunk_leaves_no_part_of_its_file(depot, storage, tmp_path):
    content = random.Random(0).randbytes(PIECE_SIZE + 1000)
    snapshot = depot.store(make_tree(tmp_path / "source", {"large": content})).id
    min(storage.objects("packs"), key=lambda pack: pack.stat().st_size).unlink()
    with pytest.raises(DamagedFiles, match="'large'"):
        depot.restore(snapshot, tmp_path / "copy")
    assert os.listdir(tmp_path / "copy") == []


def test_a_file_that_changed_since_it_was_listed_is_stored_as_it_is_now(depot, tmp_path):
    source = make_tree(tmp_path / "source", {"log": b"early"})
    listed = Found(b"log", (source / "log").lstat())
    (source / "log").write_bytes(b"early and late")
    with depot.writer() as writer:
        writer.add(listed, os.fsencode(source / "log"))
        depot.restore(writer.finish(), tmp_path / "copy")
    assert picture(tmp_path / "copy") == picture(source)


def test_a_file_that_changes_during_every_read_is_refused_unless_it_may_grow(
    depot, tmp_path, monkeypatch
):
    file = make_tree(tmp_path / "source", {"log": b"x"}) / "log"
    read = writing._read

    def read_while_it_grows(*arguments):
        with file.open("ab") as growing:
            growing.write(b"x")
        return read(*arguments)

    monkeypatch.setattr(writing, "_read", read_while_it_grows)
    with depot.writer() as writer, pytest.raises(writing.FileChanged, match="'log'"):
        writer.add(Found(b"log", file.lstat()), os.fsencode(file))
    size = file.stat().st_size
    with depot.writer() as writer:
        writer.add_file(b"log", os.fsencode(file), may_grow=True)
        depot.restore(writer.finish(), tmp_path / "copy")
    assert (tmp_path / "copy/log").read_bytes() == b"x" * size


def test_a_download_can_tell_two_files_of_one_size_and_time_apart(depot, tmp_path):
    for folder, content in (("source", b"new"), ("copy", b"old")):
        os.utime(make_tree(tmp_path / folder, {"labels": content}) / "labels", (5, 5))
    with Snapshot.opened(depot, depot.store(tmp_path / "source").id) as snapshot:
        skipped = [
            Restorer(snapshot, tmp_path / "copy", fresh=False, trusts_times=False)
            .restore_all()
            .skipped
            for _ in range(2)
        ]
    assert ((tmp_path / "copy/labels").read_bytes(), skipped) == (b"new", [0, 1])
