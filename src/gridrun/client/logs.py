"""An Experiment's logs as a stream of bytes."""

import time
from collections.abc import Iterator

from gridrun.client.api import Client
from gridrun.spec.states import State

_POLL_SECONDS = 0.15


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
    """Blocks of a few MiB at most, cut anywhere. With `follow`, until the Experiment ends."""
    reached: dict[str, int] = {}
    while True:
        index = client.log_index(
            name, build=build, attempt=attempt, node=node, tail_lines=tail_lines
        )
        for part in index["parts"]:
            offset = reached.get(part["id"], part["start"])
            while offset < part["size"] and (
                block := client.read_log(name, part["id"], offset, part["size"] - offset)
            ):
                offset += len(block)
                yield block
            reached[part["id"]] = offset
        if index["finished"] or not follow:
            return
        tail_lines = None
        time.sleep(_POLL_SECONDS * (3 if index["experiment"]["state"] == State.QUEUED else 1))
