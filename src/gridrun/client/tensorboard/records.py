"""Makes the records of an event file."""

import time
from struct import pack

import numpy as np
from numpy.typing import NDArray

from gridrun.spec.event_files import (
    CRC_MASK,
    EVENT_SUMMARY,
    SIMPLE_VALUE,
    SUMMARY_VALUE,
    TAG,
    checksum,
    crc_table,
)

_FILE_VERSION = 3
_LARGEST_STEP = 2.0**62


def opening() -> bytes:
    return record(_now() + field(_FILE_VERSION, b"brain.Event:2"))


def scalars(tag: str, steps: NDArray[np.float64], values: NDArray[np.float64]) -> bytes:
    """One record for each point. All have one length, so a million checksums are made together."""
    value = field(TAG, tag.encode()) + bytes([SIMPLE_VALUE << 3 | 5]) + bytes(4)
    event = _now() + b"\x10" + bytes(10) + field(EVENT_SUMMARY, field(SUMMARY_VALUE, value))
    rows = np.tile(np.frombuffer(record(event), np.uint8), (len(steps), 1))
    content = rows[:, 12:-4]
    whole = np.rint(steps.clip(-_LARGEST_STEP, _LARGEST_STEP)).astype(np.int64).view(np.uint64)
    for place in range(10):  # a varint may be longer than it needs to be
        content[:, 10 + place] = whole >> np.uint64(7 * place) & np.uint64(0x7F)
    content[:, 10:19] |= 0x80
    with np.errstate(over="ignore"):
        content[:, -4:] = values.astype("<f4").view(np.uint8).reshape(-1, 4)
    table, crc = np.array(crc_table(), np.uint32), np.full(len(rows), 0xFFFFFFFF, np.uint32)
    for column in content.T:
        crc = table[crc.astype(np.uint8) ^ column] ^ crc >> 8
    masked = (~crc >> 15 | ~crc << 17) + np.uint32(CRC_MASK)
    rows[:, -4:] = masked.astype("<u4").view(np.uint8).reshape(-1, 4)
    return rows.tobytes()


def record(event: bytes) -> bytes:
    length = pack("<Q", len(event))
    return length + checksum(length) + event + checksum(event)


def field(number: int, content: bytes) -> bytes:
    head, size = bytearray([number << 3 | 2]), len(content)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + content


def _now() -> bytes:
    return b"\x09" + pack("<d", time.time())
