"""Keeping several workers running, each in a process of its own.

Each worker has a pipe to the parent, and stops when that closes. The parent closes it to stop the service, and the
system closes it if the parent is killed. No signal is needed for either.

The workers share the `port`, the `scratch` folder with the copies of the bundle, and the `tables` of shared memory in
which they count for /metrics. A worker is *warm* once it has loaded all that a first request would wait for.
"""

import logging
import multiprocessing
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path

from client.service.bundle_copies import remove_scratch
from client.service.counts import Tables
from client.service.logs import start_logging
from client.service.settings import Settings
from client.service.worker import Worker
from retrieval.errors import PolyrecError, ServerError

_SECONDS_BETWEEN_LOOKS = 0.5
_log = logging.getLogger(__name__)


class _Child:
    """A worker's process, which calls `main` with its end of the pipe."""

    def __init__(self, main: Callable[[Connection], None]) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, child_end = context.Pipe()
        self.process = context.Process(target=main, args=[child_end])
        self._is_warm = False
        with child_end:
            self.process.start()

    def wait_until_warm(self) -> None:
        """Wait for the worker to be ready. If it could not start, its error is raised."""
        if self._is_warm:
            return
        try:
            error = self.pipe.recv()
        except EOFError:
            error = ServerError("A worker ended while it was starting.")
        if error is not None:
            raise error
        self._is_warm = True

    def cause_of_end(self) -> dict[str, object]:
        """The fields for the log about a process that has ended: its exit status, and any error from its start."""
        cause: dict[str, object] = {"status": self.process.exitcode}
        try:
            self.wait_until_warm()
        except (PolyrecError, OSError) as error:
            cause["error"] = str(error)
        return cause


def supervise(settings: Settings, port: socket.socket, scratch: Path, tables: Tables) -> None:
    """Run the workers that `settings` ask for on `port`, and replace any that ends, until this is interrupted."""
    mains = [partial(_run_worker, settings, port, scratch, tables, number) for number in range(settings.workers)]
    children: list[_Child] = []
    try:
        # The first goes alone. It shows whether a worker can start at all, and compiles the kernels for the rest.
        children.append(_Child(mains[0]))
        children[0].wait_until_warm()
        children.extend(_Child(main) for main in mains[1:])
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for number, child in enumerate(children):
                if not child.process.is_alive():
                    _log.warning("Replacing a worker", extra={"fields": child.cause_of_end()})
                    child.pipe.close()
                    children[number] = _Child(mains[number])
    finally:
        port.close()
        for child in children:
            child.pipe.close()
        for child in children:
            child.process.join()


def exit_on_sigterm() -> None:
    """Have SIGTERM end this process as `sys.exit` does, so that it cleans up.

    uvicorn raises the signal again once it has drained, which by default would end the process at once.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


def _run_worker(
    settings: Settings, port: socket.socket, scratch: Path, tables: Tables, number: int, pipe: Connection
) -> None:
    """The main function of a worker's process. It sends None on the `pipe` once it is warm, or else its error."""
    exit_on_sigterm()
    with suppress(KeyboardInterrupt, ConnectionError):
        start_logging()
        try:
            worker = Worker(settings, scratch, tables, number)
        except (PolyrecError, OSError) as error:
            pipe.send(error)
            return
        threading.Thread(target=_stop_with_parent, args=(worker, pipe), daemon=True).start()
        with suppress(ConnectionError):
            pipe.send(None)
        worker.serve(port)
    parent = multiprocessing.parent_process()
    # A parent that was killed could not clean up.
    if parent is not None and not parent.is_alive():
        remove_scratch(scratch)


def _stop_with_parent(worker: Worker, pipe: Connection) -> None:
    wait([pipe])  # The parent sends nothing, so the pipe is ready only once it has closed.
    worker.stop()
