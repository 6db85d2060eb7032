import hashlib
import os
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from blake3 import blake3

from gridrun.agent import namespace
from gridrun.agent.supervised import Supervised
from gridrun.snapshots.entries import Entry, Kind, Place, pack_pieces
from gridrun.snapshots.lazy import nodes
from gridrun.snapshots.packs import MAX_PACK_SIZE, PackBuilder
from gridrun.snapshots.writer import SnapshotWriter
from gridrun.spec.errors import Superseded
from gridrun.spec.units import GIB, KIB, MIB
from tests.support import needs
from tests.support.lazy import MemoryStore, Mounted, wait_until, write_manifest
from tests.support.storage import add_tree, make_awkward_tree, picture

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture
def store():
    return MemoryStore()


@pytest.fixture
def mount(tmp_path, store):
    if reason := namespace.why_no_lazy_mounts():
        needs.missing("FUSE in a mount namespace", f"run on Linux with /dev/fuse ({reason})")
    made = []

    def mount(entries=None, limit=GIB, **options):
        manifest = tmp_path / "manifest"
        if entries is not None:
            write_manifest(manifest, entries)
        folder = tmp_path / f"mount{len(made)}"
        made.append(Mounted(folder, store, manifest, tmp_path / "cache", limit, **options))
        return made[-1]

    yield mount
    for mounted in made:
        mounted.close()


def content(name, size=3 * KIB):
    return random.Random(name).randbytes(size)


def sha(data):
    return hashlib.sha256(data).hexdigest()


def put(store, pack_id, contents):
    pack = PackBuilder()
    pack.id = pack_id
    pieces = [pack.add(blake3(data).digest(), data) for data in contents]
    store.packs[pack_id] = pack.seal()
    return pieces


def packed(store, packs, files, size=3 * KIB):
    """Files named PACK-NUMBER, in packs numbered from 1."""
    entries = []
    for pack in range(1, packs + 1):
        names = [f"{pack}-{number:03}" for number in range(files)]
        pieces = put(store, pack, [content(name, size) for name in names])
        for name, (digest, _, offset, _) in zip(names, pieces, strict=True):
            place = (digest, Place.PACKED, pack, offset)
            entries.append(Entry(name.encode(), Kind.FILE, 0o644, 0, size, *place))
    return entries


def chunked(pieces):
    size = sum(piece.size for piece in pieces)
    return Entry(b"big", Kind.FILE, 0o644, 0, size, b"", Place.CHUNKED, data=pack_pieces(pieces))


def outside(store, path, data):
    store.objects[path] = data
    return Entry(path, Kind.FILE, 0o644, 0, len(data), None, Place.OUTSIDE, data=b"etag")


def cached(tmp_path):
    return [path for path in (tmp_path / "cache").iterdir() if path.name != "ledger"]


def is_filled(tmp_path, count):
    return sum(path.suffix != ".part" for path in cached(tmp_path)) >= count


PICTURE = """
seen = {}
for folder, folders, files in os.walk(b"."):
    for path in (os.path.join(folder, name)[2:] for name in folders + files):
        status, held = os.lstat(path), None
        if stat.S_ISLNK(status.st_mode):
            held = os.fsdecode(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            held = read(path)
        seen[path] = (status.st_mode, status.st_mtime_ns, held)
"""


@pytest.mark.parametrize("inline", [True, False])
def test_a_tree_is_shown_as_it_was_stored(tmp_path, store, mount, inline):
    root = make_awkward_tree(tmp_path / "tree")
    with SnapshotWriter(store, tmp_path / "manifest", inline=inline) as writer:
        add_tree(writer, root)
        writer.finish()
    mounted = mount()
    assert mounted.value("seen", PICTURE) == picture(root)
    assert mounted.value("os.system('./tool'), read('absent')") == (0, "ENOENT")
    assert mounted.errors == []


def test_nothing_can_be_written_and_the_host_sees_no_mount(store, mount):
    mounted = mount(packed(store, 1, 1))
    setup = """
def refusal(change, *arguments):
    try:
        change(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
changes = [(open, "1-000", "w"), (os.mkdir, "new"), (os.remove, "1-000"), (os.chmod, "1-000", 0)]
"""
    assert mounted.value("{refusal(*change) for change in changes}", setup) == {"EROFS"}
    assert os.listdir(mounted.point) == os.listdir(mounted.target) == []


def test_it_works_for_an_ordinary_user():
    if os.geteuid() != 0:
        pytest.skip("the other tests are run by one")
    # In this namespace root's files, /dev/fuse among them, belong to a user without capabilities.
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    if not shutil.which("unshare") or subprocess.run([*as_user, "true"]).returncode:
        needs.missing("unshare with user namespaces", "install util-linux 2.35 or later")
    chosen = ["-k", "shown_as_it_was_stored or nothing_can_be_written", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*as_user, sys.executable, "-m", "pytest", __file__, *chosen], capture_output=True
    )
    if b"3 skipped" in done.stdout:
        needs.missing("FUSE in a user namespace", done.stdout.decode())
    assert b"3 passed" in done.stdout, done.stdout.decode()


