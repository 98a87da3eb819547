"""When, and on which thread, a process catches up with its store.

A query catches up first, so that it sees every write that was acknowledged. In a server it does only so much: a
large write is left to another thread, and until that has finished, queries go on with the items and the trends
that they had. Withdrawals, forgotten users and a user's own events never come this way, and are never late. Only the
removal of a forgotten user's part in the trends and in new items' vectors does.

The `Follower` holds the updates of items and everyone's events that a process has read so far, and reads only what has
been added since. The *edition* changes when what it has read may be gone: after a prune or a restore, or when the store
no longer knows the version that this process last read. The follower is then stale, and a new one has to read the store
from its start.

A `Pace` is a budget of work, whose unit is the counting of one event. It raises `TooMuch` before a step that it cannot
cover. A *gentle* pace has no limit, but pauses between small parts while the server is busy.
"""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Literal, NamedTuple

from retrieval.errors import PolyrecError, StoreError
from retrieval.live.follower import Follower
from retrieval.live.pace import Pace, TooMuch
from retrieval.live.placing import Placer, Survey
from retrieval.model.bundle import Bundle
from retrieval.store.backend import Backend, Versions
from retrieval.store.hidden import Hidden

_LOG = logging.getLogger(__name__)
# The most catching up that one query does in a server, in `pace`'s units of work.
_QUERY_BUDGET = 1000
# A server is busy while it has had this many queries within so many seconds.
_BUSY_QUERIES = 10
_BUSY_SECONDS = 0.5
# In seconds: how long a query waits for the background job, in a server that is not busy.
_IDLE_WAIT = 0.5
# In seconds: how long catching up is left alone, after a failure that was not the store's.
_RETRY_AFTER = 5.0
# In seconds: how often a query that waits for its turn checks whether the background job has started.
_LOCK_POLL = 0.002

_Task = Literal["advance", "replace"]


class Need(NamedTuple):
    """What a caller has seen of the store, and must be brought up to."""

    versions: Versions
    """How far the store has come: how many writes of marks or updates it has had, and the number of its last event."""
    hidden: Hidden
    """The withdrawals, forgotten users and merges, and the store's edition."""
    survey: Survey
    """A function that runs sample queries to find the lift of new items. It is `Engine.fair_lifts`."""
    timely: bool
    """Whether the caller needs the clock or the trends."""


