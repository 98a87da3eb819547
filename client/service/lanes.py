"""Threads that run requests away from the event loop, and the order in which requests get one."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from client.service.replies import busy

_Result = TypeVar("_Result")
_HEAVIEST_CLASS = 8
# So many rounds of the event loop take a request from a new connection to its lane.
_ROUNDS_TO_ARRIVE = 5


class Lane:
    """Runs work on so many `threads`.

    Requests of about the same weight make a class, and classes take turns. However many heavy requests are waiting, a
    light one therefore waits for only one of them. A class holds `max_pending` requests, and refuses more.

    The event loop stands still for up to `brief_seconds` while work runs. For work that is usually over by then, this
    is much quicker than being woken afterwards, and work that takes longer still leaves the loop free.
    """

    def __init__(self, threads: int, max_pending: int, brief_seconds: float = 0) -> None:
        self._executor = ThreadPoolExecutor(threads)
        self._free_threads = threads
        self._max_pending = max_pending
        self._brief_seconds = brief_seconds
        self._pending = Counter[int]()
        self._waiting: dict[int, deque[asyncio.Future[None]]] = {}
        self._last_turn: dict[int, float] = {}

    async def run(self, weight: float, work: Callable[[], _Result]) -> _Result:
        """The result of `work`, once a request of this `weight` has had its turn."""
        weight_class = min(int(weight).bit_length(), _HEAVIEST_CLASS)
        if self._pending[weight_class] >= self._max_pending:
            raise busy()
        self._pending[weight_class] += 1
        try:
            await self._take_thread(weight_class)
            try:
                return await self._in_thread(work)
            finally:
                self._pass_thread_on(_ROUNDS_TO_ARRIVE if weight_class > 0 else 0)
        finally:
            self._pending[weight_class] -= 1

    async def _take_thread(self, weight_class: int) -> None:
        if self._free_threads > 0:
            self._free_threads -= 1
            # Requests that came with this one are counted first, or they would queue unseen behind it.
            await asyncio.sleep(0)
        else:
            turn = asyncio.get_running_loop().create_future()
            self._waiting.setdefault(weight_class, deque()).append(turn)
            await turn
        self._last_turn[weight_class] = time.monotonic()

    async def _in_thread(self, work: Callable[[], _Result]) -> _Result:
        running = self._executor.submit(work)
        if self._brief_seconds:
            with suppress(TimeoutError):
                return running.result(self._brief_seconds)
        return await asyncio.wrap_future(running)

    def _pass_thread_on(self, rounds_to_wait: int) -> None:
        """The wait lets in the lighter requests that came while the loop stood still."""
        if not self._waiting:
            self._free_threads += 1
            return
        if rounds_to_wait > 0:
            asyncio.get_running_loop().call_soon(self._pass_thread_on, rounds_to_wait - 1)
            return
        next_class = min(self._waiting, key=lambda weight_class: self._last_turn.get(weight_class, 0))
        turn = self._waiting[next_class].popleft()
        if not self._waiting[next_class]:
            del self._waiting[next_class]
        if turn.cancelled():
            self._pass_thread_on(0)
        else:
            turn.set_result(None)
