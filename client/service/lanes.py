"""Threads that run requests away from the event loop, and the order in which requests get one.

A request's *weight* is an estimate of its work beyond that of the smallest query, in such queries. Its *turn* is its
use of a thread, and its *companions* are the waiting requests that it takes along in one batch.
"""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar, cast

from client.service.replies import busy

_Result = TypeVar("_Result")
_Request = TypeVar("_Request")
MOST_TOGETHER = 16
"""How many requests one turn answers. More would save little, and hold up the others."""
# The event loop stands still for a `QuickThread` this long at most.
_BRIEF_SECONDS = 0.02
# All weights from 128 up are in this class.
_HEAVIEST_CLASS = 8
# A request takes this many rounds of the event loop to get from a new connection to its lane.
_ROUNDS_TO_ARRIVE = 5


class Threads:
    """So many threads, for work that waits for a disk, a lock or another process."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._executor = ThreadPoolExecutor(count)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """The result of `work`."""
        return await asyncio.get_running_loop().run_in_executor(self._executor, work)


class QuickThread:
    """One thread, for work that is nearly always brief. It takes one piece at a time.

    The event loop stands still while it waits, since futures and waking would slow a plain query down. It
    goes on if the work turns out to be slow, so that the probes are answered whatever a query does.
    """

    count = 1

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], Any]] = SimpleQueue()
        self._outcomes: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._do_work, daemon=True).start()

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """The result of `work`."""
        self._work.put(work)
        try:
            outcome = self._outcomes.get(timeout=_BRIEF_SECONDS)
        except Empty:
            outcome = await asyncio.to_thread(self._outcomes.get)
        if isinstance(outcome, Exception):
            raise outcome
        return cast(_Result, outcome)

    def _do_work(self) -> None:
        while True:
            work = self._work.get()
            try:
                self._outcomes.put(work())
            except Exception as error:
                self._outcomes.put(error)


class _Waiter(NamedTuple):
    """A request that waits for its turn."""

    turn: asyncio.Future[Any]
    """It is resolved with `_OWN_TURN`, or with the request's result if another request's turn has run it."""
    work: Callable[[list[Any]], list[Any]]
    request: Any


_OWN_TURN = object()
# The class of the requests whose weight is below 1. Only they are run in batches.
_LIGHTEST_CLASS = 0


class Lane:
    """Gives requests their turns on these `threads`.

    Requests of about the same weight make a class, and classes take turns. However many heavy requests are waiting, a
    light one therefore waits for only one of them. A class holds `max_pending` requests, and refuses more.
    """

    def __init__(self, threads: Threads | QuickThread, max_pending: int) -> None:
        self._threads = threads
        self._free_threads = threads.count
        self._max_pending = max_pending
        # By class: how many requests are waiting or running, the line of those that wait, and when one last had a turn.
        # A class without a waiting request has no line. Only the event loop touches these, so they need no lock.
        self._pending = Counter[int]()
        self._waiting: dict[int, deque[_Waiter]] = {}
        self._last_turn: dict[int, float] = {}

    async def run(self, weight: float, work: Callable[[], _Result]) -> _Result:
        """The result of `work`, once a request of this `weight` has had its turn."""
        return await self.run_together(weight, lambda _: [work()], None)

    async def run_together(
        self, weight: float, work: Callable[[list[_Request]], list[_Result]], request: _Request
    ) -> _Result:
        """Run a `request` in its turn, perhaps in one batch with others, and return its result.

        A request of the lightest class takes along those that are already waiting for the same `work`. It never waits
        for more to come.

        Args:
            weight: How much work the request is, as `weight.weigh` judges it.
            work: It takes a list of requests, and returns a result for each.
            request: What to put in that list.
        """
        # Each class spans twice the weights of the one before: below 1, 1 to 2, 2 to 4, and so on.
        weight_class = min(int(weight).bit_length(), _HEAVIEST_CLASS)
        if self._pending[weight_class] >= self._max_pending:
            raise busy()
        self._pending[weight_class] += 1
        try:
            outcome = await self._wait(weight_class, work, request)
            if outcome is not _OWN_TURN:
                return cast(_Result, outcome)
            return await self._use_turn(weight_class, work, request)
        finally:
            self._pending[weight_class] -= 1

    async def _wait(self, weight_class: int, work: Callable[[list[Any]], list[Any]], request: Any) -> Any:
        """Wait for a thread and return `_OWN_TURN`, or return the result if another's turn has brought it."""
        if self._free_threads > 0:
            self._free_threads -= 1
            # Yield once, so that requests which came with this one join the line and can share its batch.
            await asyncio.sleep(0)
            return _OWN_TURN
        waiter = _Waiter(asyncio.get_running_loop().create_future(), work, request)
        self._waiting.setdefault(weight_class, deque()).append(waiter)
        return await waiter.turn

    async def _use_turn(
        self, weight_class: int, work: Callable[[list[_Request]], list[_Result]], request: _Request
    ) -> _Result:
        """Run the `work` for this `request` and its companions, hand them their results, and free the thread."""
        self._last_turn[weight_class] = time.monotonic()
        companions = self._take_companions(work) if weight_class == _LIGHTEST_CLASS else []
        requests = [request, *(companion.request for companion in companions)]
        try:
            result, *companions_results = await self._threads.run(partial(work, requests))
            for companion, companions_result in zip(companions, companions_results, strict=True):
                if not companion.turn.done():
                    companion.turn.set_result(companions_result)
            return result
        finally:
            for companion in companions:
                if not companion.turn.done():  # The work has failed, or the service is stopping.
                    companion.turn.set_exception(busy())
            self._pass_thread_on(_ROUNDS_TO_ARRIVE if weight_class > _LIGHTEST_CLASS else 0)

    def _take_companions(self, work: Callable[[list[Any]], list[Any]]) -> list[_Waiter]:
        """Take the first requests that wait for this `work` out of the lightest class's line, and return them."""
        if _LIGHTEST_CLASS not in self._waiting:
            return []
        companions: list[_Waiter] = []
        others = deque[_Waiter]()
        for waiter in self._waiting.pop(_LIGHTEST_CLASS):
            joins = waiter.work == work and len(companions) < MOST_TOGETHER - 1
            if joins:
                companions.append(waiter)
            else:
                others.append(waiter)
        if others:
            self._waiting[_LIGHTEST_CLASS] = others
        return companions

    def _pass_thread_on(self, rounds_to_wait: int) -> None:
        """Give a free thread to the class whose last turn is longest ago, after so many rounds of the event loop.

        Those rounds let in the lighter requests that came while the loop stood still.
        """
        if not self._waiting:
            self._free_threads += 1
            return
        if rounds_to_wait > 0:
            asyncio.get_running_loop().call_soon(self._pass_thread_on, rounds_to_wait - 1)
            return
        next_class = min(self._waiting, key=lambda weight_class: self._last_turn.get(weight_class, 0))
        line = self._waiting[next_class]
        turn = line.popleft().turn
        if not line:
            del self._waiting[next_class]
        if turn.cancelled():
            self._pass_thread_on(0)
        else:
            turn.set_result(_OWN_TURN)
