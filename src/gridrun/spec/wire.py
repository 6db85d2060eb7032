"""Values as JSON. ASCII escapes keep arguments and paths that are not UTF-8 whole."""

import dataclasses
import json
from typing import Any, TypeVar

from gridrun.spec.errors import InvalidInput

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


def checked(value: object, shape: type[T]) -> T:
    import msgspec

    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"A value has the wrong type: {error}.") from error


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


_ENCODER = json.JSONEncoder(default=_fields, separators=(",", ":"), allow_nan=False)
