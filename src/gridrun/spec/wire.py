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
    import msgspec

    try:
        return msgspec.convert(json.loads(data), shape)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InvalidInput(f"This is not a valid {shape.__name__}: {error}.") from error


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


_ENCODER = json.JSONEncoder(default=_fields, separators=(",", ":"), allow_nan=False)
