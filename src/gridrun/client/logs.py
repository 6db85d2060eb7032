"""An Experiment's logs as a stream of bytes."""

import re
import time
from collections.abc import Iterator

from gridrun.client.api import Client
from gridrun.spec.states import State
from gridrun.spec.units import KIB

_POLL_SECONDS = 0.15
_LONGEST_HELD = 64 * KIB
# A progress bar draws its line anew after each carriage return.
_LINE = re.compile(rb"[^\r\n]*+(?:\r?\n|\r(?!\Z))")


def read_logs(
    client: Client,
    name: str,
    *,
    follow: bool = False,
    tail_lines: int | None = None,
    build: bool = False,
    attempt: int | None = None,
    node: int | None = None,
) -> Iterator[bytes]:
    """Blocks of a few MiB at most, cut anywhere. With `follow`, until the Experiment ends.

    Of a group, without a `node`, they are whole lines, each with a label that names its node.
    """
    reached: dict[str, int] = {}
    labelled: dict[str, Labelled] = {}
    while True:
        index = client.log_index(
            name, build=build, attempt=attempt, node=node, tail_lines=tail_lines
        )
        parts, is_last = index["parts"], index["finished"] or not follow
        is_group = node is None and any(part["node"] for part in parts)
        for part in parts:
            lines = labelled.setdefault(part["id"], Labelled(part["node"])) if is_group else None
            offset = reached.get(part["id"], part["start"])
            while offset < part["size"] and (
                block := client.read_log(name, part["id"], offset, part["size"] - offset)
            ):
                offset += len(block)
                yield lines.whole(block) if lines else block
            reached[part["id"]] = offset
            if lines and (is_last or part["attempt"] < parts[-1]["attempt"]):
                yield lines.rest()
        if is_last:
            return
        tail_lines = None
        time.sleep(_POLL_SECONDS * (3 if index["experiment"]["state"] == State.QUEUED else 1))


class Labelled:
    """One node's lines. The start of a line is held back, so that no other node's cuts into it."""

    def __init__(self, node: int) -> None:
        self._label = b"[node %d] " % node
        self._held = b""

    def whole(self, block: bytes) -> bytes:
        text, end = self._held + block, 0
        lines: list[bytes] = []
        while line := _LINE.match(text, end):
            lines += (self._label, line[0])
            end = line.end()
        self._held = text[end:]
        return b"".join(lines) + (self.rest() if len(self._held) > _LONGEST_HELD else b"")

    def rest(self) -> bytes:
        held, self._held = self._held, b""
        return held and self._label + held + b"\n"
