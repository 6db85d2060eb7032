"""A snapshot as a read-only FUSE file system, whose bytes are fetched as they are read."""

from gridrun.snapshots.lazy.mount import LazyMount

__all__ = ["LazyMount"]
