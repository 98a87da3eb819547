"""One worker: it opens the bundle, and then serves the port until it is told to stop.

It serves from a verified *copy* of the bundle. Its `Dispatcher` runs the requests, the heavy ones in a *helper*
process. Its `Watcher` looks for new bundles in a thread, and its `Limiter` closes the connections of callers who stall.
"""

import logging
import multiprocessing
import socket
import threading
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from client.service.app import make_app
from client.service.bundle_copies import copy_bundle, last_served
from client.service.connections import IDLE_SECONDS, Connection
from client.service.counts import Tables
from client.service.dispatch import Dispatcher
from client.service.limiter import Limiter
from client.service.settings import Settings
from client.service.watch import Watcher, state_of
from retrieval.store.opening import describe

_log = logging.getLogger(__name__)


class Worker:
    """The worker with this `number`, counted from 0. Once it has been made it is warm, and `serve` takes connections.

    `scratch` is the service's folder of copies, and `tables` hold its counts.
    """

    def __init__(self, settings: Settings, scratch: Path, tables: Tables, number: int) -> None:
        self._settings = settings
        copy = None
        bundle_state = None
        if settings.bundle is not None:
            # Start from the last copy served, since the bundle's own folder may have been damaged since then.
            copy = last_served(scratch)
            if copy is None:
                bundle_state = state_of(settings.bundle)
                copy = copy_bundle(settings.bundle, scratch)
                copy.mark_served(earlier=None)
        dispatcher = Dispatcher(settings, copy, scratch, tables, number)
        self._watcher = Watcher(settings, dispatcher, scratch, bundle_state)
        self._watcher.look()
        app = make_app(settings, dispatcher, self._watcher)
        self._server = _make_server(app, Limiter(dispatcher.wants_large_bodies), settings.workers)

    def serve(self, port: socket.socket) -> None:
        """Take connections on `port` until `stop`, SIGTERM or SIGINT, and then finish the requests under way."""
        stopped = threading.Event()
        threading.Thread(target=self._watcher.watch, args=[stopped], daemon=True).start()
        self._say_ready(port)
        try:
            self._server.run([port])
        finally:
            stopped.set()
            # There are two helpers while a new bundle is being warmed.
            for helper in multiprocessing.active_children():
                helper.kill()

    def stop(self) -> None:
        """Have `serve` end. Any thread may call this."""
        self._server.should_exit = True

    def _say_ready(self, port: socket.socket) -> None:
        settings = self._settings
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        fields = {
            "bundle": self._watcher.bundle().id,
            "store": describe(settings.store),
            "reads": "keyed" if settings.keys.read else "open",
            "writes": bool(settings.keys.write),
        }
        _log.info("Ready at http://%s:%d", host, port.getsockname()[1], extra={"fields": fields})


def _make_server(app: ASGIApp, limiter: Limiter, workers: int) -> uvicorn.Server:
    """Set uvicorn up to serve `app`, on connections that keep to the `limiter`, as one of so many `workers`."""
    make_connection: Any = partial(Connection, limiter)
    config = uvicorn.Config(
        app,
        http=make_connection,
        # uvloop accepts one connection at each turn, so a flood would wait in the system's queue and get no 503.
        loop="asyncio",
        ws="none",
        lifespan="off",
        workers=workers,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
        # Once told to stop, it goes on serving for a second while it retires its connections. The requests under way
        # then have 25 seconds to finish.
        timeout_lame_duck=1,
        timeout_graceful_shutdown=25,
    )
    return uvicorn.Server(config)
