"""What a worker answers from and writes to, and the thread that keeps an eye on them."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException

from client.commands.serve import Behind
from client.service import metrics
from client.service.search import Titles
from retrieval.errors import PolyrecError, ServerError, StoreError
from retrieval.store.opening import NO_STORE, open_backend
from retrieval.store.verbs import Store

if TYPE_CHECKING:
    from client.remote import AsyncClient
    from client.service.bundles import Served

_LOOK_EVERY = 1.0
_log = logging.getLogger(__name__)


class Sources:
    def __init__(self, behind: Behind, scratch: Path, writes: bool) -> None:
        location = behind.location
        self.titles, self.store_is_local = Titles(), "://" not in location
        if writes:
            self.store = Store(location)
        self._backend = None if location == NO_STORE else open_backend(location)
        self._events: int | None = None
        self._bundles, self._ensemble, self._in_triton = None, None, ""
        self.triton: AsyncClient | None = None
        self.fault: str | None = None
        """Why no query can be answered."""
        if behind.triton is not None:
            from client import remote

            self._ensemble = behind.server()
            self.triton = remote.AsyncClient(behind.triton, timeout=behind.timeout, tls=self._ensemble.endpoint.tls)
        if behind.folder is not None:
            from client.service.bundles import Bundles

            self._bundles = Bundles(behind.folder, behind.device, location, scratch)

    @property
    def served(self) -> "Served":
        if self._bundles is None:
            raise HTTPException(501, "Triton only recommends. For this route, start the service with --bundle as well.")
        return self._bundles.served

    def update_items(self, rows: list[dict[str, Any]]) -> int:
        return (self.store if self._bundles is None else self.served.recommender.store).update_items(rows)

    def bundle(self) -> tuple[str | None, float | None]:
        """The id of the one that recommends, and when it was written, as far as those are known."""
        own = self._bundles and self._bundles.served
        if own and (self.triton is None or own.engine.bundle.id == self._in_triton):
            return own.engine.bundle.id, own.written
        return self._in_triton or None, None

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(_LOOK_EVERY):
            self.look()

    def look(self) -> None:
        self._look_at_bundle()
        self._look_at_triton()
        with suppress(StoreError):  # Answers say so, and are counted.
            self._look_at_store()

    def _look_at_bundle(self) -> None:
        try:
            if self._bundles is not None and self._bundles.refresh():
                _log.info("Took a new bundle", extra={"fields": {"bundle": self.served.engine.bundle.id}})
        except Exception as error:
            metrics.REFUSED_BUNDLES.inc()
            fields = {"bundle": self.served.engine.bundle.id, "error": str(error)}
            _log.error("Kept the old bundle", extra={"fields": fields}, exc_info=not isinstance(error, PolyrecError))

    def _look_at_triton(self) -> None:
        if self._ensemble is None:
            return
        try:
            self._in_triton, self.fault = self._ensemble.bundle_id(self._ensemble.endpoint.deadline()), None
        except ServerError as error:
            if self.fault is None:
                _log.warning("Triton is not ready", extra={"fields": {"error": str(error)}})
            self.fault = str(error)

    def _look_at_store(self) -> None:
        """Events also come from other replicas and from commands, so only the store knows of the last."""
        if self._backend is None or (count := self._backend.look()[0].events) == self._events:
            return
        if self._events is not None:
            metrics.saw_event(time.time())
        elif count and (last := self._backend.events_after(count - 1, 1)):
            metrics.saw_event(min(last[0][3] / 1000, time.time()))
        self._events = count
