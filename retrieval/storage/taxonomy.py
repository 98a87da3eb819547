"""Each item's place in a hierarchy of topics and subtopics."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np

from retrieval.storage.arrays import Texts, load_arrays, save_arrays

Branch: TypeAlias = tuple[str | None, str | None]
"""A topic's name and a subtopic's."""


@dataclass(frozen=True)
class Taxonomy:
    """Codes count up in order of first use, so that adding items changes none.

    A subtopic belongs to one topic: `other` under two topics is two subtopics. Items without a topic, or
    without a subtopic in theirs, share a nameless one.
    """

    subtopics: np.ndarray
    """Each item's subtopic."""
    topics: np.ndarray
    """Each item's topic."""
    subtopic_names: Texts
    topic_names: Texts

    @classmethod
    def of(cls, branches: Iterable[Branch]) -> Self:
        topics: dict[str | None, int] = {}
        subtopics: dict[Branch, int] = {}
        codes = [(subtopics.setdefault(b, len(subtopics)), topics.setdefault(b[0], len(topics))) for b in branches]
        fine, coarse = np.array(codes, np.int32).reshape(-1, 2).T.copy()
        return cls(fine, coarse, Texts.of(name for _, name in subtopics), Texts.of(topics))

    @property
    def has_subtopics(self) -> bool:
        return len(self.subtopic_names.data) > 0

    def codes(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' subtopics and topics. Padding, at -1, stays so."""
        return np.where(rows >= 0, self.subtopics[rows], -1), np.where(rows >= 0, self.topics[rows], -1)

    def take(self, rows: np.ndarray | slice = slice(None)) -> list[Branch]:
        names = self.topic_names.take(self.topics[rows]), self.subtopic_names.take(self.subtopics[rows])
        return list(zip(*names, strict=True))

    def save(self, folder: Path) -> None:
        save_arrays(folder, "items", subtopics=self.subtopics, topics=self.topics)
        self.subtopic_names.save(folder, "subtopics")
        self.topic_names.save(folder, "topics")

    @classmethod
    def load(cls, folder: Path) -> Self:
        subtopics, topics = load_arrays(folder, "items", "subtopics", "topics")
        return cls(subtopics, topics, Texts.load(folder, "subtopics"), Texts.load(folder, "topics"))
