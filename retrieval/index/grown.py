"""An index with room for more items, which are searched exactly beside it."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from retrieval.index.exact import ExactIndex, Index, Packed, Search
from retrieval.kernels import directions, read_only, rescore, scan, search_scopes
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.model.catalogue.item_sets import remembered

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
        table = np.asarray(np.memmap(self._file, self._dtype, "c", shape=self._shape))
        table[self._first : self._first + len(added)] = added
        return read_only(table)

    def __del__(self) -> None:
        self._file.close()


@dataclass(frozen=True, eq=False)
class GrownIndex:
    """It never changes: `with_vectors` gives another."""

    base: Index
    spare: SpareRows
    vectors: np.ndarray
    count: int
    """How many of the spare rows are in use."""
    packed: Packed

    @classmethod
    def over(cls, base: Index, room: int) -> "GrownIndex":
        """With room for this many more items, and none of them yet."""
        first = len(base.vectors)
        spare = SpareRows(base.vectors, room)
        packed = Packed.empty(first + np.arange(room), typical=base.vectors[:: first // _SAMPLE + 1])
        return cls(base, spare, spare.table(base.vectors[:0]), 0, packed)

    @property
    def first(self) -> int:
        """The first of the spare rows."""
        return len(self.base.vectors)

    @property
    def added(self) -> np.ndarray:
        """The vectors of the spare rows that are in use."""
        return self.vectors[self.first : self.first + self.count]

    def with_vectors(self, rows: np.ndarray, vectors: np.ndarray) -> "GrownIndex":
        """With these vectors at these spare rows."""
        places = rows - self.first
        count = int(places.max(initial=self.count - 1)) + 1
        added = self.vectors[self.first : self.first + count].copy()
        added[places] = vectors
        packed = self.packed._replace(codes=self.packed.codes.copy(), steps=self.packed.steps.copy())
        if len(rows):
            packed.put(places, added[places])
        return replace(self, vectors=self.spare.table(added), count=count, packed=packed)

    def search(self, search: Search, probes: np.ndarray) -> None:
        self.base.search(search._replace(eligible=_before(search.eligible, self.first)), probes)
        found, gate, aims = search.found, search.gate, search.aims
        if not isinstance(self.base, ExactIndex):
            rescore(found, probes, aims, self.vectors)
        if search.scopes is None:
            scan(found, gate, probes, aims, self.vectors, *self.packed.first(self.count))
            return
        scopes = search.scopes
        if not self._members:
            rows = self.packed.order[: self.count]
            pairs = scopes.subtopics[rows].astype(np.int64) << 32 | rows
            self._members.append(Lists.of_pairs(pairs, len(scopes.members)))
        members = self._members[0]
        search_scopes(found, gate, probes, aims, self.vectors, scopes.owners, members.offsets, members.values)

    @cached_property
    def _members(self) -> list[Lists]:
        """The added items of each subtopic, once a search has worked them out."""
        return []


_BY_DIRECTION: WeakKeyDictionary[object, Index] = WeakKeyDictionary()


def by_direction(index: Index, dim: int) -> Index:
    """An index of the same items in which the inner product is the cosine of the first `dim` columns."""
    if index in _BY_DIRECTION:
        return _BY_DIRECTION[index]
    if not isinstance(index, GrownIndex):
        return _BY_DIRECTION.setdefault(index, ExactIndex(directions(index.vectors, dim)))
    if index.spare not in _BY_DIRECTION:
        _BY_DIRECTION[index.spare] = GrownIndex.over(by_direction(index.base, dim), len(index.vectors) - index.first)
    empty = _BY_DIRECTION[index.spare]
    assert isinstance(empty, GrownIndex)
    grown = empty.with_vectors(index.first + np.arange(index.count), directions(index.added, dim))
    return _BY_DIRECTION.setdefault(index, grown)


def _before(items: ItemSet, end: int) -> ItemSet:
    """The set without its rows from `end` on."""

    def shortened() -> ItemSet:
        bits = items.bits[: end // 8 + 1].copy()
        bits[end // 8] &= (1 << end % 8) - 1
        return ItemSet.of_bits(bits)

    return remembered(("before", items.serial, end), shortened)
