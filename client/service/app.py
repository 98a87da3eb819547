"""A request's way through a worker: its host, its key, its body, its route, and the reply or the refusal.

A *worker* is one process that serves the port. The *probes* are /healthz, /readyz and /metrics. A *placement* is the
caller's name for where an answer will be shown, by which the metrics count it.
"""

import asyncio
import logging
import re
import time
from codecs import BOM_UTF8

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette import requests
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from client.service.access import Keys
from client.service.bodies import MAX_BODY, PLACEMENT
from client.service.dispatch import Dispatcher
from client.service.metrics import Metrics
from client.service.pages import page_routes
from client.service.replies import TRY_LATER, Reply, refusal
from client.service.routes import ROUTES, Request
from client.service.settings import Settings
from client.service.watch import Watcher

_PLACEMENT = re.compile(f"placement=({PLACEMENT})".encode())
_NO_ROUTE = "There is no such route. /docs lists them."
_WRONG_METHOD = "This route takes another method. See /docs."
# Large replies go out in slices, one slice at a time among them all, so that the event loop is never busy for long.
_SLICE_BYTES = 64 << 10
_SECONDS_BETWEEN_SLICES = 0.001
_log = logging.getLogger(__name__)


def make_app(settings: Settings, dispatcher: Dispatcher, watcher: Watcher) -> ASGIApp:
    """Make one worker's application. `dispatcher` runs the routes under /v1, and `watcher` informs the probes."""
    pages = page_routes(settings.keys, lambda: dispatcher.sources.popular_items())
    open_routes = [*_probe_routes(dispatcher, watcher), *pages]
    handlers = {HTTPException: _refuse, Exception: _refuse}
    open_app = Starlette(routes=open_routes, exception_handlers=handlers)
    open_app.router.redirect_slashes = False
    app: ASGIApp = _Api(dispatcher, settings.keys, open_app)
    if settings.cors_origins:
        app = CORSMiddleware(
            app,
            allow_origins=settings.cors_origins,
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization"],
            expose_headers=list(TRY_LATER),
        )
    known_paths = {*ROUTES, *(route.path for route in open_routes)}
    return _Outermost(app, settings, dispatcher.metrics, known_paths)


def _probe_routes(dispatcher: Dispatcher, watcher: Watcher) -> list[Route]:
    async def healthy(_: requests.Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def ready(_: requests.Request) -> Response:
        if watcher.triton_is_down:
            raise HTTPException(503, "Triton is not ready. The log says why.", TRY_LATER)
        return JSONResponse({"status": "ready", "bundle": watcher.bundle().id})

    async def metrics(_: requests.Request) -> Response:
        report = await dispatcher.report_metrics(watcher.bundle())
        return Response(report, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return [Route("/healthz", healthy), Route("/readyz", ready), Route("/metrics", metrics)]


class _Outermost:
    """The layer that every request passes, to have its host checked, its reply sent and its time counted."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics, known_paths: set[str]) -> None:
        self._app = app
        self._settings = settings
        self._metrics = metrics
        self._known_paths = known_paths
        self._turn_to_send = asyncio.Lock()  # A large reply holds it while it waits to send its next slice.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        headers = dict(scope["headers"])
        # This is what is counted if no reply is ever started.
        status = 500

        async def send_reply(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if status >= 400 and b"expect" in headers:
                    # This caller may never send its body, and its next request would be taken for it.
                    message["headers"] = [*message["headers"], (b"connection", b"close")]
                await send(message)
            elif len(message["body"]) > _SLICE_BYTES:
                await self._send_in_slices(message["body"], send)
            else:
                await send(message)

        try:
            self._settings.keys.check_host(headers.get(b"host", b""))
            await self._app(scope, receive, send_reply)
        except HTTPException as error:
            await _response(refusal(error))(scope, receive, send_reply)
        finally:
            self._count(scope, status, time.perf_counter() - start)

    async def _send_in_slices(self, body: bytes, send: Send) -> None:
        for start in range(0, len(body), _SLICE_BYTES):
            async with self._turn_to_send:
                await asyncio.sleep(_SECONDS_BETWEEN_SLICES)
            end = start + _SLICE_BYTES
            await send({"type": "http.response.body", "body": body[start:end], "more_body": end < len(body)})

    def _count(self, scope: Scope, status: int, seconds: float) -> None:
        # An unknown path counts as `other`, since it is the caller's text, which belongs in no label and no log.
        route = scope["path"] if scope["path"] in self._known_paths else "other"
        self._metrics.replied(route, status, seconds)
        if self._settings.log_requests:
            fields = {"route": route, "status": status, "seconds": round(seconds, 6), **scope["state"]}
            _log.info("Request", extra={"fields": fields})


class _Api:
    """Serves the routes under /v1, and passes on the rest. It bypasses Starlette's layers, which would slow a query."""

    def __init__(self, dispatcher: Dispatcher, keys: Keys, open_app: ASGIApp) -> None:
        self._dispatcher = dispatcher
        self._keys = keys
        self._open_app = open_app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] not in ROUTES:
            await self._open_app(scope, receive, send)
            return
        try:
            request = await self._admit(scope, receive)
            reply = await self._dispatcher.respond(request)
        except Exception as error:
            reply = refusal(error, scope["path"])
        scope["state"].update(reply.log_fields)  # `_Outermost` logs them.
        await _response(reply)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive) -> Request:
        """Check a request and read its body. It does not count towards `max_pending` until the whole body has come."""
        route = ROUTES[scope["path"]]
        headers = dict(scope["headers"])
        if scope["method"] != "POST":
            raise HTTPException(405, _WRONG_METHOD, {"Allow": "POST"})
        self._keys.check(route.right, headers.get(b"authorization", b""))
        placement = _placement(scope["query_string"], allowed=route.takes_placement)
        _check_size(int(headers.get(b"content-length", 0)))
        body = await _read_body(receive)
        return Request(scope["path"], body, placement)


def _placement(query_string: bytes, *, allowed: bool) -> str:
    """The value of `?placement=`, on a route where that is `allowed`. Any other parameter is refused."""
    if not query_string:
        return ""
    match = _PLACEMENT.fullmatch(query_string)
    if match and allowed:
        return match[1].decode()
    parameters = "only ?placement=, of up to 40 letters, digits, - and _" if allowed else "no parameters"
    raise HTTPException(400, f"Bad request: this route's URL takes {parameters}. The rest goes in the JSON body.")


async def _read_body(receive: Receive) -> bytearray:
    """Read a whole body. This needs no timeout, since the connection closes on a caller who is slow."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(408, "The body was cut short.")
        body += message["body"]
        _check_size(len(body))
        if not message["more_body"]:
            break
    if body.startswith(BOM_UTF8):  # Windows tools begin a file with it.
        del body[: len(BOM_UTF8)]
    return body


def _check_size(body_bytes: int) -> None:
    if body_bytes > MAX_BODY:
        raise HTTPException(413, f"A body may have up to {MAX_BODY >> 20} MiB. Send it in parts.")


async def _refuse(_: requests.Request, error: Exception) -> Response:
    """Reply to an error on a route outside /v1. Starlette's own 404 and 405 get a message that points to /docs."""
    if isinstance(error, HTTPException) and error.status_code == 404:
        error.detail = _NO_ROUTE
    if isinstance(error, HTTPException) and error.status_code == 405:
        error.detail = _WRONG_METHOD
    return _response(refusal(error))


def _response(reply: Reply) -> Response:
    return Response(reply.body, reply.status, reply.headers, "application/json")
