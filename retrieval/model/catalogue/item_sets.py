"""Sets of a catalogue's rows, and the cache of those that queries have asked for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np

from retrieval.support.caches import MEGABYTE, Cache

_SERIALS = count()


@dataclass(frozen=True, eq=False)
class ItemSet:
    """Some of a catalogue's rows, as one bit for each."""

    bits: np.ndarray
    """Row `r` has the bit `r & 7` of the byte `r >> 3`, counted from the least."""
    count: int
    """How many rows the set has."""
    serial: int = field(default_factory=lambda: next(_SERIALS))
    """A number that stands for the set in a cache's key. The set itself in a key would never be freed."""

    @classmethod
    def of_mask(cls, mask: np.ndarray) -> "ItemSet":
        """The rows at which `mask` is true."""
        return cls(np.packbits(mask, bitorder="little"), int(np.count_nonzero(mask)))

    @classmethod
    def of_bits(cls, bits: np.ndarray) -> "ItemSet":
        """The rows whose bits are set."""
        return cls(bits, int(np.count_nonzero(np.unpackbits(bits))))

    @cached_property
    def rows(self) -> np.ndarray:
        """The set's rows, in ascending order."""
        used = np.flatnonzero(self.bits)
        places, bits = np.unpackbits(self.bits[used, None], axis=1, bitorder="little").nonzero()
        return used[places] * 8 + bits

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Whether the set has each of these `rows`."""
        return self.bits[rows >> 3] >> (rows & 7) & 1 > 0

    def __contains__(self, row: int) -> bool:
        return bool(self.bits.item(row >> 3) >> (row & 7) & 1)

    def only(self, rows: np.ndarray) -> "ItemSet":
        """The set of those of these `rows` that this set has."""
        empty = ItemSet(np.zeros(len(self.bits), np.uint8), 0)
        return empty.setting(rows[self.holds(rows)], True)

    def setting(self, rows: np.ndarray, wanted: np.ndarray | bool) -> "ItemSet":
        """A copy that has or lacks each of these `rows`, as `wanted`. It is the same object if nothing changes."""
        changed = np.unique(rows[self.holds(rows) != wanted])
        if not len(changed):
            return self
        bits = self.bits.copy()
        # Each changed row's bit is flipped. So the count gains one for each, but loses one for those that the set had.
        np.bitwise_xor.at(bits, changed >> 3, (1 << (changed & 7)).astype(np.uint8))
        removed = int(np.count_nonzero(self.holds(changed)))
        return ItemSet(bits, self.count + len(changed) - 2 * removed)

    def widened(self, size: int) -> "ItemSet":
        """A copy of the set, with room for a catalogue of `size` rows."""
        return ItemSet(np.pad(self.bits, (0, (size + 7) // 8 - len(self.bits))), self.count)

    def __and__(self, other: "ItemSet") -> "ItemSet":
        return remembered(("and", self.serial, other.serial), lambda: ItemSet.of_bits(self.bits & other.bits))

    def __sub__(self, other: "ItemSet") -> "ItemSet":
        return remembered(("but", self.serial, other.serial), lambda: ItemSet.of_bits(self.bits & ~other.bits))


def _bytes_of(items: ItemSet) -> int:
    """About how much memory a set takes. Its `rows` count only up to a limit, as only small sets are asked for them."""
    # Each of the `rows` takes 8 bytes.
    return items.bits.nbytes + 8 * min(items.count, len(items.bits))


SETS = Cache(64 * MEGABYTE, _bytes_of)


def remembered(key: Hashable, make: Callable[[], ItemSet]) -> ItemSet:
    """The set under this key, from `make` if no query has asked for it lately. The key must be small."""
    return SETS.made(key, make)


def new_serial() -> int:
    """A number that nothing else in this process has, for a part of a key."""
    return next(_SERIALS)
