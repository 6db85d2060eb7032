import pytest
from blake3 import blake3

from gridrun.server.snapshots import LEASE_SECONDS, retire
from gridrun.snapshots.entries import Entry, Kind, Place
from gridrun.snapshots.packs import PackBuilder
from gridrun.spec.errors import Conflict, Damaged, InvalidInput, NotFound
from gridrun.spec.names import new_id
from tests.support.storage import add_tree, make_tree, picture


def pack_of(content, pack_id=None, claimed=None):
    pack = PackBuilder()
    pack.id = pack_id or pack.id
    pack.add(blake3(claimed or content).digest(), content)
    return pack.id, pack.seal()


def test_a_pack_cannot_stand_for_a_hash_that_it_lacks(depot):
    with pytest.raises(Damaged):
        depot.put_pack(new_id(), *pack_of(b"poison", claimed=b"weights"))
    assert depot.find(new_id(), [blake3(b"weights").digest()]) == []


def test_a_pack_can_be_sent_twice_but_never_overwritten(depot, storage):
    snapshot, (pack, data) = new_id(), pack_of(b"first")
    depot.put_pack(snapshot, pack, data)
    depot.put_pack(snapshot, pack, data)
    with pytest.raises(Conflict):
        depot.put_pack(snapshot, *pack_of(b"second", pack))
    assert [path.read_bytes() for path in storage.objects("packs")] == [data]


def test_teams_share_nothing(storage, tmp_path):
    ours, theirs = storage.new_team(), storage.new_team()
    source = make_tree(tmp_path / "source", {"a": b"secret"})
    snapshot = ours.store(source).id
    (piece,) = ours.find(new_id(), [blake3(b"secret").digest()])
    assert theirs.lease(new_id(), [piece.pack]) == {piece.pack}
    with pytest.raises(NotFound):
        theirs.read(snapshot, piece.pack, 0, 6)
    with theirs.writer() as writer, pytest.raises(Damaged, match="not uploaded"):
        writer.add_entry(Entry(b"a", Kind.FILE, 0, 0, 6, piece.hash, Place.PACKED, piece.pack, 0))
        writer.finish()
    assert theirs.store(source).new_bytes == 6


def test_an_id_is_never_a_path(depot):
    with pytest.raises(InvalidInput):
        depot.find("../../elsewhere", [])


def test_collection_frees_only_what_no_snapshot_holds(depot, storage, tmp_path):
    old = depot.store(make_tree(tmp_path / "old", {"shared": b"1"})).id
    new = depot.store(make_tree(tmp_path / "new", {"shared": b"1", "own": b"2"})).id
    depot.drop(old)
    assert storage.collector.collect().packs == 0
    depot.restore(new, tmp_path / "copy")
    assert picture(tmp_path / "copy") == picture(tmp_path / "new")
    depot.drop(new)
    assert (storage.collector.collect().packs, storage.objects()) == (2, [])


def test_an_upload_keeps_the_packs_that_it_was_told_of(depot, storage, tmp_path):
    source = make_tree(tmp_path / "source", {"a": b"content"})
    earlier = depot.store(source).id
    with depot.writer() as writer:
        add_tree(writer, source)
        writer.flush()
        depot.drop(earlier)
        storage.collector.collect()
        depot.restore(writer.finish(), tmp_path / "copy")
    assert (writer.new_bytes, picture(tmp_path / "copy")) == (0, picture(source))


def test_an_abandoned_upload_is_collected_once_its_lease_is_over(depot, storage):
    depot.put_pack(new_id(), *pack_of(b"abandoned"))
    assert storage.collector.collect().packs == 0
    storage.now += LEASE_SECONDS + 1
    assert (storage.collector.collect().packs, storage.objects()) == (1, [])


@pytest.mark.parametrize("deletes_before_the_stop", [0, 1])
def test_an_interrupted_collection_harms_no_later_upload(
    depot, storage, tmp_path, monkeypatch, deletes_before_the_stop
):
    source = make_tree(tmp_path / "source", {"a": b"content"})
    depot.drop(depot.store(source).id)
    delete, deleted = storage.store.delete, []

    def delete_then_stop(key):
        delete(key)
        deleted.append(key)
        if len(deleted) > deletes_before_the_stop:
            raise InterruptedError

    with monkeypatch.context() as patched, pytest.raises(InterruptedError):
        patched.setattr(storage.store, "delete", delete_then_stop)
        storage.collector.collect()
    again = depot.store(source).id
    storage.collector.collect()
    depot.restore(again, tmp_path / "copy")
    assert (picture(tmp_path / "copy"), len(storage.objects())) == (picture(source), 2)


@pytest.mark.parametrize("harm", ["lost", "altered"])
def test_content_whose_pack_is_damaged_is_stored_anew(depot, storage, tmp_path, harm):
    source = make_tree(tmp_path / "source", {"a": b"AAAA"})
    first = depot.store(source).id
    (pack,) = storage.objects("packs")
    if harm == "lost":
        pack.unlink()
    else:
        pack.write_bytes(pack.read_bytes().replace(b"AAAA", b"AAAB"))
        with pytest.raises(Damaged):
            depot.restore(first, tmp_path / "failed")
    depot.restore(depot.store(source).id, tmp_path / "copy")
    assert picture(tmp_path / "copy") == picture(source)


def test_a_replaced_sync_stays_while_it_is_being_downloaded(depot, storage, tmp_path):
    source = make_tree(tmp_path / "source", {"a": b"checkpoint"})
    snapshot = depot.store(source).id
    depot.fetch_manifest(snapshot, tmp_path / "manifest")
    with storage.db.write() as conn:
        retire(conn, [snapshot])
    storage.collector.collect()
    depot.restore(snapshot, tmp_path / "copy")
    assert picture(tmp_path / "copy") == picture(source)
    storage.now += 3600
    storage.collector.collect()
    assert storage.objects() == []
