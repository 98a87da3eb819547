"""The thread that keeps an eye on a worker's bundle, on Triton and on the store.

A worker serves from a verified *copy* of the bundle, so that the user's folder can be replaced at any time. To *mend* a
copy is to write again any of its files that a cleaner of temporary folders has removed.
"""

import ctypes
import gc
import logging
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from client.service.bundle_copies import BundleCopy, copy_bundle
from client.service.dispatch import Dispatcher
from client.service.metrics import BundleInfo
from client.service.settings import Settings
from retrieval.errors import PolyrecError, ServerError, StoreError
from retrieval.model.formats import MANIFEST
from retrieval.store.opening import NO_STORE, open_backend

_LOOK_EVERY_SECONDS = 1.0
_log = logging.getLogger(__name__)


class Watcher:
    """Has `dispatcher` switch to each new bundle that appears where `settings` say, by way of a copy in `scratch`.

    `bundle_state` is what `state_of` gave for the bundle that is served, or None if that is not known.
    """

    def __init__(self, settings: Settings, dispatcher: Dispatcher, scratch: Path, bundle_state: object) -> None:
        self.triton_is_down = False
        self._source = settings.bundle
        self._dispatcher = dispatcher
        self._scratch = scratch
        self._bundle_state = bundle_state
        self._bundle_in_triton: str | None = None
        self._backend = None if settings.store == NO_STORE else open_backend(settings.store)
        # The number of the store's last event at the last look. It is None before the first.
        self._events_in_store: int | None = None

    def bundle(self) -> BundleInfo:
        """The bundle that recommends. In front of Triton, that is Triton's."""
        copy = self._dispatcher.copy
        uses_triton = self._dispatcher.sources.triton is not None
        if copy is not None and (not uses_triton or copy.id == self._bundle_in_triton):
            return BundleInfo(copy.id, copy.written)
        return BundleInfo(self._bundle_in_triton, None)

    def watch(self, stop: threading.Event) -> None:
        """Look every second, until `stop` is set."""
        while not stop.wait(_LOOK_EVERY_SECONDS):
            self.look()

    def look(self) -> None:
        """Look once at the bundle, at Triton and at the store."""
        self._look_at_bundle()
        self._look_at_triton()
        with suppress(StoreError):  # A store that cannot be read shows in the answers and their metrics already.
            self._look_at_store()

    def _look_at_bundle(self) -> None:
        """Take the bundle if its files have changed. One that fails is tried again when they next change."""
        served = self._dispatcher.copy
        if self._source is None or served is None:
            return
        try:
            served.mend()
            state = state_of(self._source)
            if state != self._bundle_state:
                self._bundle_state = state
                self._take_bundle(self._source, served)
        except Exception as error:
            if isinstance(error, FileNotFoundError):  # A folder was cleaned while it was being copied to or from.
                self._bundle_state = None
            self._dispatcher.metrics.refused_bundle()
            fields = {"bundle": served.id, "error": str(error)}
            is_unexpected = not isinstance(error, PolyrecError)
            _log.error("Kept the old bundle", extra={"fields": fields}, exc_info=is_unexpected)

    def _take_bundle(self, source: Path, served: BundleCopy) -> None:
        copy = copy_bundle(source, self._scratch)
        if copy.id == served.id:
            return
        try:
            self._dispatcher.switch_to(copy)
        except Exception:
            had_lost_files = copy.mend()  # If so, the bundle itself may be sound, and gets a second try.
            if not had_lost_files:
                copy.remove()
                raise
            self._dispatcher.switch_to(copy)
        copy.mark_served(earlier=served)
        _release_memory()
        _log.info("Took a new bundle", extra={"fields": {"bundle": copy.id}})

    def _look_at_triton(self) -> None:
        triton = self._dispatcher.sources.triton
        if triton is None:
            return
        try:
            self._bundle_in_triton = triton.bundle_id(triton.endpoint.deadline())
            self.triton_is_down = False
        except ServerError as error:
            if not self.triton_is_down:
                _log.warning("Triton is not ready", extra={"fields": {"error": str(error)}})
            self.triton_is_down = True

    def _look_at_store(self) -> None:
        """Note when the last event came. Only the store knows, since other replicas and commands also write to it."""
        if self._backend is None:
            return
        versions, _ = self._backend.look()
        if self._events_in_store is None:
            # At the first look, the last event is read for its time. Later, one that is new has come within the last
            # second.
            before_last = max(versions.events - 1, 0)
            for last_event in self._backend.events_after(before_last, 1):
                arrived_seconds = last_event.arrived / 1000
                self._dispatcher.metrics.saw_event(min(arrived_seconds, time.time()))
        elif versions.events != self._events_in_store:
            self._dispatcher.metrics.saw_event(time.time())
        self._events_in_store = versions.events


def state_of(bundle: Path) -> object:
    """A value that changes whenever a file in the folder `bundle` does."""
    with suppress(OSError):
        if (bundle / MANIFEST).exists():
            stats = [path.stat() for path in sorted(bundle.rglob("*"))]
            return [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    return "missing"


def _release_memory() -> None:
    """Give the old bundle's memory back to the system. glibc would keep it, between the new one's blocks."""
    gc.collect()
    if sys.platform == "linux":
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        if trim is not None:
            trim(0)