class KeepingUp:
    """Keeps a `follower` up with its store, on the caller's thread or in the background. Threads can share it."""

    def __init__(self, base: Bundle, store: Backend) -> None:
        # It gives new items their vectors. What it has learned for that outlasts a follower.
        self._placer = Placer(base)
        self.follower = Follower(base, store, self._placer, Hidden())
        # Until `start_serving`, a query catches up wholly on its own thread.
        self.serving = False
        self._base = base
        self._store = store
        # Whoever advances `self.follower`, or puts another in its place, holds this lock.
        self._turn = threading.Lock()
        # The first job advances the follower by a write that is too large for a query. The second replaces a stale one.
        self._job = _Job()
        self._rebuild = _Job()
        self._faults: dict[_Task, str] = {}
        # When each of the last few queries finished catching up, oldest first.
        self._last_queries = deque([-math.inf] * _BUSY_QUERIES, _BUSY_QUERIES)
        # After a failure that was not the store's, neither task is begun before this time.
        self._retry_at = -math.inf

    @property
    def fault(self) -> str | None:
        """Why the follower is behind, if advancing or replacing it has failed."""
        return self._faults.get("advance") or self._faults.get("replace")

    def start_serving(self, need: Need) -> None:
        """Catch up with everything, and do now whatever else a query would have to wait for."""
        with self._turn:
            self._guarded("advance", lambda: self._advance(need._replace(timely=True), Pace()))
        try:
            self._placer.warm(need.survey)
        except Exception as error:  # It fails again, and degrades the answers, only if an item needs it.
            _LOG.warning("New items may not be placed. %s", error)
        self.serving = True

    def for_query(self, need: Need) -> None:
        """Catch up as far as a query should."""
        was_idle = not self._queries_are_coming()
        self._catch_up(need, _QUERY_BUDGET if self.serving else math.inf)
        if self.serving and was_idle and self._job.is_running:
            self._job.wait(_IDLE_WAIT)
        self._last_queries.append(time.monotonic())

    def for_writer(self, need: Need) -> None:
        """Catch up wholly, for a writer whose next query must see its write. Queries do not wait meanwhile."""
        self._job.wait()
        # Queries wait for the lock while this thread has it, so a large write goes to the job, which they pass by.
        self._catch_up(need, _QUERY_BUDGET)
        self._job.wait()

    def _catch_up(self, need: Need, budget: float) -> None:
        """Advance the follower on this thread. If that takes more work than the `budget`, start the background job."""
        follower = self.follower
        is_stale = follower.edition != need.hidden.edition
        # A server replaces a stale follower in the background, and goes on with the old one meanwhile.
        must_replace_now = is_stale and not self.serving
        if self.serving:
            if is_stale and time.monotonic() >= self._retry_at:
                self._rebuild.start(lambda: self._guarded("replace", lambda: self._start_again(need)))
            # A query that needs no trends lets the events gather, but only to half of a query's budget. The first new
            # item needs them all counted, and should not have to wait for the background job.
            if follower.events_behind(need.versions) > _QUERY_BUDGET / 2:
                need = need._replace(timely=True)
        if not must_replace_now and follower.is_current(need.versions, timely=need.timely):
            return
        if time.monotonic() < self._retry_at or not self._take_turn():
            return
        try:
            self._guarded("advance", lambda: self._advance(need, Pace(budget)))
        except TooMuch:
            self._job.start(lambda: self._advance_gently(need))
        finally:
            self._turn.release()

    def _take_turn(self) -> bool:
        """Take the lock `_turn`, waiting for another query if need be. Returns False if the background job runs."""
        while not self._job.is_running:
            if self._turn.acquire(timeout=_LOCK_POLL):
                return True
        return False

    def _advance(self, need: Need, pace: Pace) -> None:
        """Advance the follower, with `_turn` held. Outside a server, a stale one is first replaced."""
        follower = self.follower
        if follower.edition != need.hidden.edition and not self.serving:
            follower = Follower(self._base, self._store, self._placer, need.hidden)
        follower.advance(need.versions, need.hidden, need.survey, pace, timely=need.timely)
        self.follower = follower

    def _advance_gently(self, need: Need) -> None:
        with self._turn:
            self._guarded("advance", lambda: self._advance(need, self._gentle_pace()))

    def _start_again(self, need: Need) -> None:
        """Replace the follower, after a prune or a restore. The old one goes on until the new one has caught up."""
        follower = Follower(self._base, self._store, self._placer, need.hidden)
        for _ in range(2):  # The second time takes in what arrived during the first.
            versions, _ = self._store.look()
            follower.advance(versions, need.hidden, need.survey, self._gentle_pace(), timely=True)
        with self._turn:
            self.follower = follower
            self._faults.pop("advance", None)  # That was the old follower's.

    def _guarded(self, task: _Task, work: Callable[[], None]) -> None:
        """Do the `work` of a `task`. Any failure but `TooMuch` becomes its fault, and queries are still answered."""
        try:
            work()
        except TooMuch:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, PolyrecError) else f"{type(error).__name__}: {error!s:.200}."
            fault = f"The latest changes in the store at {self._store.name} could not be applied. {cause}"
            if fault != self._faults.get(task):
                _LOG.warning(fault, exc_info=not isinstance(error, PolyrecError))
            self._faults[task] = fault
            if not isinstance(error, StoreError):
                self._retry_at = time.monotonic() + _RETRY_AFTER
        else:
            self._faults.pop(task, None)

    def _gentle_pace(self) -> Pace:
        return Pace(queries_are_coming=self._queries_are_coming)

    def _queries_are_coming(self) -> bool:
        oldest_of_last_queries = self._last_queries[0]
        return time.monotonic() < oldest_of_last_queries + _BUSY_SECONDS


class _Job:
    """A thread that does one piece of work at a time."""

    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    @property
    def is_running(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, work: Callable[[], None]) -> None:
        """Start this `work` on a new thread, unless the last work is still running."""
        with self._starting:
            if not self.is_running:
                thread = threading.Thread(target=work, daemon=True)
                thread.start()
                self._thread = thread

    def wait(self, seconds: float | None = None) -> None:
        if self._thread is not None:
            self._thread.join(seconds)
