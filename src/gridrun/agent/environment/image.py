"""Carries what a build changed in a container's own file system to later containers."""

import hashlib
import json
import os
import re
import stat
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gridrun.spec.host import remove_tree, sync_path

# What is the container's and not the image's, and installers' downloads.
_LEFT_OUT = re.compile(r"/(proc|sys|dev|\.grid|var/cache/apt/archives/.*\.deb|.*/\.cache/(pip|uv))")


class _State(NamedTuple):
    mode: int
    owner: tuple[int, int]
    size: int = 0
    written: int = 0
    changed: int = 0


@dataclass(frozen=True)
class Image:
    name: str
    placed_ns: int  # a time before the container was made, and after its image was
    roots: tuple[str, ...] = ("/",)  # the others stand in for folders that cannot be written to

    def identity(self) -> list[object]:
        return [self.name, os.getuid(), self.roots, os.access("/", os.W_OK)]

    def fingerprint(self) -> str:
        """Differs once the name stands for other files. Ask before a build changes any.

        Runtimes and GPU drivers add links and files to each container, which do not count.
        """
        files = [
            (path, state.size, state.written)
            for path, state in self._pristine.items()
            if stat.S_ISREG(state.mode) and state.written < self.placed_ns
        ]
        return hashlib.sha256(json.dumps(sorted(files)).encode()).hexdigest()

    def save_changes(self, folder: Path) -> None:
        """Those since `fingerprint`."""
        before, now = self._pristine, dict(self._scan())
        changed = sorted(path for path, state in now.items() if state != before.get(path))
        with tarfile.open(folder / "changed.tar", "w") as archive:
            for path in changed:
                archive.add(path, recursive=False)
        (folder / "removed.json").write_text(json.dumps(sorted(before.keys() - now.keys())))
        for name in ("changed.tar", "removed.json"):
            sync_path(folder / name)

    def apply_changes(self, folder: Path) -> None:
        mounts = _mount_points()

        def is_ours(path: str) -> bool:
            """Another Run may have a mount where the build had none."""
            way = map(str, (path, *Path(path).parents))
            return next(one for one in way if one in mounts or one in self.roots) in self.roots

        def making_room(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
            for member in archive:
                if is_ours(path := f"/{member.name}"):
                    if not (member.isdir() and os.path.isdir(path) and not os.path.islink(path)):
                        remove(path)
                    yield member

        def remove(path: str) -> None:
            if not any(f"{point}/".startswith(f"{path}/") for point in mounts):
                remove_tree(path)

        # The deepest go first, while each path still leads where it did.
        for path in reversed(json.loads((folder / "removed.json").read_bytes())):
            if is_ours(path) and os.path.realpath(parent := os.path.dirname(path)) == parent:
                remove(path)
        with tarfile.open(folder / "changed.tar") as archive:
            archive.extraction_filter = lambda member, _: member  # links and modes as they were
            archive.extractall("/", making_room(archive), numeric_owner=True)

    @cached_property
    def _pristine(self) -> Mapping[str, _State]:
        return dict(self._scan())

    def _scan(self) -> Iterator[tuple[str, _State]]:
        mounts, folders = _mount_points(), list(self.roots)
        while folders:
            try:
                entries = list(os.scandir(folders.pop()))
            except OSError:
                continue  # nor can a build have changed it
            for entry in entries:
                if entry.path in mounts or _LEFT_OUT.fullmatch(entry.path):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError:
                    continue
                mode, owner = status.st_mode, (status.st_uid, status.st_gid)
                if stat.S_ISDIR(mode):
                    folders.append(entry.path)
                    yield entry.path, _State(mode, owner)
                elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                    times = (status.st_mtime_ns, status.st_ctime_ns)
                    yield entry.path, _State(mode, owner, status.st_size, *times)


def _mount_points() -> set[str]:
    from gridrun.agent.namespace import mount_points

    return set(mount_points())