def test_one_file_of_the_snapshot_can_be_bound(store, mount):
    assert mount(packed(store, 1, 2), part="1-001").value("read('data')") == content("1-001")


def test_inode_numbers_are_distinct_and_the_same_in_every_mount(store, mount):
    listed = mount(packed(store, 1, 50)).value("{e.name: e.inode() for e in os.scandir()}")
    assert mount().value(f"{{name: os.stat(name).st_ino for name in {list(listed)}}}") == listed
    assert len(set(listed.values())) == 50


def test_a_long_listing_is_whole_when_its_nodes_leave_memory(mount, monkeypatch):
    monkeypatch.setattr(nodes, "_MAX_IN_MEMORY", 7)
    names = [f"{number}{end}" for number in range(500) for end in ("", ".txt", "0x")]
    paths = [f"all/{name}" + ("/deep/er" if name.isdigit() else "") for name in names]
    mounted = mount([Entry(path.encode(), Kind.FOLDER, 0o755) for path in paths])
    assert mounted.value("sorted(os.listdir('all')), os.listdir('all/7')") == (
        sorted(names),
        ["deep"],
    )


def test_a_file_of_many_gigabytes_is_read_and_mapped_anywhere(store, mount):
    chunks = [content(number, 16 * MIB) for number in range(2)]
    pieces = [put(store, pack, [chunk])[0] for pack, chunk in enumerate(chunks, 1)]
    mounted = mount([chunked(pieces * 200)])
    offsets = [0, 16 * MIB - 50, 5 * GIB + 12345, 6400 * MIB - 100]
    setup = "view = mmap.mmap(os.open('big', os.O_RDONLY), 0, prot=mmap.PROT_READ)"
    both = b"".join(chunks)
    expected = [both[offset % len(both) :][:100] for offset in offsets]
    assert mounted.value(f"[view[at : at + 100] for at in {offsets}]", setup) == expected
    assert mounted.value(f"read('big', {GIB + 7}, 9)") == both[7:16]
    assert store.whole_packs() == [1, 2]


@pytest.mark.parametrize("limit", [0, GIB])
def test_outside_objects_are_read_and_a_vanished_one_is_named(store, mount, limit):
    files = {b"a/large": content("large", 9 * MIB + 1), b"a/small": b"small", b"gone": b"gone"}
    mounted = mount([outside(store, *file) for file in files.items()], limit)
    del store.objects[b"gone"]
    assert mounted.value("read('a/small'), digest('a/large'), read('gone')") == (
        b"small",
        sha(files[b"a/large"]),
        "EIO",
    )
    assert mounted.errors == ["Cannot read 'gone'. It vanished from its bucket."]
    assert [path for path, _, _ in store.requests].count(b"a/small") == 1


def test_mounts_that_start_together_fetch_each_pack_once(tmp_path, store, mount):
    mounts = [mount(packed(store, 9, 2)), mount(), mount()]
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda each: each.value("read('5-001')"), mounts)) == {content("5-001")}
    wait_until(lambda: is_filled(tmp_path, 9))
    assert store.whole_packs() == list(range(1, 10))


@pytest.mark.parametrize("harm", ["changed", "lost"])
def test_damage_in_the_store_fails_only_its_files_and_is_reported_once(store, mount, harm):
    entries = packed(store, 2, 2)
    if harm == "lost":
        del store.packs[1]
    else:
        store.packs[1] = b"wrong" + store.packs[1][5:]
    mounted = mount(entries)
    assert mounted.value("read('1-000'), read('1-000'), read('2-000')") == (
        "EIO",
        "EIO",
        content("2-000"),
    )
    (line,) = mounted.errors
    assert "'1-000'" in line
    assert store.suspected == [1]
    assert mounted.value("read('1-001')") == ("EIO" if harm == "lost" else content("1-001"))


@pytest.mark.parametrize("keep", [0, 1000, None])
def test_a_damaged_cache_is_never_used(tmp_path, store, mount, keep):
    entries = [*packed(store, 1, 2), outside(store, b"out", content("out"))]
    mount(entries).value("read('1-000')")
    wait_until(lambda: is_filled(tmp_path, 2))
    for path in cached(tmp_path):
        path.write_bytes(bytes(path.stat().st_size) if keep is None else path.read_bytes()[:keep])
    mounted = mount()
    assert mounted.value("read('1-001'), read('out')") == (content("1-001"), content("out"))
    assert mounted.errors == store.suspected == []


def test_a_chunk_that_rots_in_the_cache_after_its_check_is_fetched_again(tmp_path, store, mount):
    data = content("chunk", 8 * MIB)
    mounted = mount([chunked(put(store, 1, [data]))])
    assert mounted.value("read('big', 0, 10)") == data[:10]
    (tmp_path / "cache/1").write_bytes(bytes(8 * MIB))
    assert mounted.value(f"read('big', {5 * MIB}, 10)") == data[5 * MIB :][:10]


