"""Titles and entities as token numbers, for the news encoder of HieRec's preset `paper`.

An article's *entities* are the people, places and things that it is about. They are listed in one of its attributes.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, Literal, Self

import numpy as np

from retrieval.model.catalogue import ENTITY_ATTRIBUTE, Catalogue
from retrieval.support.progress import Advance, unwatched

# How many of an item's words, and of its entities, are read.
WORDS = 30
ENTITIES = 5
# Chinese and Japanese put no spaces between words, so each of their characters is a token. So is each mark.
_WORD = re.compile(r"[^\W\u3040-\u9fff]+|\S")


@dataclass(frozen=True)
class Vocabulary:
    """The number of each word and of each entity. They count from 1, and padding is 0."""

    kind: ClassVar[Literal["words"]] = "words"
    words: dict[str, int]
    entities: dict[str, int]

    @classmethod
    def of(cls, catalogue: Catalogue) -> Self:
        """Number the words and the entities of a `catalogue`, in the order in which they first appear."""
        words = chain.from_iterable(_words(catalogue))
        entities = chain.from_iterable(_entities(catalogue))
        return cls(_numbered(words), _numbered(entities))

    def encode(self, catalogue: Catalogue, advance: Advance = unwatched) -> np.ndarray:
        """Return each item's tokens, `[items, WORDS + ENTITIES]`. Tokens that training never met are left out."""
        parts = [_padded(_words(catalogue), self.words, WORDS), _padded(_entities(catalogue), self.entities, ENTITIES)]
        advance(len(catalogue), len(catalogue))
        return np.hstack(parts)


def _numbered(tokens: Iterable[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(dict.fromkeys(tokens), 1)}


def _words(catalogue: Catalogue) -> list[list[str]]:
    titles = (unicodedata.normalize("NFKC", title or "").lower() for title in catalogue.titles.take())
    return [_WORD.findall(title)[:WORDS] for title in titles]


def _entities(catalogue: Catalogue) -> list[list[str]]:
    return [(text or "").replace("|", " ").split()[:ENTITIES] for text in catalogue.attribute(ENTITY_ATTRIBUTE)]


def _padded(lists: list[list[str]], numbers: dict[str, int], width: int) -> np.ndarray:
    table = np.zeros((len(lists), width), np.int32)
    for row, tokens in enumerate(lists):
        known = [numbers[token] for token in tokens if token in numbers]
        table[row, : len(known)] = known
    return table
