"""Whether anyone has a file open for writing. Its times do not show that."""

import contextlib
import errno
import fcntl
import signal


def has_writer(descriptor: int) -> bool | None:
    """At this instant, a memory map included. None where the system will not say."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return None
    try:
        # A read lease is granted only if there is none. Its breaking must send a harmless signal.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    with contextlib.suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False