def test_a_malformed_entry_fails_alone(store, mount):
    bad = Entry(b"bad", Kind.FILE, 0o644, 0, 10, b"", Place.CHUNKED, data=b"short")
    mounted = mount([bad, *packed(store, 1, 1)])
    assert mounted.value("read('bad'), read('1-000')") == ("EIO", content("1-000"))
    assert mounted.errors == ["Cannot read 'bad'. A list of pieces is cut short."]


def test_stuck_fetches_do_not_hold_up_cached_files(tmp_path, store, mount):
    mounted = mount(packed(store, 2, 100))
    stuck, release = [], threading.Event()
    store.before_read = lambda pack: pack == 2 and (stuck.append(pack), release.wait())
    mounted.value("read('1-000')")
    wait_until(lambda: is_filled(tmp_path, 1))
    go, done = tmp_path / "go", tmp_path / "done"
    setup = f"""
for number in range(100):
    threading.Thread(target=read, args=[f"2-{{number:03}}"]).start()
while not os.path.exists({str(go)!r}):
    time.sleep(0.01)
seen = read("1-050")
os.mkdir({str(done)!r})
"""
    with ThreadPoolExecutor(1) as pool:
        try:
            seen = pool.submit(mounted.value, "seen", setup)
            wait_until(lambda: len(stuck) > 64)
            go.touch()
            wait_until(done.exists)
        finally:
            go.touch()
            release.set()
    assert seen.result() == content("1-050")


def test_reads_and_prefetching_go_on_after_the_store_has_refused(tmp_path, store, mount):
    refusals = iter(range(6))

    def refuse(pack):
        if next(refusals, None) is not None:
            raise Superseded("That Experiment is over.")

    store.before_read = refuse
    mounted = mount(packed(store, 8, 1))
    assert mounted.value("read('1-000')") == content("1-000")
    wait_until(lambda: is_filled(tmp_path, 8))
    assert mounted.errors == []


def fill_with_other_units(tmp_path, size):
    (tmp_path / "cache").mkdir()
    for number in range(size // MIB):
        with open(tmp_path / f"cache/other{number}", "wb") as file:
            file.truncate(MIB)


def test_a_shuffled_read_past_the_limit_fetches_only_its_own_ranges(tmp_path, store, mount):
    fill_with_other_units(tmp_path, 4 * MIB)
    entries = packed(store, 4, 50)
    names = random.Random(0).sample([entry.name for entry in entries], 200)
    seen = mount(entries, limit=4 * MIB).value(f"[digest(name) for name in {names}]")
    assert seen == [sha(content(name)) for name in names]
    assert [size for _, _, size in store.requests] == [3 * KIB] * 200


def test_files_read_in_order_past_the_limit_are_read_ahead(tmp_path, store, mount):
    fill_with_other_units(tmp_path, 80 * MIB)
    entries = packed(store, 4, 50)
    mounted = mount(entries, limit=80 * MIB)
    mounted.value("[digest(name) for name in sorted(os.listdir())[:10]]")
    wait_until(lambda: {"1", "2"} <= {path.name for path in cached(tmp_path)})
    assert store.whole_packs() == [1, 2]
    assert sum(path.stat().st_size for path in cached(tmp_path)) <= 80 * MIB + MAX_PACK_SIZE


def test_a_file_larger_than_the_limit_is_streamed_through_the_cache(tmp_path, store, mount):
    chunks = [bytes([number]) * (16 * MIB) for number in range(7)]
    pieces = [put(store, pack, [chunk])[0] for pack, chunk in enumerate(chunks, 1)]
    mounted = mount([chunked(pieces)], limit=72 * MIB)
    assert mounted.value("digest('big')") == sha(b"".join(chunks))
    assert len(store.requests) < 14
    assert sum(path.stat().st_size for path in cached(tmp_path)) <= 72 * MIB + MAX_PACK_SIZE


def test_reads_fail_and_do_not_hang_once_the_mount_is_closed(store, mount):
    mounted = mount(packed(store, 1, 1), part="1-000")
    mounted.lazy.close()
    assert mounted.value("read('data')") == "ENOTCONN"


def test_a_server_that_cannot_start_fails_the_mount(tmp_path, mount):
    def refuse(device):
        raise RuntimeError("no threads")

    supervisor = Supervised()
    with pytest.raises(RuntimeError, match="no threads"):
        supervisor.mount([], {str(tmp_path): refuse})
    supervisor.close()


def test_without_namespaces_the_reason_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("GRID_NO_NAMESPACES", "1")
    supervisor = Supervised()
    assert supervisor.mount([], {str(tmp_path): os.close}) == "GRID_NO_NAMESPACES is set"
    assert namespace.why_no_lazy_mounts() == "GRID_NO_NAMESPACES is set"
    supervisor.close()
