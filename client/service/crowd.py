"""A worker's connections taken together: how many there may be, how much they may hold, and whose turn it is."""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol

MAX_HELD_BYTES = 64 << 20
"""Of unfinished requests and unread replies."""
READ_BYTES = 16 << 10
"""The most that is read from a connection at once. It bounds how long parsing can keep the event loop."""

_MAX_CONNECTIONS = 10_000
# Windows' `select` takes 512 sockets.
_MAX_CONNECTIONS_ON_WINDOWS = 400
_SECONDS_BETWEEN_READS = 0.001
_SECONDS_BETWEEN_SWEEPS = 1.0


class Member(Protocol):
    """What the crowd needs of a connection."""

    def end_if_late(self, now: float) -> None:
        """Close it if its caller's time was up by `now`, on the monotonic clock."""

    def evict(self) -> None:
        """Close it, to make room."""

    def read_on(self) -> None:
        """Let it read the next part of a large request."""


class Crowd:
    """Keeps callers who stall from using up a worker.

    Where connections or bytes run out, the connection that has waited longest for its caller is closed. A prompt caller
    is never that one, so it is always served.

    Large requests are read a part at a time among them all, and only while `wants_large_bodies` says so. The rest of
    them waits with their callers.
    """

    def __init__(self, wants_large_bodies: Callable[[], bool]) -> None:
        self.read_buffer = memoryview(bytearray(READ_BYTES))
        self._wants_large_bodies = wants_large_bodies
        self._max_connections = _max_connections()
        # The connections that wait for their callers, the longest first, each with the bytes that it holds.
        self._waiting: dict[Member, int] = {}
        self._held_bytes = 0
        # The connections that wait to read on, each with its place in the line.
        self._readers: dict[Member, float] = {}
        self._is_sweeping = False
        self._is_reading = False

    def make_room(self, connections: int) -> None:
        """Close the connection that has waited longest, if this many `connections` are too many."""
        if connections > self._max_connections and self._waiting:
            self._evict(next(iter(self._waiting)))

    def note_waiting(self, member: Member, held_bytes: int) -> None:
        """Note that `member` waits for its caller, or goes on waiting, and now holds so many bytes."""
        self._held_bytes += held_bytes - self._waiting.get(member, 0)
        self._waiting[member] = held_bytes
        if self._held_bytes > MAX_HELD_BYTES:
            self._free_bytes(spared=member)
        if not self._is_sweeping:
            self._sweep_later()

    def end_waiting(self, member: Member) -> None:
        """Note that `member` no longer waits for its caller."""
        self._held_bytes -= self._waiting.pop(member, 0)

    def line_up(self, member: Member, place: float) -> None:
        """Have `member` read on in its turn. The lowest `place` goes first."""
        self._readers[member] = place
        if not self._is_reading:
            self._read_later()

    def leave(self, member: Member) -> None:
        """Forget a `member` that has closed."""
        self.end_waiting(member)
        self._readers.pop(member, None)

    def _free_bytes(self, spared: Member) -> None:
        holders = [member for member, held_bytes in self._waiting.items() if held_bytes and member is not spared]
        for member in holders:
            if self._held_bytes <= MAX_HELD_BYTES:
                return
            self._evict(member)

    def _evict(self, member: Member) -> None:
        self.leave(member)
        member.evict()

    def _sweep_later(self) -> None:
        self._is_sweeping = True
        asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_SWEEPS, self._sweep)

    def _sweep(self) -> None:
        self._sweep_later()
        now = time.monotonic()
        for member in list(self._waiting):
            member.end_if_late(now)

    def _read_later(self) -> None:
        self._is_reading = True
        asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_READS, self._read)

    def _read(self) -> None:
        if not self._readers:
            self._is_reading = False
            return
        self._read_later()
        if self._wants_large_bodies():
            member = min(self._readers, key=self._readers.__getitem__)
            del self._readers[member]
            member.read_on()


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
