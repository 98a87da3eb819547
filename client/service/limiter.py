"""The limits on a worker's connections: how many there may be, how much they may hold, and whose turn it is."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

MAX_HELD_BYTES = 64 << 20
"""The most that a worker keeps of unfinished requests and unread replies together."""
READ_BYTES = 16 << 10
"""The most that is read from a connection at once. It bounds how long parsing can keep the event loop."""

_MAX_CONNECTIONS = 10_000
# Windows' `select` takes 512 sockets.
_MAX_CONNECTIONS_ON_WINDOWS = 400
_SECONDS_BETWEEN_READS = 0.001
_SECONDS_BETWEEN_SWEEPS = 1.0


class LimitedConnection(Protocol):
    """What the limiter needs of a connection."""

    def end_if_late(self, now: float) -> None:
        """Close it if its caller's time was up by `now`, on the monotonic clock."""

    def evict(self) -> None:
        """Close it, to make room."""

    def read_on(self) -> None:
        """Let it read the next part of a large request."""


class Limiter:
    """Keeps callers who stall from using up a worker.

    Where connections or bytes run out, the connection that has waited longest for its caller is closed. A prompt caller
    is never that one, so it is always served.

    Large requests are read a part at a time among them all, and only while `wants_large_bodies` says so. The rest of
    them waits with their callers.
    """

    def __init__(self, wants_large_bodies: Callable[[], bool]) -> None:
        # All connections read into this one buffer. Each copies its bytes out before the event loop reads for another.
        self.read_buffer = memoryview(bytearray(READ_BYTES))
        self._wants_large_bodies = wants_large_bodies
        self._max_connections = _max_connections()
        # The connections that wait for their callers, the longest first, each with the bytes that it holds.
        self._waiting: dict[LimitedConnection, int] = {}
        self._held_bytes = 0
        # The connections that wait to read on, each with its place in the line.
        self._readers: dict[LimitedConnection, float] = {}
        # Whether a timer is set for the next sweep, which closes the late connections, and for the next turn to read.
        self._is_sweeping = False
        self._is_reading = False

    def make_room(self, open_connections: int) -> None:
        """Close the connection that has waited longest, if this many `open_connections` are too many."""
        if open_connections > self._max_connections and self._waiting:
            longest_waiting = next(iter(self._waiting))
            self._evict(longest_waiting)

    def note_waiting(self, connection: LimitedConnection, held_bytes: int) -> None:
        """Note that `connection` waits for its caller, or goes on waiting, and now holds so many bytes."""
        self._held_bytes += held_bytes - self._waiting.get(connection, 0)
        self._waiting[connection] = held_bytes
        if self._held_bytes > MAX_HELD_BYTES:
            self._free_bytes(spared=connection)
        if not self._is_sweeping:
            self._sweep_later()

    def end_waiting(self, connection: LimitedConnection) -> None:
        """Note that `connection` no longer waits for its caller."""
        self._held_bytes -= self._waiting.pop(connection, 0)

    def line_up(self, connection: LimitedConnection, place: float) -> None:
        """Have `connection` read on in its turn. The lowest `place` goes first."""
        self._readers[connection] = place
        if not self._is_reading:
            self._read_later()

    def leave(self, connection: LimitedConnection) -> None:
        """Forget a `connection` that has closed."""
        self.end_waiting(connection)
        self._readers.pop(connection, None)

    def _free_bytes(self, spared: LimitedConnection) -> None:
        """Close connections that hold bytes, the longest waiting first, until the rest are within the limit."""
        for connection, held_bytes in list(self._waiting.items()):
            if self._held_bytes <= MAX_HELD_BYTES:
                return
            if held_bytes and connection is not spared:
                self._evict(connection)

    def _evict(self, connection: LimitedConnection) -> None:
        self.leave(connection)
        connection.evict()

    def _sweep_later(self) -> None:
        self._is_sweeping = True
        asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_SWEEPS, self._sweep)

    def _sweep(self) -> None:
        self._sweep_later()
        now = time.monotonic()
        for connection in list(self._waiting):
            connection.end_if_late(now)

    def _read_later(self) -> None:
        self._is_reading = True
        asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_READS, self._read)

    def _read(self) -> None:
        """Give the first connection in the line its turn to read."""
        if not self._readers:
            self._is_reading = False
            return
        self._read_later()
        if self._wants_large_bodies():
            connection = min(self._readers, key=self._readers.__getitem__)
            del self._readers[connection]
            connection.read_on()


def _max_connections() -> int:
    """Half of the files that this process may open, once that limit has been raised as far as is of use."""
    try:
        import resource
    except ImportError:
        return _MAX_CONNECTIONS_ON_WINDOWS
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = 2 * _MAX_CONNECTIONS
    if hard_limit != resource.RLIM_INFINITY:
        limit = min(limit, hard_limit)
    if soft_limit != resource.RLIM_INFINITY and soft_limit < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
    return limit // 2
