"""The one line that gridrun puts into the user's ssh config. Every other byte stays."""

import codecs
import os
import re
import shutil
import stat
import tempfile
from pathlib import Path

from gridrun.spec.errors import Refused

_BLOCK = re.compile(rb"\s*(host|match)[\s=]", re.IGNORECASE)


def line_for(included: Path) -> bytes:
    # Versions of ssh differ in which of these they expand in an Include.
    if found := re.search(r'[\x00-\x1f"\\%$*?\[]', str(included)):
        raise Refused(
            f"ssh cannot include a file with {found[0]!r} in its path. Set GRID_HOME to a folder "
            "with a plainer name, or use `grid session ssh`."
        )
    return b'Include "' + os.fsencode(included) + b'"'


def is_in(config: Path, line: bytes) -> bool:
    """Below a Host or a Match it would count only for that."""
    for one in _read(config).removeprefix(codecs.BOM_UTF8).splitlines():
        if one.strip() == line:
            return True
        if _BLOCK.match(one):
            break
    return False


def add(config: Path, line: bytes) -> None:
    try:
        if is_in(config, line):
            return
        if b"\0" in (old := _read(config)):
            raise Refused(f"{config} is not text that ssh can read. Save it as UTF-8.")
        mark, rest = _without(old, line)
        ending = b"\r\n" if b"\r\n" in old else b"\n"
        config.parent.mkdir(mode=0o700, exist_ok=True)
        _write(config, mark + line + ending + rest)
    except OSError as error:
        raise Refused(
            f"Cannot change {config}: {error.strerror}. Put this line at its top yourself: "
            f"{os.fsdecode(line)}"
        ) from error


def remove(config: Path, line: bytes) -> None:
    try:
        if (old := _read(config)) != (new := b"".join(_without(old, line))):
            _write(config, new)
    except OSError as error:
        raise Refused(
            f"Cannot change {config}: {error.strerror}. Take this line out of it yourself: "
            f"{os.fsdecode(line)}"
        ) from error


def _read(config: Path) -> bytes:
    try:
        return config.read_bytes()
    except FileNotFoundError:
        return b""


def _without(text: bytes, line: bytes) -> tuple[bytes, bytes]:
    """Its byte order mark, and the rest."""
    mark = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
    lines = text.removeprefix(mark).splitlines(keepends=True)
    return mark, b"".join(one for one in lines if one.strip() != line)


def _write(config: Path, data: bytes) -> None:
    real = Path(os.path.realpath(config))
    status = real.stat() if real.exists() else None
    if status and not (stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IWUSR):
        raise PermissionError(None, "it is read-only")
    if status and (status.st_nlink > 1 or status.st_uid != os.geteuid() or os.path.ismount(real)):
        # A new file would not be this one. Growing it first keeps a full disk from cutting it.
        with open(real, "r+b") as file:
            file.seek(0, os.SEEK_END)
            file.write(b"\n" * (len(data) - status.st_size))
            file.seek(0)
            file.write(data)
            file.truncate()
        return
    descriptor, draft = tempfile.mkstemp(dir=real.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if status:
            shutil.copystat(real, draft)
            os.utime(draft)
        os.replace(draft, real)
    finally:
        Path(draft).unlink(missing_ok=True)
