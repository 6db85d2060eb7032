import os
import shutil
import time

from gridrun.agent.environment import bounded
from gridrun.agent.environment.image import Image
from gridrun.snapshots.cache import CacheEntry
from gridrun.spec.units import MIB
from tests.support.environments import write

FILES = {"same": "1", "edited": "1", "gone/deep/f": "1", "to-file/f": "1", "to-link/f": "1"}


def fresh(root):
    shutil.rmtree(root, ignore_errors=True)
    write(root, FILES)
    for path in root.rglob("*"):
        os.utime(path, (1, 1))
    return Image("name", placed_ns=2 * 10**9, roots=(str(root),))


def listing(root):
    return {
        path: (path.lstat().st_mode, path.lstat().st_nlink, path.is_file() and path.read_text())
        for path in root.rglob("*")
    }


def test_a_fresh_container_is_given_every_kind_of_change(tmp_path):
    image = fresh(root := tmp_path / "root")
    image.fingerprint()
    for name in ("gone", "to-file", "to-link"):
        shutil.rmtree(root / name)
    write(root, {"edited": "2", "to-file": "2", "new/f": "2", "odd\n\udcff": "2"})
    (root / "to-link").symlink_to(root / "new")
    (root / "twin").hardlink_to(root / "new/f")
    (root / "new/f").chmod(0o4755)
    (root / "new").chmod(0o555)
    image.save_changes(tmp_path)
    built = listing(root)
    (root / "new").chmod(0o755)
    fresh(root).apply_changes(tmp_path)
    assert listing(root) == built


def test_the_fingerprint_follows_the_images_files_and_not_a_runtimes(tmp_path):
    plain = fresh(root := tmp_path / "root").fingerprint()
    image = fresh(root)
    write(root, {"driver": "added at the start"})
    assert image.fingerprint() == plain
    image = fresh(root)
    os.utime(root / "same", (1.5, 1.5))
    assert image.fingerprint() != plain


def test_the_least_recently_used_builds_go_unless_they_are_in_use(tmp_path):
    entries = {name: CacheEntry(tmp_path / name) for name in ("busy", "old", "new", "newer")}
    with entries["busy"].in_use(lambda: None):
        for age, entry in enumerate(reversed(entries.values())):
            entry.folder.mkdir()
            entry.content.write_bytes(os.urandom(MIB))
            entry.lock_file("use").touch()
            os.utime(entry.lock_file("use"), (time.time() - 100 * age,) * 2)
        bounded.measure(entries["old"])
        bounded.trim(tmp_path, int(3.5 * MIB))
    assert [name for name, entry in entries.items() if not entry.folder.exists()] == ["old"]
