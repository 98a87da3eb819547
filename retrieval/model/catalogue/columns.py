"""Ids, texts, lists and sets of rows, each kept in a few flat arrays, which can be memory-mapped."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from retrieval.support.plain import plain_id

# What exporting tools write where there is no value.
NEVER_A_VALUE = ("\\N", "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "<NA>")
MISSING_WORDS = ("na", "n/a", "nan", "nat", "null", "none")
# Answers show the same texts again and again, so decoded texts are cached, up to this many bytes. A list of more than
# `_FEW_TEXTS` bypasses the cache, since it would push the others out.
_BYTES_KEPT = 16 << 20
_BYTES_OF_ENTRY = 200  # What a cached text is taken to cost beside its own bytes.
_FEW_TEXTS = 1000
# Up to this many ids are quicker to find one by one.
_FEW_IDS = 3
# A column of this many ids or texts at most is decoded whole, which makes a look-up several times as quick.
_KEPT_WHOLE = 30_000


def is_missing(text: str) -> bool:
    """Whether a cell's `text` is empty, or is a mark of a missing value such as `NA`."""
    return not text or text in NEVER_A_VALUE or text.lower() in MISSING_WORDS


def end_to_end(arrays: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    """Join the `arrays` into a new array of this `dtype`. A lone array is copied, which is quicker than joining."""
    return np.array(arrays[0], dtype) if len(arrays) == 1 else np.concatenate(arrays, dtype=dtype)


@dataclass(frozen=True)
class Ids:
    """Distinct ids by row, as fixed-width UTF-8, with the order that sorts them. 53 and 53.0 find one another.

    `values` has the id of each row, and `values[order]` is sorted, for a binary search.
    """

    values: np.ndarray
    order: np.ndarray

    @classmethod
    def of(cls, ids: Iterable[str]) -> Self:
        """Store these `ids`, each at the row that is its place among them."""
        values = np.array([text.encode() for text in ids], dtype=np.bytes_)
        return cls(values, np.argsort(values, kind="stable"))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        """Return the ids at these `rows`, or all of them."""
        if len(self.values) <= _KEPT_WHOLE and not isinstance(rows, slice):
            return self._all.take(rows).tolist()
        return list(map(bytes.decode, self.values[rows].tolist()))

    @cached_property
    def _all(self) -> np.ndarray:
        return np.array(list(map(bytes.decode, self.values.tolist())), object)

    @cached_property
    def _rows_by_id(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self._all.tolist())}

    def row(self, name: str) -> int:
        """The row of one id, or -1. It costs a third as much as `find`, or less."""
        if len(self.values) <= _KEPT_WHOLE:
            row = self._rows_by_id.get(name)
            return self._respelled(name) if row is None else row
        encoded = name.encode()
        place = self.values.searchsorted(np.array(encoded, self.values.dtype), sorter=self.order)
        is_match = place < len(self.values) and self.values.item(self.order.item(place)) == encoded
        return self.order.item(place) if is_match else self._respelled(name)

    def find(self, ids: Sequence[str]) -> np.ndarray:
        """The row of each id, or -1."""
        if not ids or not len(self):
            return np.full(len(ids), -1)
        if len(ids) <= _FEW_IDS:
            return np.array([self.row(name) for name in ids])
        encoded = [text.encode() for text in ids]
        places = self.values.searchsorted(np.array(encoded, dtype=self.values.dtype), sorter=self.order)
        rows = self.order.take(places, mode="clip")
        # Compared as Python bytes, since the fixed width above cuts a longer id short.
        is_match = [have == want for have, want in zip(self.values[rows].tolist(), encoded, strict=True)]
        rows = np.where(is_match, rows, -1)
        if not all(is_match):
            for place in np.flatnonzero(rows < 0).tolist():
                rows[place] = self._respelled(ids[place])
        return rows

    def _respelled(self, name: str) -> int:
        """The row of an id that is stored in another spelling, as 53 for 53.0 or the reverse. -1 if there is none."""
        # The plain form of a whole number has no point: that of 53.0 is 53.
        plain = plain_id(name) if "." in name else name
        return self._with_points.get(name, -1) if plain == name else self.row(plain)

    @cached_property
    def _with_points(self) -> dict[str, int]:
        """The rows of ids such as 53.0, which a log keeps if it has others such as 53.5, by their plain forms."""
        places_of_points = np.flatnonzero(self.values.view(np.uint8) == ord("."))
        rows = np.unique(places_of_points // self.values.itemsize)
        rows = rows[np.char.endswith(self.values[rows], b"0")]
        return {plain_id(name): row for name, row in zip(self.take(rows), rows.tolist(), strict=True)}


@dataclass(frozen=True)
class Texts:
    """Text of any length by row, as the UTF-8 bytes `data[offsets[row]:offsets[row + 1]]`. Empty text reads as None."""

    data: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        """Store one of these `texts` for each row. None and an empty text are both a missing one."""
        encoded = [(text or "").encode() for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: np.ndarray | None = None) -> list[str | None]:
        """Return the texts at these `rows`, or all of them, with None for a missing one."""
        if not len(self.data):  # A shortcut for a column in which every text is missing.
            return [None] * len(self if rows is None else rows)
        if rows is not None and len(self.offsets) <= _KEPT_WHOLE and len(self.data) <= _BYTES_KEPT:
            return self._all.take(rows).tolist() if len(rows) else []
        listed = range(len(self.offsets) - 1) if rows is None else rows.tolist()
        decode = self._decoded if len(listed) <= _FEW_TEXTS else self._decoded.__wrapped__
        return list(map(decode, listed))

    @cached_property
    def _all(self) -> np.ndarray:
        """Every row's text, and then None, which the row -1 gets."""
        return np.array([*map(self._decoded.__wrapped__, range(len(self.offsets) - 1)), None], object)

    @cached_property
    def _decoded(self) -> Any:
        """A function from a row to its text, with a cache. Its `__wrapped__` is the same function without the cache."""
        data = self.data.data
        start = self.offsets.item
        longest = int(np.diff(self.offsets).max())
        kept = _BYTES_KEPT // (longest + _BYTES_OF_ENTRY)
        return lru_cache(kept)(lambda row: str(data[start(row) : start(row + 1)], "utf-8") or None)


@dataclass(frozen=True)
class Lists:
    """List `i` is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, lists: Sequence[np.ndarray], dtype: type = np.int64) -> "Lists":
        """Put these `lists` end to end, as values of this `dtype`."""
        return cls(np.array([0, *accumulate(map(len, lists))]), end_to_end(lists, dtype))

    @classmethod
    def of_pairs(cls, pairs: np.ndarray, count: int) -> "Lists":
        """Make `count` lists from `pairs`, each a list's number and a value, packed as `list << 32 | value`.

        It sorts `pairs` in place. Each list comes out sorted, with no value twice.
        """
        pairs.sort()
        is_first = np.append(True, pairs[1:] != pairs[:-1])[: len(pairs)]  # The slice is for when there are no pairs.
        pairs = pairs[is_first]
        least_pair_of_each_list = np.arange(count + 1) << 32
        offsets = pairs.searchsorted(least_pair_of_each_list)
        values = pairs & 0xFFFFFFFF
        return cls(offsets, values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, number: int) -> np.ndarray:
        return self.values[self.offsets[number] : self.offsets[number + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def lengths(self) -> np.ndarray:
        """Return `[lists]`: how many values each list has."""
        return self.offsets[1:] - self.offsets[:-1]

    def owners(self) -> np.ndarray:
        """Return `[values]`: the number of the list that each value is in."""
        return np.arange(len(self)).repeat(self.lengths())

    def where(self, keep: np.ndarray) -> "Lists":
        """Every list, with only its values that are in the mask `keep` `[values]`."""
        return Lists(np.append(0, keep.cumsum())[self.offsets], self.values[keep])

    def only(self, keep: np.ndarray) -> "Lists":
        """Only the lists that are in the mask `keep` `[lists]`."""
        return Lists(np.append(0, self.lengths()[keep].cumsum()), self.values[keep[self.owners()]])
