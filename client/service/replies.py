"""What is sent back: a result as JSON, or an error as its status and a `Problem`."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from starlette.exceptions import HTTPException

from client.service.bodies import Problem
from retrieval.errors import DataError, PolyrecError, QueryError

TRY_LATER = {"Retry-After": "1"}
_log = logging.getLogger(__name__)


class Reply(NamedTuple):
    """A reply whose JSON is encoded already, so that sending it takes no more work."""

    status: int
    body: bytes
    headers: Mapping[str, str] = {}
    log_fields: Mapping[str, object] = {}
    """What `--log-requests` adds to the request's line."""


def busy() -> HTTPException:
    """The error for a request that there is no room for."""
    return HTTPException(503, "The service is busy. Try again shortly.", TRY_LATER)


def refusal(error: Exception, route: str = "other") -> Reply:
    """The reply to a request that raised `error`. One that is no fault of the caller's is logged, with its `route`."""
    if isinstance(error, HTTPException):
        return Reply(error.status_code, msgspec.json.encode(Problem(error.detail)), error.headers or {})
    if isinstance(error, QueryError | DataError):
        return Reply(400, msgspec.json.encode(Problem(str(error), field=error.field, row=error.row)))
    if isinstance(error, PolyrecError):
        _log.warning("Could not serve a request", extra={"fields": {"route": route, "error": str(error)}})
        return Reply(503, msgspec.json.encode(Problem(str(error))), TRY_LATER)
    _log.error("A request failed", extra={"fields": {"route": route}}, exc_info=error)
    return Reply(500, msgspec.json.encode(Problem("The service failed. Its log has the cause.")))
