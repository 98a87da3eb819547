"""The items that can be recommended. An item's row is its number everywhere else."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from retrieval.storage.arrays import Ids, Texts


@dataclass(frozen=True)
class Catalogue:
    ids: Ids
    titles: Texts
    attributes: dict[str, Texts] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, rows: np.ndarray) -> "Catalogue":
        attributes = {name: Texts.of(texts.take(rows)) for name, texts in self.attributes.items()}
        return Catalogue(Ids.of(self.ids.take(rows)), Texts.of(self.titles.take(rows)), attributes)

    def save(self, folder: Path) -> None:
        self.ids.save(folder, "items")
        self.titles.save(folder, "titles")
        # Attributes are named by users, so their files go by number.
        Texts.of(self.attributes).save(folder, "attributes")
        for number, texts in enumerate(self.attributes.values()):
            texts.save(folder, f"attribute{number}")

    @classmethod
    def load(cls, folder: Path) -> Self:
        names = Texts.load(folder, "attributes").take()
        attributes = {name or "": Texts.load(folder, f"attribute{n}") for n, name in enumerate(names)}
        return cls(Ids.load(folder, "items"), Texts.load(folder, "titles"), attributes)
