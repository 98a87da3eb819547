"""The OpenAPI document, from the routes and their types."""

from importlib.metadata import version
from typing import Any

import msgspec

from client.service.bodies import MAX_BODY, PLACEMENT, Problem
from client.service.routes import ROUTES, Route
from retrieval.query import LISTS_ONLY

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


def document() -> dict[str, Any]:
    """The document, ready to be written as JSON."""
    kinds: list[type] = [Problem]
    for route in ROUTES.values():
        kinds += [route.takes, route.gives]
    references, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas = dict(zip(kinds, references, strict=True))
    components["Recommendation"]["properties"]["score"]["type"] = ["number", "null"]  # JSON has no −inf.
    for name in LISTS_ONLY:
        del components["RowsQuery"]["properties"][name]
    paths = {path: {"post": _operation(path, route, schemas)} for path, route in ROUTES.items()}
    for path, (summary, media_type) in _PROBES.items():
        replies = {
            "200": {"description": "OK", "content": {media_type: {}}},
            "503": _reply("Not ready.", schemas[Problem]),
        }
        paths[path] = {"get": {"operationId": path[1:], "summary": summary, "tags": ["probes"], "responses": replies}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Polyrec", "version": version("polyrec")},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(path: str, route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    body = {"application/json": {"schema": schemas[route.takes], "example": route.example}}
    refusals = {str(status): _reply(why, schemas[Problem]) for status, why in _REFUSALS.items()}
    return {
        "operationId": path.rpartition("/")[2],
        "summary": route.run.__doc__,
        "tags": [route.right],
        "security": [{"key": []}],
        "parameters": [_PLACEMENT] if route.takes_placement else [],
        "requestBody": {"required": True, "content": body},
        "responses": {"200": _reply("OK", schemas[route.gives]), **refusals},
    }


def _reply(description: str, schema: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
