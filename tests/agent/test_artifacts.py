import os
import queue
import sys

import pytest

from gridrun.agent import syncing
from gridrun.agent.artifacts import Artifacts
from gridrun.agent.background import beside
from gridrun.agent.workspace import Workspace
from gridrun.snapshots.packs import PIECE_SIZE
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.names import new_id
from gridrun.spec.run import Code
from tests.support.storage import make_awkward_tree, make_tree, picture

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these writers are no children")


class Folder:
    """The working folder of one Attempt."""

    def __init__(self, depot, code, scratch):
        self._made_of = (depot, code, scratch)
        self.depot = depot
        (top := scratch / new_id()).mkdir()
        self.workspace = Workspace(
            top / "work", Code(snapshot=code.id, digest="", root="/project"), code
        )
        self.workspace.fill(None)
        self.workspace.mark_clean()
        self.root = self.workspace.root
        self.artifacts = Artifacts(self.workspace, depot, code.id, top)
        self.last = None

    def sync(self, at_rest=False):
        snapshot = self.artifacts.store(self.workspace.changes(at_rest=at_rest), at_rest=at_rest)
        if snapshot:
            self.depot.keep(snapshot)
            self.last = snapshot
        return snapshot

    def resumed(self, tick=lambda: None):
        following = Folder(*self._made_of)
        following.artifacts.restore(self.last, tick)
        return following

    def after_a_sync_and_a_kill(self):
        self.sync()
        files = self.resumed().root.iterdir()
        return {path.name: path.read_bytes() for path in files if path.name != "train.py"}

    def unstored(self):
        return self.artifacts.unstored_bytes(self.workspace.changes(at_rest=False))


@pytest.fixture
def folder(depot, tmp_path):
    code = depot.store(make_tree(tmp_path / "project", {"train.py": b"code"})).id
    with Snapshot.opened(depot, code) as snapshot:
        yield Folder(depot, snapshot, tmp_path.resolve())


def test_an_awkward_tree_comes_back_through_two_attempts(folder):
    make_awkward_tree(folder.root)
    (folder.root / "train.py").unlink()
    folder.sync(at_rest=True)
    second = folder.resumed()
    assert second.sync(at_rest=True)
    assert picture(second.resumed().root) == picture(folder.root)


def test_a_stop_ends_a_restore(folder):
    def stop():
        raise InterruptedError("stopped")

    (folder.root / "ckpt").write_bytes(bytes(1 << 20))
    folder.sync()
    with pytest.raises(InterruptedError, match="stopped"):
        folder.resumed(stop)


def test_a_slow_writer_never_replaces_its_whole_copy(folder):
    (folder.root / "ckpt").write_bytes(b"whole")
    folder.sync()
    with open(folder.root / "ckpt", "wb", buffering=0) as file:
        for _ in range(3):
            file.write(b"part")
            assert folder.after_a_sync_and_a_kill() == {"ckpt": b"whole"}
    assert folder.after_a_sync_and_a_kill() == {"ckpt": b"part" * 3}


def test_a_deleted_checkpoint_stays_until_its_successor_is_whole(folder):
    (folder.root / "1.ckpt").write_bytes(b"whole")
    folder.sync()
    (folder.root / "1.ckpt").unlink()
    with open(folder.root / "2.ckpt", "wb", buffering=0) as file:
        for _ in range(3):
            file.write(b"part")
            assert folder.after_a_sync_and_a_kill() == {"1.ckpt": b"whole"}
    assert folder.after_a_sync_and_a_kill() == {"2.ckpt": b"part" * 3}


def test_a_file_that_is_always_open_holds_back_no_later_deletion(folder):
    (folder.root / "old").touch()
    with open(folder.root / "table.csv", "w"), open(folder.root / "train.log", "wb", 0) as log:
        folder.sync()
        (folder.root / "old").unlink()
        log.write(b"line")
        assert folder.after_a_sync_and_a_kill() == {"train.log": b"line"}


def test_a_large_checkpoint_is_all_news_and_a_large_log_only_at_its_end(folder):
    path = folder.root / "large"
    for size in (PIECE_SIZE, PIECE_SIZE + 1):
        path.write_bytes(os.urandom(size))
        assert folder.unstored() == size
        folder.sync()
        assert folder.unstored() == 0
    with open(path, "ab") as file:
        file.write(b"line")
    assert folder.unstored() == 4


def test_a_large_file_that_stays_open_is_news_once_it_is_closed(folder):
    with open(folder.root / "large", "wb", buffering=0) as file:
        file.write(bytes(PIECE_SIZE))
        folder.sync()
        file.write(b"more")
        assert folder.unstored() == 4
    assert folder.unstored() == PIECE_SIZE + 4


def test_a_large_checkpoint_is_stored_long_before_a_sync_is_due(folder, monkeypatch):
    monkeypatch.setattr(syncing, "_FIRST_SECONDS", 3600)
    monkeypatch.setattr(syncing, "_LOOK_SECONDS", 0)
    (folder.root / "ckpt").write_bytes(bytes(PIECE_SIZE))
    told = queue.Queue()
    syncer = syncing.Syncer(folder.workspace, folder.artifacts, 3600, lambda *sync: told.put(sync))
    with beside(syncer.run):
        _, is_resumable = told.get(timeout=60)
    assert is_resumable and folder.unstored() == 0


def as_a_node(folder, number, *nodes):
    """The next Attempt's folder of that node, after these nodes' last syncs."""
    following = nodes[number].resumed() if nodes[number].last else Folder(*folder._made_of)
    with following.artifacts.borrowing() as union:
        for other in (one for one in nodes if one.last):
            if other is nodes[number]:
                following.artifacts.defend(union)
            else:
                following.artifacts.borrow(other.last, union, lambda: None)
    return following


def test_a_lower_nodes_file_or_link_wins_over_a_folder_and_the_folder_stays_stored(folder):
    first, second = folder, Folder(*folder._made_of)
    make_tree(first.root, {"out": b"a file", "ckpt/0": b"0"})
    (first.root / "last").symlink_to("ckpt")
    make_tree(second.root, {"out/inner": b"1", "ckpt/1": b"1", "last/inner": b"1"})
    (second.root / "train.py").unlink()
    first.sync(at_rest=True)
    second.sync(at_rest=True)
    for number, before in enumerate((first, second)):
        node = as_a_node(folder, number, first, second)
        assert (node.root / "out").read_bytes() == b"a file"
        assert sorted(os.listdir(node.root / "last")) == ["0", "1"]
        node.sync(at_rest=True)
        stored = node.resumed().root
        assert sorted(p.relative_to(stored) for p in stored.rglob("*")) == sorted(
            p.relative_to(before.root) for p in before.root.rglob("*")
        )


def test_a_node_without_files_stores_only_the_borrowed_ones_that_it_changes(folder):
    make_tree(folder.root, {"ckpt/kept": b"0", "ckpt/changed": b"0", "removed": b"0"})
    folder.sync(at_rest=True)
    node = as_a_node(folder, 1, folder, Folder(*folder._made_of))
    assert node.sync(at_rest=True) is None
    (node.root / "ckpt/changed").write_bytes(b"by 1")
    (node.root / "removed").unlink()
    node.sync(at_rest=True)
    stored = node.resumed().root
    assert sorted(path.name for path in stored.rglob("*")) == ["changed", "ckpt", "train.py"]
