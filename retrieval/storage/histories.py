"""Every user's events, oldest first, in flat arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
from numba import njit

from retrieval.storage.arrays import Ids, load_arrays, read_only, save_arrays
from retrieval.storage.event_types import EVENT_TYPES_FILE, EventTypes, load_event_types

NO_TIME = int(np.iinfo(np.int64).min)
DAY = 86_400_000


@dataclass(frozen=True)
class Histories:
    """User `u` owns events `offsets[u]:offsets[u + 1]`. Times are epoch milliseconds, or all NO_TIME."""

    users: Ids
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    """Codes of `event_types`, or else all 0."""
    event_types: EventTypes | None = None

    @classmethod
    def of(
        cls,
        users: Ids,
        owners: np.ndarray,
        items: np.ndarray,
        times: np.ndarray,
        types: np.ndarray | None = None,
        event_types: EventTypes | None = None,
    ) -> Self:
        """From events that are already sorted by their owner's row, then by time."""
        offsets = np.concatenate([[0], np.bincount(owners, minlength=len(users)).cumsum()])
        codes = np.zeros(len(items), np.int8) if types is None else types.astype(np.int8, copy=False)
        arrays = items.astype(np.int32, copy=False), times.astype(np.int64, copy=False)
        return cls(users, offsets, *arrays, codes, event_types)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, user: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[user], self.offsets[user + 1])
        return self.items[span], self.times[span]

    def events(self, user: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        span = slice(self.offsets[user], self.offsets[user + 1])
        return self.items[span], self.times[span], self.types[span]

    @property
    def timed(self) -> bool:
        return bool(len(self.times) and self.times[0] != NO_TIME)

    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths())

    def pairs(self) -> np.ndarray:
        """One number for each event's user and item."""
        return self.owners().astype(np.int64) << 32 | self.items

    def firsts(self, among: np.ndarray | None = None) -> np.ndarray:
        """Whether each event is its user's first with that item, of all events or of those in a mask."""
        among = np.ones(len(self.items), bool) if among is None else among
        return _firsts(read_only(self.offsets), read_only(self.items), among, int(self.items.max(initial=0)) + 1)

    def holds(self, users: np.ndarray, items: np.ndarray, times: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Which of these events are among its own, to within a second where it has times. A user may be -1."""
        own = self.offsets, self.items, self.times, self.types
        return _holds(*own, users.astype(np.int64, copy=False), items.astype(np.int64, copy=False), times, types)

    def rejected(self) -> np.ndarray:
        """Whether each event is with an item that its user's last event with is negative."""
        known = self.event_types
        return (
            known.rejected(self.pairs(), self.types) if known and known.negatives else np.zeros_like(self.types, bool)
        )

    def is_target(self) -> np.ndarray:
        return (self.types < (self.event_types.targets if self.event_types else 1)) & ~self.rejected()

    def accepted(self) -> Self:
        """Without the negative events and the rejected items."""
        known = self.event_types
        return self.select((self.types < known.liked) & ~self.rejected()) if known and known.negatives else self

    def popularity(self, item_count: int) -> np.ndarray:
        """How many users had each item, as a target."""
        return np.bincount(self.items[self.firsts(self.is_target())], minlength=item_count).astype(np.float32)

    def select(self, keep: np.ndarray) -> Self:
        """The same users with only the events in the mask."""
        kept = self.owners()[keep], self.items[keep], self.times[keep], self.types[keep]
        return self.of(self.users, *kept, self.event_types)

    def save(self, folder: Path) -> None:
        self.users.save(folder, "users")
        save_arrays(folder, "events", offsets=self.offsets, items=self.items, times=self.times, types=self.types)
        (folder / EVENT_TYPES_FILE).write_bytes(msgspec.json.encode(self.event_types))

    @classmethod
    def load(cls, folder: Path) -> Self:
        offsets, items, times, types = load_arrays(folder, "events", "offsets", "items", "times", "types")
        return cls(Ids.load(folder, "users"), offsets, items, times, types, load_event_types(folder))


@njit(cache=True, nogil=True)
def _firsts(offsets: np.ndarray, items: np.ndarray, among: np.ndarray, item_count: int) -> np.ndarray:
    firsts, last_user = np.zeros(len(items), np.bool_), np.full(item_count, -1, np.int32)
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            if among[event] and last_user[items[event]] != user:
                firsts[event], last_user[items[event]] = True, user
    return firsts


@njit(cache=True, nogil=True)
def _holds(
    offsets: np.ndarray,
    own_items: np.ndarray,
    own_times: np.ndarray,
    own_types: np.ndarray,
    users: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    types: np.ndarray,
) -> np.ndarray:
    held = np.zeros(len(users), np.bool_)
    for place, user in enumerate(users):
        start, end = (offsets[user], offsets[user + 1]) if user >= 0 else (0, 0)
        if start < end and own_times[start] != NO_TIME and times[place] != NO_TIME:
            own = own_times[start:end]
            start, end = (
                start + np.searchsorted(own, times[place] - 999),
                start + np.searchsorted(own, times[place] + 1000),
            )
        for event in range(start, end):
            held[place] |= own_items[event] == items[place] and own_types[event] == types[place]
    return held
