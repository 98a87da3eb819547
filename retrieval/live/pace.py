"""How quickly a process takes in what the store has gained, so that a large write holds up no query."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

_Value = TypeVar("_Value")

# The unit of work is the counting of one event. These are the rough costs of the other steps, in that unit.
UPDATE = 10
"""Applying the update of one item."""
PLACING = 50
"""Reading the other events of one user of a new item."""
ENCODING = 200
"""A text model's reading of one title."""
RECOUNTING = 0.02
"""Counting an event again that is in memory."""
COPYING = 0.002
"""Copying a trained item's vector, or passing over one of the log's events."""

# A gentle pace does this much at a time, which takes about half a millisecond, and then lets queries run.
_GENTLE_WORK = 200
_PAUSE_SECONDS = 0.002
# While no queries are coming, this much is done at a time, without a pause.
_QUICK_WORK = 50_000


class TooMuch(Exception):
    """There is more to do than a query may wait for."""


class Pace:
    """A `budget` of work, which is done in small parts with pauses while `queries_are_coming`."""

    def __init__(self, budget: float = math.inf, queries_are_coming: Callable[[], bool] = lambda: False) -> None:
        self._budget = budget
        self._queries_are_coming = queries_are_coming

    def most(self, cost: float) -> int | None:
        """How many steps of this cost there is a budget for. None if there is no limit."""
        return None if math.isinf(self._budget) else int(self._budget / cost)

    def spend(self, work: float) -> None:
        """Take this `work` from the budget before it is begun. Raises `TooMuch` if the budget does not cover it."""
        self._budget -= work
        if self._budget < 0:
            raise TooMuch

    def part_size(self, cost: float = 1) -> int:
        """Pause if queries are coming, and say how many steps of this cost to take next."""
        if not self._queries_are_coming():
            return max(int(_QUICK_WORK / cost), 1)
        time.sleep(_PAUSE_SECONDS)  # Python runs one thread at a time.
        return max(int(_GENTLE_WORK / cost), 1)

    def parts(self, values: Sequence[_Value], cost: float) -> Iterator[Sequence[_Value]]:
        """The values, each of which takes a step of this cost, a part at a time."""
        self.spend(len(values) * cost)
        start = 0
        while start < len(values):
            end = start + self.part_size(cost)
            yield values[start:end]
            start = end
