"""Where a worker has each request run, and from which bundle.

A *worker* is one process that serves the port, and its *helper* is a second one, of low priority. A request's *weight*
is an estimate of its work, and one of `HEAVY` or more goes to the helper. A *lane* is some threads with a queue for
them. `Sources` are a process's open bundle, store and Triton. The bundle is opened from a *copy* in the service's
`scratch` folder, and the `tables` are shared memory in which each process counts for /metrics.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from client.service.bundle_copies import BundleCopy
from client.service.counts import Tables
from client.service.helper import Helper
from client.service.lanes import Lane, QuickThread, Threads
from client.service.metrics import BundleInfo, Metrics
from client.service.replies import Reply
from client.service.routes import RECOMMEND, ROUTES, Request, recommend_together, respond
from client.service.settings import Settings
from client.service.sources import Sources
from client.service.weight import HEAVY, weigh
from retrieval.errors import ArtifactError

_Result = TypeVar("_Result")
TABLES_PER_WORKER = 2
"""A worker has one table for its own counts, and one for its helper's."""
# While the bodies that wait for the helper take this much memory, no more large ones are read.
_MAX_BYTES_FOR_HELPER = 16 << 20


class _Served(NamedTuple):
    """One bundle, open in the worker and in its helper."""

    copy: BundleCopy | None
    """None in front of Triton alone."""
    sources: Sources
    helper: Helper


class Dispatcher:
    """Runs the requests of the worker that has this `worker_number`, at first from the bundle in `copy`.

    Light requests run in the worker's threads, and heavy ones in its helper. Both read the store for every query, so
    either sees what the other has written.
    """

    def __init__(
        self, settings: Settings, copy: BundleCopy | None, scratch: Path, tables: Tables, worker_number: int
    ) -> None:
        first_table = TABLES_PER_WORKER * worker_number
        self.metrics = Metrics(tables, first_table)
        self._settings = settings
        self._start_helper = partial(Helper, settings, scratch=scratch, tables=tables, table_number=first_table + 1)
        self._reads = Lane(_threads_for_reads(settings), settings.max_pending)
        # Writes have threads of their own, so that those which wait for a disk or a lock hold up no query.
        self._writes = Lane(Threads(4), settings.max_pending)
        # This lane's one thread hands work to the helper, and waits for the result.
        self._heavy = Lane(Threads(1), settings.max_pending)
        # The size of the bodies that the helper has yet to answer.
        self._bytes_for_helper = 0
        # It is held while the helper works, and while `_served` is replaced, so that no helper is closed in
        # mid-request.
        self._using_helper = threading.Lock()
        self._served = self._open(copy)

    @property
    def copy(self) -> BundleCopy | None:
        """The copy of the bundle that is served."""
        return self._served.copy

    @property
    def sources(self) -> Sources:
        """What the worker's own threads answer from. Its helper has opened the same for itself."""
        return self._served.sources

    async def respond(self, request: Request) -> Reply:
        """Run a `request` in the helper if it is heavy, and otherwise in a thread, and return its reply."""
        weight = weigh(request.path, request.body)
        is_write = ROUTES[request.path].right == "write"
        if weight >= HEAVY:
            reply = await self._respond_in_helper(request, weight)
            if is_write:
                # The helper wrote it, so the worker takes it in now, and the caller's next query sees it.
                await asyncio.to_thread(self.sources.catch_up)
            return reply
        if is_write:
            return await self._writes.run(weight, partial(self._write, request))
        if request.path == RECOMMEND and self.sources.triton is None:  # Triton makes batches by itself.
            return await self._reads.run_together(weight, self._recommend, request)
        return await self._reads.run(weight, lambda: respond(self.sources, request))

    async def report_metrics(self, bundle: BundleInfo) -> bytes:
        """The text of /metrics, with this `bundle`. It can be long, so the helper writes it."""
        work = partial(_report_metrics, bundle=bundle)
        return await self._heavy.run(0, partial(self._in_helper, work))  # At weight 0, it queues apart from requests.

    def wants_large_bodies(self) -> bool:
        """False while the helper has so much to do that more bodies would only take up memory."""
        return self._bytes_for_helper < _MAX_BYTES_FOR_HELPER

    def switch_to(self, copy: BundleCopy) -> None:
        """Open and warm the bundle in `copy`, and then serve it in the worker and in its helper at one stroke."""
        served = self._open(copy)
        with self._using_helper:
            earlier = self._served
            self._served = served
        earlier.helper.close()

    async def _respond_in_helper(self, request: Request, weight: float) -> Reply:
        work = partial(respond, request=request)
        self._bytes_for_helper += len(request.body)
        try:
            return await self._heavy.run(weight, partial(self._in_helper, work))
        finally:
            self._bytes_for_helper -= len(request.body)

    def _recommend(self, requests: list[Request]) -> list[Reply]:
        return recommend_together(self.sources, requests)

    def _write(self, request: Request) -> Reply:
        if request.path == "/v1/items":
            self._mend_copy()  # The next query may need the copy's item network, to give a new item its vector.
        return respond(self.sources, request)

    def _mend_copy(self) -> None:
        """Write any missing files of the copy again, sooner than the watcher would.

        Most requests need no file, so a failure is left for the watcher to log.
        """
        if self.copy is not None:
            with suppress(OSError, ArtifactError):
                self.copy.mend()

    def _in_helper(self, work: Callable[[Sources], _Result]) -> _Result:
        """Have the helper do some `work`, and wait for its result. A helper that has ended is replaced first."""
        with self._using_helper:
            copy, _, helper = self._served
            self._mend_copy()
            if not helper.is_alive():
                helper.close()
                helper = self._start_helper(copy.folder if copy else None)
                helper.wait_until_warm()
                self._served = self._served._replace(helper=helper)
            return helper.run(work)

    def _open(self, copy: BundleCopy | None) -> _Served:
        """Open and warm a bundle here and in a new helper, both at once."""
        folder = copy.folder if copy else None
        helper = self._start_helper(folder)
        try:
            sources = Sources(self._settings, folder, self.metrics)
            sources.warm(for_heavy_requests=False)
            helper.wait_until_warm()
        except BaseException:
            helper.close()
            raise
        return _Served(copy, sources, helper)


def _threads_for_reads(settings: Settings) -> Threads | QuickThread:
    """Return the threads for queries. Several help only if queries wait for another machine: Triton or Redis."""
    if settings.connect_to_triton is not None:
        return Threads(32)
    if "://" in settings.store:
        return Threads(4)
    return QuickThread()


def _report_metrics(sources: Sources, bundle: BundleInfo) -> bytes:
    return sources.metrics.report(bundle)
