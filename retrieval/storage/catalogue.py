"""The items that can be recommended. An item's row is its number everywhere else."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from retrieval.storage.arrays import Ids, Texts
from retrieval.storage.attributes import Attributes
from retrieval.storage.taxonomy import Taxonomy

_OUTLINE = "catalogue.json"


class ItemColumns(msgspec.Struct, frozen=True):
    """What the user's files call these columns. None is for a column that is absent, or yet to be chosen."""

    item: str | None = None
    title: str | None = None
    topic: str | None = None
    subtopic: str | None = None


class _Outline(msgspec.Struct):
    attributes: list[str]
    taxonomy: bool
    columns: ItemColumns


@dataclass(frozen=True)
class Catalogue:
    ids: Ids
    titles: Texts
    attributes: dict[str, Texts] = field(default_factory=dict)
    taxonomy: Taxonomy | None = None
    columns: ItemColumns = field(default_factory=ItemColumns)
    """Kept so that a later file of new items is read as the first one was."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def searchable(self) -> Attributes:
        return Attributes(self.attributes)

    def attribute(self, name: str) -> list[str | None]:
        return self.attributes[name].take() if name in self.attributes else [None] * len(self)

    def subset(self, rows: np.ndarray) -> "Catalogue":
        return Catalogue(
            Ids.of(self.ids.take(rows)),
            Texts.of(self.titles.take(rows)),
            {name: Texts.of(texts.take(rows)) for name, texts in self.attributes.items()},
            self.taxonomy and Taxonomy.of(self.taxonomy.take(rows)),
            self.columns,
        )

    def unknown_in(self, other: "Catalogue") -> np.ndarray:
        """The rows of the other's items that this one lacks."""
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

    def save(self, folder: Path) -> None:
        self.ids.save(folder, "items")
        self.titles.save(folder, "titles")
        # Attributes are named by users, so their files go by number.
        for number, texts in enumerate(self.attributes.values()):
            texts.save(folder, f"attribute{number}")
        if self.taxonomy is not None:
            self.taxonomy.save(folder)
        outline = _Outline(list(self.attributes), self.taxonomy is not None, self.columns)
        (folder / _OUTLINE).write_bytes(msgspec.json.encode(outline))

    @classmethod
    def load(cls, folder: Path) -> Self:
        outline = msgspec.json.decode((folder / _OUTLINE).read_bytes(), type=_Outline)
        attributes = {name: Texts.load(folder, f"attribute{n}") for n, name in enumerate(outline.attributes)}
        taxonomy = Taxonomy.load(folder) if outline.taxonomy else None
        return cls(Ids.load(folder, "items"), Texts.load(folder, "titles"), attributes, taxonomy, outline.columns)
