"""The data that is stored: random bytes, so that no tool gains by compressing or sharing them."""

import os
import random
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

SMALL = (2_000, 30_000)
TINY = (100, 1_000)  # a million SMALL files, stored and attached, would take 52 GB

_PER_FOLDER = 500
_BLOCK = 1_000_000


class Sources:
    """Makes each folder once, so a kept `root` spares later runs the wait."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def tree(self, files: int, sizes: tuple[int, int] = SMALL) -> Path:
        def fill(folder: Path) -> None:
            lengths = random.Random(0)
            for number, name in enumerate(_names(files)):
                if number % _PER_FOLDER == 0:
                    (folder / name).parent.mkdir()
                with open(f"{folder}/{name}", "wb", buffering=0) as file:
                    file.write(os.urandom(lengths.randint(*sizes)))

        return self._made(f"tree-{files}-{sizes[1]}", fill)

    def flat(self, files: int) -> Path:
        """Hard links to the files of the TINY tree, all in one folder."""
        tree = self.tree(files, TINY)

        def fill(folder: Path) -> None:
            for name in _names(files):
                os.link(f"{tree}/{name}", f"{folder}/{os.path.basename(name)}")

        return self._made(f"flat-{files}", fill)

    def one_file(self, size: int) -> Path:
        def fill(folder: Path) -> None:
            with open(folder / "large.bin", "wb") as file:
                for offset in range(0, size, _BLOCK):
                    file.write(os.urandom(min(_BLOCK, size - offset)))

        return self._made(f"file-{size}", fill)

    def _made(self, name: str, fill: Callable[[Path], None]) -> Path:
        folder, draft = self._root / name, self._root / f"{name}.draft"
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            fill(draft)
            draft.rename(folder)
        return folder


def change_one_percent(folder: Path) -> None:
    """Give every hundredth file new bytes."""
    for number, path in enumerate(_files(folder)):
        if number % 100 == 0:
            Path(path).write_bytes(os.urandom(os.path.getsize(path)))


def warm(folder: Path) -> None:
    """Bring it into the page cache, so that no tool pays for being first."""
    for path in _files(folder):
        with open(path, "rb", buffering=0) as file:
            while file.read(2**16):
                pass


def chill(folder: Path) -> None:
    """Take its bytes out of the page cache, which may not hold a large source whole."""
    os.sync()
    for path in _files(folder):
        descriptor = os.open(path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def _names(files: int) -> Iterator[str]:
    return (f"{number // _PER_FOLDER:04}/{number:07}.bin" for number in range(files))


def _files(folder: Path) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            yield from _files(Path(entry.path)) if entry.is_dir() else (entry.path,)
