"""The OpenAPI document."""

from typing import Any

from fastapi import FastAPI


def describe_api(app: FastAPI) -> None:
    """Has the document say what FastAPI cannot see."""


def shapes(gives: object, *, takes: type | None = None) -> dict[str, Any]:
    """A public route's `openapi_extra`. The types become schemas when the document is asked for."""
    return {"x-shapes": (gives, takes)}
