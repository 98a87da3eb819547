"""Reading an item's fields in the store under a catalogue's own names.

A *field* is one named text in an update of an item. A `Row` is all of an item's fields, while a `row` that is a number
is the item's place in the catalogue. The *plain* form of a name has no case, spaces or punctuation.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from retrieval.model.catalogue import Branch, Catalogue, Ids, Texts
from retrieval.store.backend import Change, fields_of
from retrieval.store.rows import VECTOR
from retrieval.tables.list_cells import with_bars
from retrieval.tables.names import SUBTOPIC, TOPIC, plain


class Row(NamedTuple):
    """An item's fields. Empty text takes a value away."""

    title: str | None
    """None if no title was given."""
    attributes: dict[str, str]
    vector: str | None
    """The item's features as the text of a list, for a model that was fitted on given ones. None if not given."""


class Naming:
    """Matches fields to a catalogue's title and attributes as columns are matched, whatever their case and spaces."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        # Both dictionaries give the attribute that a field goes to, or None for the title. `_by_name` also caches each
        # spelling that has been looked up.
        self._by_plain_name: dict[str, str | None] = {"title": None, plain(catalogue.columns.title or "title"): None}
        self._by_plain_name |= {plain(name) or name: name for name in catalogue.attributes}
        self._by_name: dict[str, str | None] = {name: name for name in catalogue.attributes}

    def attribute(self, name: str) -> str | None:
        """The attribute that a field of this name goes to. None for the title."""
        if name not in self._by_name:
            self._by_name[name] = self._by_plain_name.get(plain(name), name)
        return self._by_name[name]

    def row(self, texts: Mapping[str, str]) -> Row:
        """An item's `Row`, from the text of each field. Of two fields that go to one attribute, the later holds."""
        cells = {self.attribute(name): text for name, text in texts.items()}
        vector = None if VECTOR in self._catalogue.attributes else cells.pop(VECTOR, None)
        attributes = {name: text for name, text in cells.items() if name is not None}
        # A list is parted as the items file's lists were, such as at commas, and is kept as `a|b`.
        for name, style in self._catalogue.columns.list_styles.items():
            if name in attributes:
                attributes[name] = with_bars(attributes[name], name, style)
        title = cells.get(None)
        return Row(title, attributes, vector)

    def standing(self, update: Change, row: int) -> Row:
        """The fields of an update that still apply. `row` is its item's row in the catalogue, or -1.

        A field that is older than the items file is dropped if that file has a value in its cell.
        """
        texts = {}
        for name, text, time in fields_of(update):
            if row < 0 or time >= self._catalogue.columns.written or self.cell(self.attribute(name), row) is None:
                texts[name] = text
        return self.row(texts)

    def cell(self, attribute: str | None, row: int) -> str | None:
        """The catalogue's own text at this row, of an attribute or else of the title."""
        texts = self._catalogue.titles if attribute is None else self._catalogue.attributes.get(attribute)
        return None if texts is None else texts.take(np.array([row]))[0]

    def branch(self, row: Row) -> Branch:
        """An item's topic and subtopic, read from its fields as they would be from an items file.

        Where a list such as `Comedy|Romance` is the subtopic, its first value is the topic.
        """
        columns = self._catalogue.columns
        taxonomy = self._catalogue.taxonomy
        names = list(row.attributes)
        topic = _first_value(row, [columns.topic, *TOPIC.matches(names)])
        if taxonomy is None or not taxonomy.has_subtopics:
            subtopic = None
        elif columns.topic and not columns.subtopic:  # The subtopics were the whole lists in the column of topics.
            subtopic = topic
        else:
            subtopic = _first_value(row, [columns.subtopic, *SUBTOPIC.matches(names)])
        return (topic or "").partition("|")[0].strip() or None, subtopic

    def described(self, rows: Mapping[str, Row]) -> Catalogue:
        """A catalogue of these items alone, by their ids, with the attributes that the model can know of."""
        attributes = {
            name: Texts.of(row.attributes.get(name) for row in rows.values()) for name in self._catalogue.attributes
        }
        titles = Texts.of(row.title for row in rows.values())
        return Catalogue(Ids.of(rows), titles, attributes, None, self._catalogue.columns)


def _first_value(row: Row, names: Sequence[str | None]) -> str | None:
    """The item's text for the first of these attributes that it has a value for."""
    for name in names:
        if name is not None and row.attributes.get(name):
            return row.attributes[name]
    return None
