"""The few file-system habits that the client, the agent and the server share."""

import contextlib
import fcntl
import os
import resource
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

# sun_path holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH = 100


def try_lock(path: Path, *, patience: float = 0, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until it is closed, or None if another keeps it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + patience
    while True:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.01)


def is_locked(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def write_private(path: Path, data: bytes) -> None:
    """Replace `path` whole and durably with a file that only its owner can read."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    sync_path(path.parent)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def current_umask() -> int:
    # It can be read only by setting it. Another thread that creates a file just then gets 077.
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def current_limits() -> dict[str, int]:
    """The soft limits that a training script may need raised."""
    names = ("RLIMIT_NOFILE", "RLIMIT_STACK", "RLIMIT_CORE", "RLIMIT_MEMLOCK", "RLIMIT_NPROC")
    return {name: resource.getrlimit(getattr(resource, name))[0] for name in names}


def remove_tree(path: Path | str) -> None:
    """Remove a file or a tree if it is there, read-only folders too, following no link."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        shutil.rmtree(path, ignore_errors=True)
        folders = [os.fspath(path)]
        while folders:
            os.chmod(folder := folders.pop(), 0o700)
            with os.scandir(folder) as entries:
                folders += [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        shutil.rmtree(path)


@contextlib.contextmanager
def short_socket_path(path: Path) -> Iterator[str]:
    """A name for the socket `path` that `bind` and `connect` accept, however long `path` is."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="grid-") as folder:
        os.symlink(path.parent, f"{folder}/to")
        yield f"{folder}/to/{path.name}"
