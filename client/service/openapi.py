"""The OpenAPI document, from the routes and their types."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any, get_args

import msgspec
from msgspec import Struct

from client.service.bodies import MAX_BODY, PLACEMENT, Problem
from client.service.routes import ROUTES, Route
from retrieval.query import LISTS_ONLY
from retrieval.support.docstrings import field_docs

_INTRODUCTION = (
    "Every example is safe to try, and each route's *Schema* describes all of its fields. "
    "If the service has a read key, the examples use real items once you have given it under *Authorize*."
)
_REFUSALS = {
    400: "The request is malformed or past a limit.",
    401: "The key is missing or wrong.",
    403: "The key may not write, or writes are off.",
    408: "The body came too slowly.",
    413: f"The body is over {MAX_BODY >> 20} MiB.",
    501: "The route needs a bundle, and the service has only Triton.",
    503: "The service is busy, or the store or Triton is out of reach. Send it again after `Retry-After` seconds.",
}
_PROBES = {
    "/healthz": ("Whether the process is alive.", "application/json"),
    "/readyz": ("Whether it can answer queries.", "application/json"),
    "/metrics": ("Metrics, for Prometheus.", "text/plain"),
}
_PLACEMENT = {
    "name": "placement",
    "in": "query",
    "description": "Where the items will be shown. The metrics count answers and their events by it.",
    "schema": {"type": "string", "pattern": f"^{PLACEMENT}$"},
    "example": "home",
}


def document(items: Sequence[str] = ()) -> dict[str, Any]:
    """The document, ready to be written as JSON. Its examples ask about these `items`, or else about made-up ones."""
    schemas, components = _schemas()
    examples = _examples(list(items) or ["1001", "1002", "1003"])
    paths = {path: {"post": _operation(path, route, schemas, examples[path])} for path, route in ROUTES.items()}
    for path, (summary, media_type) in _PROBES.items():
        replies = {
            "200": {"description": "OK", "content": {media_type: {}}},
            "503": _reply("Not ready.", schemas[Problem]),
        }
        paths[path] = {"get": {"operationId": path[1:], "summary": summary, "tags": ["probes"], "responses": replies}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Polyrec", "version": version("polyrec"), "description": _INTRODUCTION},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _examples(items: list[str]) -> dict[str, dict[str, Any]]:
    """A body for each route. None changes an item or a real user, so a batch to write is empty."""
    return {
        "/v1/recommend": {"history": items, "k": 10},
        "/v1/rows": {"history": items, "rows": 4, "per_row": 10},
        "/v1/similar": {"item": items[0], "k": 10},
        "/v1/rank": {"candidates": items},
        "/v1/search": {"text": items[0], "k": 10},
        "/v1/attributes": {},
        "/v1/audience": {"items": items[:1], "k": 10},
        "/v1/events": {"events": []},
        "/v1/items": {"items": []},
        "/v1/withdraw": {"items": []},
        "/v1/restore": {"items": []},
        "/v1/merge": {"source": "polyrec-example-user", "into": "polyrec-example-user"},
        "/v1/forget": {"user": "polyrec-example-user"},
    }


@cache
def _schemas() -> tuple[dict[type, Any], dict[str, Any]]:
    """A reference for each type that a route takes or gives, and by name the schemas that those lead to."""
    bodies = [route.takes for route in ROUTES.values()]
    replies: list[type[Struct]] = [Problem, *(route.gives for route in ROUTES.values())]
    references, components = msgspec.json.schema_components(
        bodies + replies, ref_template="#/components/schemas/{name}"
    )
    components["Recommendation"]["properties"]["score"]["type"] = ["number", "null"]  # JSON has no −inf.
    for kind in _structs_in(bodies + replies):
        _describe(components[kind.__name__], kind)
    for kind in _structs_in(bodies):
        _move_defaults_to_descriptions(components[kind.__name__])
    # A query for a home page inherits these fields from that for a list, and refuses them.
    for name in LISTS_ONLY:
        del components["RowsQuery"]["properties"][name]
    return dict(zip(bodies + replies, references, strict=True)), components


def _structs_in(annotations: Iterable[Any]) -> set[type[Struct]]:
    """The structs that are among the `annotations` or inside them, at any depth."""
    structs: set[type[Struct]] = set()
    for annotation in annotations:
        if isinstance(annotation, type) and issubclass(annotation, Struct):
            structs.add(annotation)
            structs |= _structs_in(field.type for field in msgspec.structs.fields(annotation))
        structs |= _structs_in(get_args(annotation))
    return structs


def _describe(schema: dict[str, Any], kind: type[Struct]) -> None:
    """Give each field in the `schema` of a struct its docstring as its description."""
    docs = field_docs(kind)
    for name, field in schema.get("properties", {}).items():
        field["description"] = docs[name]


def _move_defaults_to_descriptions(schema: dict[str, Any]) -> None:
    """Move each default into its description. Generators of clients take a field with a default for a required one."""
    for field in schema.get("properties", {}).values():
        default = field.pop("default", None)
        if default:
            field["description"] += f" The default is `{default}`."


def _operation(path: str, route: Route, schemas: dict[Any, Any], example: dict[str, Any]) -> dict[str, Any]:
    """Describe one route under /v1. Its summary is the docstring of its function."""
    body = {"application/json": {"schema": schemas[route.takes], "example": example}}
    refusals = {str(status): _reply(why, schemas[Problem]) for status, why in _REFUSALS.items()}
    fields = field_docs(route.takes)
    return {
        "operationId": path.rpartition("/")[2],
        "summary": route.run.__doc__,
        "description": "\n".join(f"- `{name}`: {fields[name]}" for name in example),
        "tags": [route.right],
        "security": [{"key": []}],
        "parameters": [_PLACEMENT] if route.takes_placement else [],
        "requestBody": {"required": True, "content": body},
        "responses": {"200": _reply("OK", schemas[route.gives]), **refusals},
    }


def _reply(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
