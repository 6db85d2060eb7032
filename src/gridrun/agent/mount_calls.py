"""The Linux system calls for namespaces and mounts that `os` lacks. Each raises OSError."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MS_SLAVE = 0x80000

_MS_RDONLY = 0x1
_MS_NOSUID_NODEV = 0x6
_MS_NOSUID_NODEV_NOEXEC = 0xE  # statvfs reports these with the same bits.
_MS_REMOUNT = 0x20
_MS_BIND = 0x1000
_MNT_DETACH = 0x2
_AT_FDCWD = -100
_AT_NO_AUTOMOUNT = 0x800
_AT_RECURSIVE = 0x8000
_OPEN_TREE_CLONE = 0x1
_MOVE_MOUNT_F_EMPTY_PATH = 0x4
_FS_CLOEXEC = 0x1
_FSCONFIG_SET_STRING = 1
_FSCONFIG_CMD_CREATE = 6
_PR_GET_DUMPABLE = 3
_PR_SET_DUMPABLE = 4
_CAPABILITY_VERSION_3 = 0x20080522

# glibc wraps these only from 2.36. Their numbers are the same on x86, Arm, POWER and RISC-V.
_NUMBERS = {"open_tree": 428, "move_mount": 429, "fsopen": 430, "fsconfig": 431, "fsmount": 432}


@functools.cache
def libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def unshare(flags: int) -> None:
    _call("unshare", flags)


def join(namespace: int, kind: int) -> None:
    _call("setns", namespace, kind)


def mount(path: str, flags: int) -> None:
    """Change the flags or the propagation of the mount at `path`."""
    _call("mount", None, path, None, flags, None)


def mount_read_only(kind: str, path: str, options: str) -> None:
    """Mount a new file system of this kind at `path`."""
    _call("mount", "gridrun", path, kind, _MS_RDONLY | _MS_NOSUID_NODEV, options)


def remount_read_only(path: str) -> None:
    # A user namespace may not clear the flags that it inherited. The kernel keeps the atime flags
    # by itself when none is given.
    inherited = os.statvfs(path).f_flag & _MS_NOSUID_NODEV_NOEXEC
    mount(path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | inherited)


def copy_tree(path: str, *, dir_fd: int = _AT_FDCWD, automount: bool = True) -> int:
    """A descriptor for a detached bind of `path` and of the mounts below it."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    return _call("open_tree", dir_fd, path, flags if automount else flags | _AT_NO_AUTOMOUNT)


def new_tmpfs() -> int:
    """A descriptor for a detached, empty tmpfs."""
    context = _call("fsopen", "tmpfs", _FS_CLOEXEC)
    try:
        _call("fsconfig", context, _FSCONFIG_SET_STRING, "mode", "755", 0)
        _call("fsconfig", context, _FSCONFIG_CMD_CREATE, None, None, 0)
        return _call("fsmount", context, _FS_CLOEXEC, 0)
    finally:
        os.close(context)


def attach(tree: int, path: str, *, dir_fd: int = _AT_FDCWD) -> None:
    _call("move_mount", tree, "", dir_fd, path, _MOVE_MOUNT_F_EMPTY_PATH)


def make_root(tree: int) -> None:
    """Make an attached mount the root and the working folder, and let go of the old root."""
    os.fchdir(tree)
    # pivot_root(2) describes this form: it stacks the old root on the new one.
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _MNT_DETACH)
    os.chdir("/")


@contextlib.contextmanager
def dumpable() -> Iterator[None]:
    before = _call("prctl", _PR_GET_DUMPABLE, 0, 0, 0, 0)
    _call("prctl", _PR_SET_DUMPABLE, 1, 0, 0, 0)
    try:
        yield
    finally:
        _call("prctl", _PR_SET_DUMPABLE, int(before == 1), 0, 0, 0)


def drop_capabilities() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _call("capset", header, (ctypes.c_uint32 * 6)())


def _call(name: str, *arguments: object) -> int:
    function = "syscall" if name in _NUMBERS else name
    if name in _NUMBERS:
        arguments = (_NUMBERS[name], *arguments)
    result: int = getattr(libc(), function)(*map(_to_c, arguments))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def _to_c(argument: object) -> object:
    if isinstance(argument, str):
        return os.fsencode(argument)
    return ctypes.c_long(argument) if isinstance(argument, int) else argument
