"""Mounts a lazy snapshot, inside a mount namespace, for another process to serve."""

import os
from collections.abc import Callable

from gridrun.agent import mount_calls as calls

_DEVICE = "/dev/fuse"
# The two folders at the root of what gridrun.snapshots.lazy serves.
_TREE, _EMPTY = "tree", "empty"


def why_no_device() -> str | None:
    try:
        os.close(os.open(_DEVICE, os.O_RDWR))
    except FileNotFoundError:
        return f"there is no {_DEVICE} (load the fuse module, or give the container that device)"
    except OSError as error:
        return f"this user cannot open {_DEVICE} ({error.strerror})"
    return None


def mount(folder: str, hand_over: Callable[[int], None]) -> None:
    """Show a snapshot at `folder`. Waits for its server, and changes the working folder."""
    try:
        device = connect(folder)
        try:
            hand_over(device)
        finally:
            os.close(device)  # so that reads fail, and do not hang, once the server is gone
        os.chdir(folder)
        _cover(folder)
    except OSError as error:
        message = f"Cannot make a lazy mount at {folder}: {error.strerror}."
        raise OSError(error.errno, message) from None


def connect(folder: str) -> int:
    """Mount FUSE at `folder`. The kernel wants the device opened in the same user namespace."""
    device = os.open(_DEVICE, os.O_RDWR)
    owner = f"user_id={os.geteuid()},group_id={os.getegid()}"
    options = f"fd={device},rootmode=40000,{owner},allow_other,default_permissions"
    try:
        calls.mount_read_only("fuse.gridrun", folder, options)
    except OSError:
        os.close(device)
        raise
    return device


def _cover(folder: str) -> None:
    # Python's open() makes an ioctl, which FUSE sends to the server and overlayfs answers itself.
    # A read-only overlay needs two layers, and keeps inode numbers if one file system has both.
    try:
        calls.mount_read_only("overlay", folder, f"lowerdir={_TREE}:{_EMPTY}")
    except OSError:  # as in a user namespace before Linux 5.11
        tree = calls.copy_tree(_TREE)
        try:
            calls.attach(tree, folder)
        finally:
            os.close(tree)
