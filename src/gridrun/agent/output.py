"""Carries a command's output to its log, hiding secrets on the way."""

import contextlib
import os
import re
import select
import time
from collections.abc import Iterator, Sequence

_MASK = b"********"
# Hiding a value such as `1` would garble the log, and show where it was.
_SHORTEST_SECRET = 6
_MOST_IN_A_PIPE = 64
_HALF_A_PIPE = 1 << 15
_GATHER_SECONDS = 0.001
_STREAK = 20


class Masker:
    """Hides each secret in a stream, however the stream is cut."""

    def __init__(self, secrets: Sequence[bytes]) -> None:
        long_enough = (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
        self._secrets = sorted(long_enough, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What is safe to write. The rest, which may be how a secret starts, waits for more."""
        if not self._secrets:
            return data
        data = self._held + data
        parts, done, undecided = [], 0, self._undecided(data, 0)
        # Looking for plain bytes is many times faster than the pattern.
        for match in self._pattern.finditer(data) if any(s in data for s in self._secrets) else ():
            if match.start() >= undecided:  # it may be the start of a longer secret
                break
            parts += [data[done : match.start()], _MASK]
            done = match.end()
            if done > undecided:
                undecided = self._undecided(data, done)
        self._held = data[undecided:]
        return b"".join([*parts, data[done:undecided]])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return held and self._pattern.sub(_MASK, held)

    def _undecided(self, data: bytes, start: int) -> int:
        return min(_where_it_may_start(secret, data, start) for secret in self._secrets)


def hidden(text: str, secrets: Sequence[str]) -> str:
    """For what the agent says itself: a reason, a note or a line of a log."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(os.fsencode(secret)) >= _SHORTEST_SECRET:
            text = text.replace(secret, _MASK.decode())
    return text


class Output:
    """A pipe, or a terminal for programs that would keep their output back from a pipe."""

    def __init__(self, logs: Sequence[str], *, secrets: Sequence[str], terminal: bool) -> None:
        self._logs = [os.open(log, os.O_WRONLY | os.O_APPEND) for log in logs]
        self._masker = Masker([os.fsencode(secret) for secret in secrets])
        self._reading, self._writing = _terminal() if terminal else os.pipe()
        self._room = 0 if terminal else _HALF_A_PIPE  # a terminal holds too little to wait
        self._read_at, self._streak = 0.0, 0

    def fileno(self) -> int:
        return self._reading

    @contextlib.contextmanager
    def writing_end(self) -> Iterator[int]:
        try:
            yield self._writing
        finally:
            os.close(self._writing)

    def pump(self) -> bool:
        """Move what has come. False, and closed, once every writer is gone."""
        try:
            data = os.read(self._reading, 1 << 16)
        except OSError:  # how a terminal says that
            data = b""
        if data:
            self._write(self._masker.feed(data))
            self._let_it_gather(len(data))
        else:
            self._close()
        return bool(data)

    def drain(self, *, close: bool) -> bool:
        """Move all that was written until now. True if it is still open."""
        for _ in range(_MOST_IN_A_PIPE):
            if not select.select([self], [], [], 0)[0]:
                break
            if not self.pump():
                return False
        if close:
            self._close()
        return not close

    def _let_it_gather(self, size: int) -> None:
        """A write that has to wake its reader costs the writer several times as much."""
        is_stream = time.monotonic() - self._read_at < _GATHER_SECONDS
        self._streak = self._streak + 1 if is_stream else 0
        if self._streak > _STREAK and size < self._room:
            time.sleep(_GATHER_SECONDS)
        self._read_at = time.monotonic()

    def _write(self, data: bytes) -> None:
        for log in self._logs:
            rest = data
            with contextlib.suppress(OSError):  # a full disk loses log lines, not the training
                while rest:
                    rest = rest[os.write(log, rest) :]

    def _close(self) -> None:
        self._write(self._masker.flush())
        for descriptor in (self._reading, *self._logs):
            os.close(descriptor)


def _terminal() -> tuple[int, int]:
    import termios
    import tty

    try:
        reading, writing = os.openpty()
    except OSError:
        return os.pipe()
    tty.setraw(writing)  # or each \n would become \r\n
    termios.tcsetwinsize(writing, (24, 100))
    return reading, writing


def _where_it_may_start(secret: bytes, data: bytes, start: int) -> int:
    start = max(start, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return start
        start += 1
    return len(data)
