"""The OpenAPI document. Routes read and write their own JSON, so FastAPI cannot see its shapes."""

import copy
import functools
from typing import Any, TypedDict

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute, iter_route_contexts

_SHAPES = "x-shapes"
_REFERENCE = "#/components/schemas/{name}"
_DESCRIPTION = "Fields and routes may be added. A request with an unknown field is refused."
_TAGS = {"user": "users"}
_ERRORS = {
    "4XX": "Refused: 401 for the key, 403 for the role, 404 for what is absent or not yours to "
    "see, 409 for the present state, 413 for the size, 400 or 422 for the input, 429 for too "
    "many wrong keys.",
    "5XX": "503: the database or the store is away, and the same request may work later. "
    "500: a fault in the server.",
}


class Error(TypedDict):
    """`error` is the kind, such as NotFound. `message` is for people."""

    error: str
    message: str


def shapes(gives: object, *, takes: type | None = None) -> dict[str, Any]:
    """A public route's `openapi_extra`. The types become schemas when the document is asked for.

    `bytes` stands for a body that is not JSON, and None for the answer `null`.
    """
    return {_SHAPES: (gives, takes)}


def describe_api(app: FastAPI) -> None:
    """Has the document say what FastAPI cannot see."""
    app.openapi = functools.cache(lambda: _document(app))  # type: ignore[method-assign]


def _document(app: FastAPI) -> dict[str, Any]:
    from msgspec.json import schema_components

    routes = [
        route
        for context in iter_route_contexts(app.routes)
        if isinstance(route := context.original_route, APIRoute) and context.include_in_schema
    ]
    declared = [(route.openapi_extra or {}).get(_SHAPES, (Any, None)) for route in routes]
    types = list(dict.fromkeys([Error, *(one for pair in declared for one in pair)]))
    schemas, components = schema_components(types, schema_hook=_any_value, ref_template=_REFERENCE)
    schema_of = dict(zip(types, schemas, strict=True))

    def content(shape: object) -> dict[str, Any]:
        if shape is bytes:
            return {"content": {"application/octet-stream": {}}}
        return {"content": {"application/json": {"schema": schema_of[shape]}}}

    document = get_openapi(
        title=app.title,
        version=app.version,
        description=_DESCRIPTION,
        routes=[_for_document(route) for route in routes],
    )
    errors = {code: {"description": text, **content(Error)} for code, text in _ERRORS.items()}
    for route, (gives, takes) in zip(routes, declared, strict=True):
        for method in route.methods or ():
            operation = document["paths"][route.path_format][method.lower()]
            operation["responses"] = {"200": {"description": "Done.", **content(gives)}, **errors}
            if takes is not None:
                operation["requestBody"] = {"required": True, **content(takes)}
                if reference := schema_of[takes].get("$ref"):
                    components[reference.rpartition("/")[2]]["additionalProperties"] = False
            for parameter in operation.get("parameters", ()):
                parameter["schema"] = _without_null(parameter["schema"])
    bearer = {"type": "http", "scheme": "bearer", "description": "From `grid keys create`."}
    own = document.get("components", {}).get("schemas", {})
    kept = {name: schema for name, schema in own.items() if not name.endswith("ValidationError")}
    document["components"] = {"schemas": kept | components, "securitySchemes": {"key": bearer}}
    document["security"] = [{"key": []}]
    return document


def _any_value(kind: type) -> dict[str, Any]:
    if kind is not object:
        raise NotImplementedError(kind)
    return {"description": "Any value."}


def _for_document(route: APIRoute) -> APIRoute:
    """Generated clients name a method for the id, and a class for the tag."""
    shown = copy.copy(route)
    noun = route.path.removeprefix("/api/v1/").partition("/")[0]
    shown.operation_id = route.operation_id or route.name
    shown.tags = route.tags or [_TAGS.get(noun, noun)]
    shown.summary = route.summary or route.name.replace("_", " ").capitalize()
    shown.openapi_extra = {k: v for k, v in (route.openapi_extra or {}).items() if k != _SHAPES}
    return shown


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    """A parameter can be left out, but a URL has no way to say null."""
    others = [one for one in schema.get("anyOf", ()) if one != {"type": "null"}]
    if len(others) != 1:
        return schema
    return {**others[0], **{key: value for key, value in schema.items() if key != "anyOf"}}
