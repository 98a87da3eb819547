"""Ids and texts with later changes laid over them, at a cost that does not grow with the catalogue.

The changes are kept in a `HashTrieMap`, a dictionary that never changes and whose later versions share its memory.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from rpds import HashTrieMap

from retrieval.model.catalogue.columns import Ids, Texts
from retrieval.support.plain import plain_id


@dataclass(frozen=True)
class GrownIds(Ids):
    """The ids of a bundle's items, and after them those that were added since. `values` has only the bundle's."""

    trained: Ids
    """The bundle's ids alone."""
    added: HashTrieMap[int, str]
    """The added ids, by row."""
    rows: HashTrieMap[str, int]
    """The rows of the added ids, by id."""

    def __len__(self) -> int:
        return len(self.values) + len(self.added)

    def take(self, rows: np.ndarray | slice = slice(None)) -> list[str]:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        first_added = len(self.values)
        listed = rows.tolist()
        if max(listed, default=0) < first_added:
            return self.trained.take(rows)
        # An added row reads the bundle's last id here, which the next line replaces.
        ids = self.trained.take(np.minimum(rows, first_added - 1))
        return [item if row < first_added else self.added[row] for row, item in zip(listed, ids, strict=True)]

    def row(self, name: str) -> int:
        row = self.trained.row(name)
        return self.rows.get(plain_id(name), -1) if row < 0 else row

    def _respelled(self, name: str) -> int:
        # The inherited `find` calls this for each id that is not among `values`, and so finds the added ids too. An
        # added row is never 0, since the bundle's rows come first.
        return self.rows.get(plain_id(name)) or self.trained._respelled(name)


@dataclass(frozen=True)
class EditedTexts(Texts):
    """A column of `size` texts. A row has its text in `edits` if there is one, and else its text in `unedited`."""

    unedited: Texts
    edits: HashTrieMap[int, str]
    size: int

    @classmethod
    def over(cls, texts: Texts, edits: HashTrieMap[int, str], size: int) -> EditedTexts:
        """`texts` with these edits, and with empty rows up to `size`."""
        return cls(texts.data, texts.offsets, texts, edits, size)

    def __len__(self) -> int:
        return self.size

    def take(self, rows: np.ndarray | None = None) -> list[str | None]:
        first_added = len(self.unedited)
        if rows is None:
            texts = self.unedited.take() + [None] * (self.size - first_added)
            for row, text in self.edits.items():
                texts[row] = text or None
            return texts
        # An added row reads the last unedited text here, which the loop replaces.
        texts = self.unedited.take(np.minimum(rows, first_added - 1))
        for place, row in enumerate(rows.tolist()):
            edit = self.edits.get(row)
            if edit is not None or row >= first_added:
                texts[place] = edit or None
        return texts
