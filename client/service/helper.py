"""A worker's helper: a process of low priority, which runs its heavy requests.

A thread would not do. It shares the interpreter's lock with the worker's event loop, and parsing or encoding a large
body holds that lock from start to end.

A *worker* is one process that serves the port. `Sources` are a process's open bundle, store and Triton, and the
`tables` are shared memory in which each process counts for /metrics.
"""

import multiprocessing
import os
import pickle
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedRWPair
from pathlib import Path
from typing import TypeVar

from client.service.bundle_copies import remove_scratch
from client.service.counts import Tables
from client.service.logs import start_logging
from client.service.metrics import Metrics
from client.service.settings import Settings
from client.service.sources import Sources
from retrieval.errors import PolyrecError, ServerError

_Result = TypeVar("_Result")
# The helper's niceness, which leaves it a tenth of a core that a worker also wants. With less, a busy machine would
# starve it while it held the store's lock.
_NICENESS = 10


class Helper:
    """Starts a process that opens the bundle in `folder`, and counts in the table with this `table_number`.

    One thread at a time may use it. `scratch` is the service's folder of copies.
    """

    def __init__(
        self, settings: Settings, folder: Path | None, scratch: Path, tables: Tables, table_number: int
    ) -> None:
        worker_end, helper_end = socket.socketpair()
        self._process = multiprocessing.get_context("spawn").Process(
            target=_run_helper, args=(helper_end, settings, folder, scratch, tables, table_number), daemon=True
        )
        with worker_end, helper_end:
            self._process.start()
            self._stream = worker_end.makefile("rwb")

    def wait_until_warm(self) -> None:
        """Wait for the helper to open its sources. If it could not, its error is raised."""
        with self._closing_if_ended():
            error = pickle.load(self._stream)
        if error is not None:
            raise error

    def run(self, work: Callable[[Sources], _Result]) -> _Result:
        """The result of calling `work` with the helper's sources. Both are pickled."""
        with self._closing_if_ended():
            _send(self._stream, work)
            result: _Result = pickle.load(self._stream)
        return result

    def is_alive(self) -> bool:
        """Whether the process is still there."""
        return self._process.is_alive()

    def close(self) -> None:
        """End the process at once."""
        self._process.kill()
        self._process.join()
        with suppress(OSError):
            self._stream.close()

    @contextmanager
    def _closing_if_ended(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise ServerError("The process that runs heavy requests has ended. Try again.") from None


def _run_helper(
    channel: socket.socket, settings: Settings, folder: Path | None, scratch: Path, tables: Tables, table_number: int
) -> None:
    """The main function of the helper's process. `channel` is its socket to the worker."""
    start_logging()
    # A signal to the whole group is for the worker, which needs its helper to finish the requests under way.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ending = threading.Thread(target=_end_with_worker, args=(settings, scratch), daemon=True)
    ending.start()
    try:
        _answer_worker(channel.makefile("rwb"), settings, folder, Metrics(tables, table_number))
    except (EOFError, ConnectionError, pickle.UnpicklingError):
        # The worker has gone, so that thread is about to clean up and end the process.
        ending.join()


def _answer_worker(stream: BufferedRWPair, settings: Settings, folder: Path | None, metrics: Metrics) -> None:
    """Send None once the sources are warm, or else the error. Then send the result of each piece of work that comes."""
    try:
        sources = Sources(settings, folder, metrics)
        sources.warm(for_heavy_requests=True)
    except PolyrecError as error:
        _send(stream, error)
        return
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    _send(stream, None)
    while True:
        work = pickle.load(stream)
        _send(stream, work(sources))


def _end_with_worker(settings: Settings, scratch: Path) -> None:
    """Wait for the worker's process to end, and then end this one."""
    worker = multiprocessing.parent_process()
    assert worker is not None
    worker.join()
    if settings.workers == 1:  # That worker was the whole service, and it was killed before it could clean up.
        remove_scratch(scratch)
    os._exit(0)


def _send(stream: BufferedRWPair, message: object) -> None:
    # This protocol writes a large body straight to the socket, without a copy and without the interpreter's lock.
    pickle.dump(message, stream, protocol=5)
    stream.flush()
