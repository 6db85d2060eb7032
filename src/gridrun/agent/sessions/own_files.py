"""Writes gridrun's files in a home folder, where the user may have left anything in their place."""

import os
from pathlib import Path

from gridrun.spec.host import remove_tree


def make_folder(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        path.unlink()
    path.mkdir(parents=True, exist_ok=True)


def write_if_other(path: Path, text: str, mode: int = 0o644) -> None:
    """A file that stays as it was costs the next save nothing."""
    content = os.fsencode(text)
    is_plain = path.is_file() and not path.is_symlink()
    if not (is_plain and path.stat().st_mode & 0o777 == mode and path.read_bytes() == content):
        remove_tree(path)
        path.write_bytes(content)
        path.chmod(mode)
