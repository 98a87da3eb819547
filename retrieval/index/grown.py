"""An index with room for more items, which are searched exactly beside it.

The *base* is the bundle's own index. The *spare rows* follow its rows, and are given to the items that come through the
store. A *probe* is one interest of one query, and its *heap* keeps the best items that it has been offered.
"""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from retrieval.index.exact import ExactIndex, Index, Packed, Scopes, Search, search_within
from retrieval.kernels import directions, read_only, rescore
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.model.catalogue.item_sets import remembered

# About this many of the base's vectors set the scales at which the added ones are packed.
_SAMPLE = 10_000


class SpareRows:
    """Makes tables that begin with the rows of `base`, and have `room` more.

    The tables are private maps of one temporary file. So they share the base's memory, and writing to the spare rows
    of one changes no other.
    """

    def __init__(self, base: np.ndarray, room: int) -> None:
        self._first = len(base)
        self._dtype = base.dtype
        self._shape = (len(base) + room, *base.shape[1:])
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.write(np.ascontiguousarray(base).data)
        self._file.write(bytes(room * base[0].nbytes))
        self._file.flush()

    def table(self, added: np.ndarray) -> np.ndarray:
        """A read-only table in which these rows follow the base's, and the rest are zero."""
        # The mode `c` is copy on write.
        table = np.asarray(np.memmap(self._file, self._dtype, "c", shape=self._shape))
        table[self._first : self._first + len(added)] = added
        return read_only(table)

    def __del__(self) -> None:
        self._file.close()


@dataclass(frozen=True, eq=False)
class GrownIndex:
    """The items of `base`, and those that were added after them. It never changes: `with_vectors` gives another."""

    base: Index
    """The index of the bundle's own items."""
    spare: SpareRows
    """It makes each version of `vectors`, without a copy of the base's."""
    vectors: np.ndarray
    """`[base's items + spare rows, dim]`"""
    count: int
    """How many of the spare rows are in use."""
    packed: Packed
    """The spare rows, as a scan reads them."""

    @classmethod
    def over(cls, base: Index, room: int) -> "GrownIndex":
        """An index of the `base`'s items, with `room` for this many more."""
        first = len(base.vectors)
        spare = SpareRows(base.vectors, room)
        vectors = spare.table(added=base.vectors[:0])
        sample = base.vectors[:: first // _SAMPLE + 1]
        packed = Packed.empty(order=first + np.arange(room), typical=sample)
        return cls(base=base, spare=spare, vectors=vectors, count=0, packed=packed)

    @property
    def first(self) -> int:
        """The first of the spare rows."""
        return len(self.base.vectors)

    @property
    def added(self) -> np.ndarray:
        """The vectors of the spare rows that are in use."""
        return self.vectors[self.first : self.first + self.count]

    def with_vectors(self, rows: np.ndarray, vectors: np.ndarray) -> "GrownIndex":
        """A copy with `vectors` `[rows, dim]` at these spare rows."""
        places = rows - self.first
        count = int(places.max(initial=self.count - 1)) + 1
        added = self.vectors[self.first : self.first + count].copy()
        added[places] = vectors
        packed = self.packed._replace(codes=self.packed.codes.copy(), steps=self.packed.steps.copy())
        if len(rows):
            packed.put(places, added[places])
        return replace(self, vectors=self.spare.table(added), count=count, packed=packed)

    def search(self, search: Search, probes: np.ndarray) -> None:
        """Fill the heaps of these probes from the base, and then offer them the added items."""
        eligible_in_base = _before(search.eligible, self.first)
        self.base.search(search._replace(eligible=eligible_in_base), probes)
        if not isinstance(self.base, ExactIndex):  # A graph's results come without scores.
            rescore(search.heaps, probes, search.aims, self.vectors)
        if search.scopes is None:
            self.packed.first(self.count).search(search, probes, self.vectors)
        else:
            search_within(search, probes, self.vectors, search.scopes.owners, self._added_members(search.scopes))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of `vectors[rows]`.

        The base's rows are read from the base. In `vectors`, which is mapped anew, each would be a page fault.
        """
        is_added = rows >= self.first
        vectors = self.base.take(np.where(is_added, 0, rows))
        vectors[is_added] = self.vectors[rows[is_added]]
        return vectors

    def _added_members(self, scopes: Scopes) -> Lists:
        """The added items of each subtopic."""
        if not self._members:
            rows = self.packed.order[: self.count]
            subtopics = scopes.subtopics[rows].astype(np.int64)
            subtopic_row_pairs = subtopics << 32 | rows
            self._members.append(Lists.of_pairs(subtopic_row_pairs, len(scopes.members)))
        return self._members[0]

    @cached_property
    def _members(self) -> list[Lists]:
        """Where `_added_members` keeps its result, since the index itself is frozen."""
        return []


# The results of `by_direction`, by index. Under a `SpareRows` is the result for its index with no item added yet.
_BY_DIRECTION: WeakKeyDictionary[object, Index] = WeakKeyDictionary()


def by_direction(index: Index, dim: int) -> Index:
    """An index of the same items in which the inner product is the cosine of the first `dim` columns."""
    if index in _BY_DIRECTION:
        return _BY_DIRECTION[index]
    if isinstance(index, GrownIndex):
        return _BY_DIRECTION.setdefault(index, _grown_by_direction(index, dim))
    units = directions(index.vectors, dim)
    return _BY_DIRECTION.setdefault(index, ExactIndex(units))


def _grown_by_direction(index: GrownIndex, dim: int) -> GrownIndex:
    """`by_direction` for a grown index. The base's part is made once for all indexes with the same spare rows."""
    if index.spare not in _BY_DIRECTION:
        room = len(index.vectors) - index.first
        _BY_DIRECTION[index.spare] = GrownIndex.over(by_direction(index.base, dim), room)
    empty = _BY_DIRECTION[index.spare]
    assert isinstance(empty, GrownIndex)
    added_rows = index.first + np.arange(index.count)
    return empty.with_vectors(added_rows, directions(index.added, dim))


def _before(items: ItemSet, end: int) -> ItemSet:
    """The set of `items` without its rows from `end` on."""

    def shortened() -> ItemSet:
        last_byte, bits_kept = divmod(end, 8)
        bits = items.bits[: last_byte + 1].copy()
        # The set covers the spare rows too, so it has this byte. Only its bits below `end` stay.
        bits[last_byte] &= (1 << bits_kept) - 1
        return ItemSet.of_bits(bits)

    return remembered(("before", items.serial, end), shortened)
