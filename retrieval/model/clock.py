"""When a log ends, and when each of its items was first seen."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from retrieval.kernels.basics import NOT_YET
from retrieval.model.catalogue import Histories, ItemSet
from retrieval.model.catalogue.item_sets import new_serial, remembered


@dataclass(frozen=True)
class _Ages:
    """When each item was first seen. Clocks share it, and so its cached sets, until one of those times changes."""

    first_seen: np.ndarray
    serial: int = field(default_factory=new_serial)
    """A number that stands for these times in the keys of cached sets."""

    def since(self, earliest: int) -> ItemSet:
        """The items that were first seen at `earliest` or later.

        The set is cached by how many items are older, so it stays the same until a moving clock passes an item.
        """
        older = int(self._sorted.searchsorted(earliest))
        return remembered((self.serial, older), lambda: ItemSet.of_mask(self.first_seen >= earliest))

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self.first_seen)


@dataclass(frozen=True)
class Clock:
    """The time at which a log ends, and when each of its items was first seen. Times are in epoch milliseconds."""

    end: int
    _ages: _Ages

    @classmethod
    def of(cls, histories: Histories, item_count: int) -> Self:
        """The clock at the end of a log with these `histories`, in a catalogue of `item_count` rows."""
        end = end_of(histories.times)
        # `NOT_YET` is later than any real time.
        first_seen = np.full(item_count, NOT_YET)
        np.minimum.at(first_seen, histories.items, histories.times)
        first_seen[first_seen > end] = NOT_YET
        return cls(end, _Ages(first_seen))

    @property
    def first_seen(self) -> np.ndarray:
        """The time of each item's first event. It is `NOT_YET` for an item without events."""
        return self._ages.first_seen

    def seen_since(self, earliest: int) -> ItemSet:
        """The items that were first seen at this time or later. One without events is as new as can be."""
        return self._ages.since(earliest)

    def later(self, items: np.ndarray, times: np.ndarray, end: int) -> "Clock":
        """The clock at a later `end`, by which these `items` have been seen at these `times`."""
        first_seen = earliest(self.first_seen, items, times)
        return Clock(end, self._ages if first_seen is self.first_seen else _Ages(first_seen))


def earliest(first_seen: np.ndarray, items: np.ndarray, times: np.ndarray) -> np.ndarray:
    """`first_seen`, once these items have been seen at these times. It is the same array if none was seen sooner."""
    if not (times < first_seen[items]).any():
        return first_seen
    first_seen = first_seen.copy()
    np.minimum.at(first_seen, items, times)
    return first_seen


def end_of(times: np.ndarray) -> int:
    """When a log with these `times` ends.

    That is the 99.9th percentile, moved on over the later events that follow it about as closely as those before it. So
    a few wild times cannot move the end, and the newest real events, which a trend needs most, still count.
    """
    # The tail is the last thousandth of the events. In a small log it is 20 events, or a twentieth if that is fewer.
    tail = max(len(times) // 1000, min(20, len(times) // 20))
    count = 4 * tail + 1
    last = np.sort(np.partition(times, -count)[-count:])
    percentile = last[3 * tail]  # `tail` events come after it.
    # Those may take as long as the `3 * tail` events before it did.
    latest_allowed = 2 * percentile - last[0]
    return int(last[last <= latest_allowed][-1])
