"""Every user's events, oldest first, in three flat arrays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from retrieval.storage.arrays import Ids, load_arrays, save_arrays

NO_TIME = int(np.iinfo(np.int64).min)
DAY = 86_400_000


@dataclass(frozen=True)
class Histories:
    """User `u` owns events `offsets[u]:offsets[u + 1]`. Times are epoch milliseconds, or all NO_TIME."""

    users: Ids
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, users: Ids, owners: np.ndarray, items: np.ndarray, times: np.ndarray) -> Self:
        """From events that are already sorted by their owner's row, then by time."""
        offsets = np.concatenate([[0], np.bincount(owners, minlength=len(users)).cumsum()])
        return cls(users, offsets, items.astype(np.int32), times.astype(np.int64))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, user: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[user], self.offsets[user + 1])
        return self.items[span], self.times[span]

    @property
    def timed(self) -> bool:
        return bool(len(self.times) and self.times[0] != NO_TIME)

    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths())

    def firsts(self) -> np.ndarray:
        """Whether each event is its user's first with that item."""
        pairs = self.owners().astype(np.int64) << 32 | self.items
        first = np.zeros(len(pairs), bool)
        first[np.unique(pairs, return_index=True)[1]] = True
        return first

    def popularity(self, item_count: int) -> np.ndarray:
        """How many users had each item."""
        return np.bincount(self.items[self.firsts()], minlength=item_count).astype(np.float32)

    def select(self, keep: np.ndarray) -> Self:
        """The same users with only the events in the mask."""
        return self.of(self.users, self.owners()[keep], self.items[keep], self.times[keep])

    def save(self, folder: Path) -> None:
        self.users.save(folder, "users")
        save_arrays(folder, "events", offsets=self.offsets, items=self.items, times=self.times)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(Ids.load(folder, "users"), *load_arrays(folder, "events", "offsets", "items", "times"))
