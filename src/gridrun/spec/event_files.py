"""TensorBoard's event files: records with checksums, each of which holds a protocol buffer.

The field numbers are those of TensorFlow's event.proto, summary.proto and tensor.proto.
"""

import functools
import struct
from collections.abc import Iterator

HEADER = 12  # a record's length, and the checksum of that
FOOTER = 4  # the checksum of its content
CRC_MASK = 0xA282EAD8

EVENT_STEP, EVENT_SUMMARY = 2, 5
SUMMARY_VALUE = 1
TAG, SIMPLE_VALUE = 1, 2

_TENSOR, _METADATA = 8, 9
_DTYPE, _SHAPE, _CONTENT = 1, 2, 4
_HALF, _BFLOAT16 = 19, 14
# For each numeric dtype: its layout, and the field that has its value where there is no content.
_DTYPES = {
    1: ("<f", 5),
    2: ("<d", 6),
    3: ("<i", 7),
    4: ("<B", 7),
    5: ("<h", 7),
    6: ("<b", 7),
    9: ("<q", 10),
    10: ("<?", 11),
    _BFLOAT16: ("<H", 13),
    17: ("<H", 7),
    _HALF: ("<e", 13),
    22: ("<I", 16),
    23: ("<Q", 17),
}


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.endswith((".profile-empty", ".sagemaker-uploaded"))


def checksum(data: bytes) -> bytes:
    """CRC-32C, masked as records have it."""
    table, crc = crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + CRC_MASK) & 0xFFFFFFFF).to_bytes(4, "little")


@functools.lru_cache(maxsize=4096)
def length_in(header: bytes) -> int | None:
    """None if these bytes are not the start of a record."""
    return int.from_bytes(header[:8], "little") if checksum(header[:8]) == header[8:] else None


def fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's number and bytes. Raises ValueError for what is no protocol buffer."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            end = _varint(message, at)[1]
        elif key & 7 == 2:
            size, at = _varint(message, at)
            end = at + size
        elif key & 7 in (1, 5):
            end = at + (8 if key & 7 == 1 else 4)
        else:
            raise ValueError("unknown wire type")
        if end > len(message):
            raise ValueError("a field is cut off")
        yield key >> 3, message[at:end]
        at = end


def integer(field: bytes) -> int:
    number = _varint(field, 0)[0] & (1 << 64) - 1
    return number - (1 << 64) if number >> 63 else number


def scalar_in(value: bytes) -> tuple[str, float] | None:
    """The tag and number of one of a summary's values, unless it is an image or the like."""
    parts = dict(fields(value))
    tag = parts.get(TAG, b"").decode(errors="replace")
    if len(simple := parts.get(SIMPLE_VALUE, b"")) == 4:
        return tag, struct.unpack("<f", simple)[0]
    plugin = _first(_first(parts.get(_METADATA, b"")))
    if _TENSOR not in parts or plugin not in (b"", b"scalars"):
        return None
    number = _number_in(dict(fields(parts[_TENSOR])))
    return None if number is None else (tag, number)


def _number_in(tensor: dict[int, bytes]) -> float | None:
    dtype = integer(tensor.get(_DTYPE, b"\0"))
    sizes = [_first(size) for number, size in fields(tensor.get(_SHAPE, b"")) if number == 2]
    if dtype not in _DTYPES or any(size != b"\1" for size in sizes):
        return None
    layout, field = _DTYPES[dtype]
    size = struct.calcsize(layout)
    data = tensor.get(_CONTENT) or tensor.get(field) or bytes(size)
    if not tensor.get(_CONTENT) and layout not in ("<f", "<d"):
        data = integer(data).to_bytes(8, "little", signed=True)[:size]
    if len(data) != size:
        return None
    if dtype == _BFLOAT16:  # the upper half of a float
        layout, data = "<f", bytes(2) + data
    return float(struct.unpack(layout, data)[0])


def _first(message: bytes) -> bytes:
    return dict(fields(message)).get(1, b"")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[at : at + 10]:
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return number, at + shift // 7
    raise ValueError("a number is cut off")


@functools.cache
def crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table
