"""A catalogue's ids and texts, with the store's updates laid over them.

An *update* is the store's entry for one item, with every field that has been sent for it. A *new* item is one that the
catalogue lacks. A `Row` is an item's title, attributes and vector as texts, while a `row` is its place in the
catalogue. `HashTrieMap` is a dictionary that never changes, whose `update` gives a new one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs
from rpds import HashTrieMap

from retrieval.live.naming import Naming, Row
from retrieval.model.catalogue import Catalogue, EditedTexts, GrownIds, Ids, Taxonomy, Texts
from retrieval.model.catalogue.values import as_kept
from retrieval.store.backend import Change

_NO_TEXTS = Texts.of([None])


class Touched(NamedTuple):
    """What some updates have changed."""

    new_items: dict[str, Row]
    """The items that the bundle lacks, with all their fields."""
    rows: dict[str, np.ndarray]
    """For each attribute, the rows at which it has another text."""


@dataclass(frozen=True)
class Edits:
    """The titles, attributes and new items that updates have laid over the catalogue `base`.

    It never changes. `with_updates` gives the next one, which shares all that has stayed the same.
    """

    base: Catalogue
    naming: Naming
    """Matches the names of an update's fields to the base's title and attributes."""
    titles: HashTrieMap[int, str] = field(default_factory=HashTrieMap)
    """The updated titles, by row."""
    attributes: dict[str, HashTrieMap[int, str]] = field(default_factory=dict)
    """For each updated attribute, its texts by row. Empty text takes a value away."""
    new: HashTrieMap[str, Row] = field(default_factory=HashTrieMap)
    """The fields of the items that `base` lacks."""
    rows: HashTrieMap[str, int] = field(default_factory=HashTrieMap)
    """The row of each new item. These rows follow the base's."""
    ids: HashTrieMap[int, str] = field(default_factory=HashTrieMap)
    """The id of each new item, by its row."""

    @classmethod
    def of(cls, base: Catalogue) -> Edits:
        """The edits of a catalogue that has had no update yet."""
        return cls(base, Naming(base))

    def with_updates(self, updates: Sequence[Change]) -> tuple[Edits, Touched]:
        """The edits after these updates from the store, and what those have changed.

        Each update has all the fields of its item. New items get rows in the given order.
        """
        base_rows = self.base.ids.find([update.key for update in updates]).tolist()
        pairs = zip(updates, base_rows, strict=True)
        # `standing` drops the fields that a later items file has overridden.
        return self.with_fields({update.key: self.naming.standing(update, row) for update, row in pairs})

    def with_fields(self, items: Mapping[str, Row]) -> tuple[Edits, Touched]:
        """The edits after giving these items these fields, from the store or a file, and what that has changed."""
        titles = {}
        cells: dict[str, dict[int, str]] = defaultdict(dict)
        new_items = {}
        # The rows of the new items that no earlier update has had.
        added: dict[str, int] = {}
        base_rows = self.base.ids.find(list(items)).tolist()
        for (item, fields), row in zip(items.items(), base_rows, strict=True):
            if row < 0:
                new_items[item] = fields
                if item not in self.rows:
                    added[item] = len(self.base) + len(self.rows) + len(added)
                # New rows follow the base's, so none of them is 0.
                row = added.get(item) or self.rows[item]
            if fields.title is not None and fields.title != self.titles.get(row):
                titles[row] = fields.title
            for name, text in fields.attributes.items():
                if name not in self.attributes or text != self.attributes[name].get(row):
                    cells[name][row] = text
        attributes = {name: self.attributes.get(name, HashTrieMap()).update(texts) for name, texts in cells.items()}
        edits = replace(
            self,
            titles=self.titles.update(titles),
            attributes=self.attributes | attributes,
            new=self.new.update(new_items),
            rows=self.rows.update(added),
            ids=self.ids.update({row: item for item, row in added.items()}),
        )
        return edits, Touched(new_items, {name: np.array(list(texts)) for name, texts in cells.items()})

    def view(self, size: int, before: Catalogue, touched: Touched) -> Catalogue:
        """The catalogue that queries read, with texts for `size` rows and without a taxonomy.

        `before` is the last view, or else the base, and `touched` what has changed since.
        """
        base = self.base
        attributes: dict[str, Texts] = {}
        for name in base.attributes | self.attributes:
            edits = self.attributes.get(name, HashTrieMap())
            attributes[name] = EditedTexts.over(base.attributes.get(name, _NO_TEXTS), edits, size)
        return Catalogue(
            ids=GrownIds(base.ids.values, base.ids.order, base.ids, self.ids, self.rows),
            titles=EditedTexts.over(base.titles, self.titles, size),
            attributes=attributes,
            columns=base.columns,
            indexed=before.searchable.edited(attributes, touched.rows),
        )

    def settled(self, new: Sequence[str]) -> Catalogue:
        """The edited catalogue, copied into arrays of its own, with only the `new` items after the base's.

        A value that does not fit its column is left out.
        """
        base = self.base
        view = self.view(len(base) + len(self.rows), base, Touched({}, {}))
        rows = np.array([*range(len(base)), *(self.rows[item] for item in new)])
        attributes = {}
        loose = list(base.columns.loose)
        for name, texts in view.attributes.items():
            cells = texts.take(rows)
            if name in self.attributes:
                # The form says whether the column holds numbers, dates, truths or text. It is `any` for an attribute
                # that only the store has supplied, and the catalogue lists those as `loose`.
                form = base.searchable.form(name)
                kept = {text: as_kept(form, text) for text in self.attributes[name].values()}
                cells = [text and kept.get(text, text) for text in cells]
                if form == "any" and name not in loose:
                    loose.append(name)
            attributes[name] = Texts.of(cells)
        taxonomy = None
        if base.taxonomy is not None:
            taxonomy = Taxonomy.of([*base.taxonomy.take(), *(self.naming.branch(self.new[item]) for item in new)])
        columns = structs.replace(base.columns, loose=tuple(loose))
        return Catalogue(Ids.of(view.ids.take(rows)), Texts.of(view.titles.take(rows)), attributes, taxonomy, columns)


def in_order(updates: Iterable[Change]) -> list[Change]:
    """These updates, sorted by when each item was first updated, which is the same order in every process."""
    return sorted(updates, key=lambda update: (update.first, update.key))


def updated(catalogue: Catalogue, updates: Iterable[Change], *, adding: bool) -> Catalogue:
    """The catalogue with these updates. With `adding`, it also gains the items that it lacks."""
    edits, touched = Edits.of(catalogue).with_updates(in_order(updates))
    return edits.settled(list(touched.new_items) if adding else [])


def says_nothing_new(naming: Naming, update: Change, row: int) -> bool:
    """Whether the catalogue of `naming`, in which the update's item has this row, is the same without the update."""
    if row < 0:
        return False
    fields = naming.standing(update, row)
    # The cell of the attribute None is the title.
    if fields.title is not None and naming.cell(None, row) != (fields.title or None):
        return False
    return all(naming.cell(name, row) == (text or None) for name, text in fields.attributes.items())
