"""Values as JSON. ASCII escapes keep arguments and paths that are not UTF-8 whole."""

import dataclasses
import json
import math
from typing import Any, TypeVar

from gridrun.spec.errors import Incompatible, InvalidInput
from gridrun.spec.version import VERSION

T = TypeVar("T")


def to_json(value: object) -> str:
    return _ENCODER.encode(value)


def encode(value: object) -> bytes:
    return to_json(value).encode("ascii")


def decode(data: bytes | str, shape: type[T]) -> T:
    """Read and check a value. Unknown fields are ignored, so that a newer peer may add some."""
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not JSON: {error}.") from error
    return checked(value, shape)


def encode_request(value: object) -> bytes:
    """Without the fields that have their defaults, so that an older server may lack those."""
    return _SPARSE_ENCODER.encode(value).encode("ascii")


def decode_request(data: bytes, shape: type[T]) -> T:
    """As `decode`, but an unknown field is refused: to ignore it would not do what was asked."""
    try:
        value = json.loads(data, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"This is not JSON: {error}.") from error
    result = checked(value, shape)
    if (unknown := _unknown_field(value, result)) is not None:
        raise Incompatible(
            f"The server, gridrun {VERSION}, does not know {unknown[:60]!a}. "
            "Leave that out, or upgrade the server."
        )
    return result


def checked(value: object, shape: type[T]) -> T:
    import msgspec

    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InvalidInput(f"A value has the wrong type: {error}.") from error


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _fields_given(value: Any) -> dict[str, Any]:
    return {
        field.name: given
        for field in dataclasses.fields(value)
        if (given := getattr(value, field.name)) != field.default
        and (field.default_factory is dataclasses.MISSING or given != field.default_factory())
    }


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is not finite")
    return number


def _unknown_field(sent: object, read: object) -> str | None:
    pairs: list[tuple[object, object]] = []
    if isinstance(sent, dict) and dataclasses.is_dataclass(read):
        known = _fields(read)
        if unknown := [name for name in sent if name not in known]:
            return str(unknown[0])
        pairs = [(value, known[name]) for name, value in sent.items()]
    elif isinstance(sent, list) and isinstance(read, list | tuple):
        pairs = [pair for pair in zip(sent, read, strict=False) if isinstance(pair[0], dict)]
    return next((name for pair in pairs if (name := _unknown_field(*pair)) is not None), None)


_SPARSE_ENCODER = json.JSONEncoder(default=_fields_given, separators=(",", ":"), allow_nan=False)
_ENCODER = json.JSONEncoder(default=_fields, separators=(",", ":"), allow_nan=False)
