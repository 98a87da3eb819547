"""The items that can be recommended. An item's row is its number everywhere else."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, TypeAlias

import msgspec
import numpy as np

from retrieval.model.catalogue.attributes import Attributes
from retrieval.model.catalogue.columns import Ids, Lists, Texts
from retrieval.model.catalogue.edits import EditedTexts

ENTITY_ATTRIBUTE = "entities"

Branch: TypeAlias = tuple[str | None, str | None]
"""A topic's name and a subtopic's."""


@dataclass(frozen=True)
class Taxonomy:
    """The items' topics and subtopics. Codes count up in order of first use, so that adding items changes none.

    A subtopic belongs to one topic: `other` under two topics is two subtopics. Items without a topic, or
    without a subtopic in theirs, share a nameless one.
    """

    subtopics: np.ndarray
    """Each item's subtopic."""
    topics: np.ndarray
    """Each item's topic."""
    subtopic_names: Texts
    topic_names: Texts
    outline: tuple[Lists, np.ndarray] | None = None
    """`members` and `parents`, given beforehand for a catalogue with spare rows.

    Those rows are kept free for items yet to be added, and must not count as members of any subtopic.
    """

    @classmethod
    def of(cls, branches: Iterable[Branch]) -> Self:
        """Number the topics and subtopics in the order in which they appear. `branches` has each item's pair."""
        topics: dict[str | None, int] = {}
        subtopics: dict[Branch, int] = {}
        topic_codes = []
        subtopic_codes = []
        for branch in branches:
            topic, _ = branch
            topic_codes.append(topics.setdefault(topic, len(topics)))
            subtopic_codes.append(subtopics.setdefault(branch, len(subtopics)))
        return cls(
            subtopics=np.array(subtopic_codes, np.int32),
            topics=np.array(topic_codes, np.int32),
            subtopic_names=Texts.of(name for _, name in subtopics),
            topic_names=Texts.of(topics),
        )

    @property
    def has_subtopics(self) -> bool:
        """Whether any subtopic has a name."""
        return len(self.subtopic_names.data) > 0

    @cached_property
    def members(self) -> Lists:
        """Each subtopic's items."""
        if self.outline is not None:
            return self.outline[0]
        subtopic_row_pairs = self.subtopics.astype(np.int64) << 32 | np.arange(len(self.topics))
        return Lists.of_pairs(subtopic_row_pairs, len(self.subtopic_names))

    @cached_property
    def parents(self) -> np.ndarray:
        """Each subtopic's topic."""
        if self.outline is not None:
            return self.outline[1]
        # A subtopic is numbered only when an item has it, so none is empty.
        first_members = self.members.values[self.members.offsets[:-1]]
        return self.topics[first_members]

    def codes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' subtopics and topics. Padding, at -1, stays so."""
        return np.where(rows >= 0, self.subtopics[rows], -1), np.where(rows >= 0, self.topics[rows], -1)

    def take(self, rows: np.ndarray | slice = slice(None)) -> list[Branch]:
        """Return the names of the topic and the subtopic of the items at these `rows`, or of all the items."""
        topics = self.topic_names.take(self.topics[rows])
        subtopics = self.subtopic_names.take(self.subtopics[rows])
        return list(zip(topics, subtopics, strict=True))


class ItemColumns(msgspec.Struct, frozen=True):
    """What the user's files call these columns. None is for a column that is absent, or yet to be chosen."""

    item: str | None = None
    title: str | None = None
    topic: str | None = None
    subtopic: str | None = None
    loose: tuple[str, ...] = ()
    """The attributes that came through the store, and not from a file.

    Each of their values is compared as what it looks like: a number, a truth, a date or text. In an attribute from a
    file, all the values are compared in the same one of those ways.
    """
    written: int = 0
    """When the items file was written, in epoch milliseconds. Its cells override any earlier update in the store."""
    digest: str = ""
    """A digest of the items file's content, by which a later fit tells whether the file has changed."""
    list_styles: dict[str, str] = {}
    """By attribute, how the file wrote its lists, so that those of later updates are parted in the same way."""


@dataclass(frozen=True)
class Catalogue:
    """The items, one at each row: their ids, titles, attributes and any topics."""

    ids: Ids
    titles: Texts
    attributes: dict[str, Texts] = field(default_factory=dict)
    """By an attribute's name, each item's text for it."""
    taxonomy: Taxonomy | None = None
    columns: ItemColumns = field(default_factory=ItemColumns)
    """What the items file called its columns, so that a later file of new items is read as the first one was."""
    indexed: Attributes | None = None
    """An index of `attributes`, where one could be made from an earlier catalogue's."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def searchable(self) -> Attributes:
        """The attributes, for filters."""
        if self.indexed is not None and self.indexed.texts is self.attributes:
            return self.indexed
        return Attributes(self.attributes, self.columns.loose)

    @cached_property
    def has_edits(self) -> bool:
        """Whether the store has changed or added any title or attribute."""
        return any(isinstance(texts, EditedTexts) and texts.edits for texts in [self.titles, *self.attributes.values()])

    def attribute(self, name: str) -> list[str | None]:
        """Return every item's text for the attribute with this `name`. They are all None if there is no such one."""
        return self.attributes[name].take() if name in self.attributes else [None] * len(self)

    def subset(self, rows: np.ndarray) -> "Catalogue":
        """Return a catalogue of the items at these `rows`."""
        return Catalogue(
            Ids.of(self.ids.take(rows)),
            Texts.of(self.titles.take(rows)),
            {name: Texts.of(texts.take(rows)) for name, texts in self.attributes.items()},
            self.taxonomy and Taxonomy.of(self.taxonomy.take(rows)),
            self.columns,
        )

    def unknown_in(self, other: "Catalogue") -> np.ndarray:
        """The rows in the `other` catalogue of the items that this one lacks."""
        return np.flatnonzero(self.ids.find(other.ids.take()) < 0)

    def followed_by(self, new: "Catalogue") -> "Catalogue":
        """These items at their own rows, and then the new ones."""
        names = self.attributes | new.attributes
        return Catalogue(
            Ids.of(self.ids.take() + new.ids.take()),
            Texts.of(self.titles.take() + new.titles.take()),
            {name: Texts.of(self.attribute(name) + new.attribute(name)) for name in names},
            self.taxonomy and new.taxonomy and Taxonomy.of(self.taxonomy.take() + new.taxonomy.take()),
            self.columns,
        )
