"""When a log ends, and when each of its items was first seen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retrieval.storage.histories import Histories

NOT_YET = int(np.iinfo(np.int64).max)


@dataclass(frozen=True)
class Clock:
    end: int
    first_seen: np.ndarray
    """NOT_YET for an item without events."""

    @classmethod
    def of(cls, histories: Histories, item_count: int) -> Self:
        first_seen, end = np.full(item_count, NOT_YET), end_of(histories.times)
        np.minimum.at(first_seen, histories.items, histories.times)
        first_seen[first_seen > end] = NOT_YET
        return cls(end, first_seen)

    def younger_than(self, age: int, now: int) -> np.ndarray:
        """A mask of the items. One without events is as new as can be."""
        return (self.first_seen >= now - age) & ((self.first_seen <= now) | (self.first_seen == NOT_YET))


def end_of(times: np.ndarray) -> int:
    """The 99.9th percentile, and then the events that follow it about as closely as those before it.

    So a few wild times cannot move it, and the newest real events, which a trend needs most, still count.
    """
    tail = max(len(times) // 1000, min(20, len(times) // 20))
    last = np.sort(np.partition(times, -(4 * tail + 1))[-(4 * tail + 1) :])
    return int(last[last <= 2 * last[3 * tail] - last[0]][-1])
