"""Copies all but the scalars out of the event files among an Experiment's artifacts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gridrun.client.api import Client
from gridrun.client.tensorboard import records
from gridrun.snapshots.entries import Entry, Kind
from gridrun.snapshots.reader import Snapshot
from gridrun.spec.event_files import (
    EVENT_STEP,
    EVENT_SUMMARY,
    FOOTER,
    HEADER,
    SUMMARY_VALUE,
    TAG,
    fields,
    is_event_file,
    length_in,
    scalar_in,
)

_WALL_TIME = 1
# A graph, a meta graph and a run's metadata. A session's start would purge others' points.
_OTHERS_KEPT = {4, 8, 9}


@dataclass
class _Copied:
    size: int = 0  # of the whole records that were dealt with
    hash: bytes | None = None


class Media:
    def __init__(self, client: Client, experiment: str) -> None:
        self._client = client
        self._experiment = experiment
        self._snapshots: dict[int, str] = {}  # by node
        self._files: dict[tuple[int, bytes], _Copied] = {}
        self._folders: dict[bytes, str] = {}  # in which each tag was first seen

    def news(self) -> Iterator[bytes]:
        for one in self._client.artifact_sets(self._experiment):
            if self._snapshots.get(one["node"]) == one["snapshot"]:
                continue
            with Snapshot.opened(self._client.depot, one["snapshot"]) as snapshot:
                for entry in list(filter(_is_of_events, snapshot.manifest.entries())):
                    copied = self._files.setdefault((one["node"], entry.path), _Copied())
                    if copied.hash != entry.hash:
                        folder = entry.name.rpartition("/")[0].rpartition("/")[2]
                        for record in _records_after(snapshot, entry, copied):
                            if kept := self._without_scalars(record, folder):
                                yield kept
                        copied.hash = entry.hash
            self._snapshots[one["node"]] = one["snapshot"]

    def _without_scalars(self, record: bytes, folder: str) -> bytes:
        try:
            event = dict(fields(record[HEADER:-FOOTER]))
            if EVENT_SUMMARY not in event:
                return b"" if _OTHERS_KEPT.isdisjoint(event) else record
            values = [value for _, value in fields(event[EVENT_SUMMARY])]
            kept = [self._tagged(value, folder) for value in values if scalar_in(value) is None]
        except ValueError:
            return b""
        if not kept or kept == values:
            return record if kept else b""
        time = b"\x09" + event.get(_WALL_TIME, bytes(8))
        step = b"\x10" + event.get(EVENT_STEP, b"\0")
        summary = b"".join(records.field(SUMMARY_VALUE, value) for value in kept)
        return records.record(time + step + records.field(EVENT_SUMMARY, summary))

    def _tagged(self, value: bytes, folder: str) -> bytes:
        """Keeps `validation` apart from `train`, but not `rank1` from `rank0`."""
        tag, kind = dict(fields(value)).get(TAG, b""), re.sub("[0-9]+", "", folder)
        if self._folders.setdefault(tag, kind) == kind or tag.startswith(b"_hparams_"):
            return value
        # Of a field that comes twice, the last counts.
        return value + records.field(TAG, f"{folder or '.'}/".encode(errors="replace") + tag)


def _is_of_events(entry: Entry) -> bool:
    return entry.kind == Kind.FILE and is_event_file(entry.name.rpartition("/")[2])


def _records_after(snapshot: Snapshot, entry: Entry, copied: _Copied) -> Iterator[bytes]:
    """As far as the file is whole and sound."""
    to_skip, data = copied.size, bytearray()
    for block in snapshot.read_file(entry):
        data += block[to_skip:]
        to_skip = max(0, to_skip - len(block))
        while len(data) >= HEADER:
            if (length := length_in(bytes(data[:HEADER]))) is None:
                return
            if len(data) < (size := HEADER + length + FOOTER):
                break
            yield bytes(data[:size])
            del data[:size]
            copied.size += size
