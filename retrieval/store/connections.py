"""SQLite connections that threads take turns with, and that are never open across a fork.

A child inherits SQLite's record of its parent's file locks, and not the locks. Its connections to that file, even new
ones, would hold none, and the next process to close the store would delete the log that the child still writes to.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet


class Pool:
    """Connections to one file, which `connect` opens as they are needed."""

    def __init__(self) -> None:
        self._idle: list[sqlite3.Connection] = []
        # The file that the idle connections are to. `_FORKS.lock` protects both attributes, in every pool.
        self._inode: int | None = None
        with _FORKS.lock:
            _FORKS.pools.add(self)

    @contextmanager
    def borrowed(self, inode: int, connect: Callable[[], sqlite3.Connection]) -> Iterator[sqlite3.Connection]:
        """A connection for this block alone. `inode` tells the file from another that has taken its place."""
        with _FORKS.lock:
            _FORKS.enter()
            if inode != self._inode:
                self.close()
                self._inode = inode
            db = self._idle.pop() if self._idle else None
        try:
            db = db or connect()
            yield db
        finally:
            with _FORKS.lock:
                if db is not None and inode == self._inode:
                    self._idle.append(db)
                elif db is not None:
                    db.close()
                _FORKS.leave()

    def close(self) -> None:
        """Close the connections that are not in use."""
        with _FORKS.lock:
            while self._idle:
                self._idle.pop().close()

    def __del__(self) -> None:
        for db in self._idle:
            db.close()


class _Forks:
    """Counts the connections in use, so that a fork can wait for them. `enter` and `leave` need the lock held."""

    def __init__(self) -> None:
        self.pools: WeakSet[Pool] = WeakSet()
        self.reset()

    def reset(self) -> None:
        """Start with a new lock and no connection in use, as a child must after a fork."""
        self.lock = threading.RLock()
        # Wakes a fork when a connection is given back, and the borrowers when a fork is over.
        self._changed = threading.Condition(self.lock)
        # How many connections are lent out, and how many forks are waiting or under way.
        self._in_use = 0
        self._forking = 0

    def enter(self) -> None:
        while self._forking:
            self._changed.wait()
        self._in_use += 1

    def leave(self) -> None:
        self._in_use -= 1
        if self._forking:
            self._changed.notify_all()

    def before(self) -> None:
        """Before a fork, wait until no connection is in use, and close them all. None is lent until `after`."""
        with self.lock:
            self._forking += 1
            self._changed.wait_for(lambda: not self._in_use)
            for pool in self.pools:
                pool.close()

    def after(self) -> None:
        """In the parent after a fork, let threads borrow connections again."""
        with self.lock:
            self._forking -= 1
            self._changed.notify_all()


_FORKS = _Forks()
if os.name == "posix":
    os.register_at_fork(before=_FORKS.before, after_in_parent=_FORKS.after, after_in_child=_FORKS.reset)
