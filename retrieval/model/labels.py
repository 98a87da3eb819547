"""Which of a catalogue's traits could head a row, in what words, and which items have them.

A *label* is such a trait with its wording and its items. A *field* is where traits come from: an attribute, or the
title's words or year. Traits' codes count from 1, with the words of titles last. A *phrase* is a run of up to four
words in titles, and is compared *folded*, which is in lower case and with each letter in its usual form.

In this file, `Traits.labels` and `Field.labels` are only the traits' texts.
"""

import re
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np

from retrieval.answer import NamePart
from retrieval.kernels import read_only
from retrieval.kernels.basics import Array, kernel
from retrieval.kernels.traits import TraitTable
from retrieval.model.catalogue import Catalogue, Lists
from retrieval.model.catalogue.edits import EditedTexts
from retrieval.model.traits import Traits
from retrieval.text import Field, number_in
from retrieval.text.phrases import Phrases, is_decade, is_readable, is_telling, phrases_of
from retrieval.text.words import UNSPACED, words_of

# The names of attributes that measure or number an item, and so make no heading.
_MEASURES = re.compile(r"size|weight|volume|barcode|(?<![a-z])(pack|package|packaging|units?|sku|ean|upc|url)(?![a-z])")
# A word's phrases are read from the titles of this many of its most popular items.
_TITLES_READ = 200
# The sizes of two caches.
_WORDS_KEPT = 4096
_NAMES_KEPT = 4096
# A phrase must be in this many of those titles.
_FEWEST_ITEMS = 3
# A phrase is a fragment, as `hot water` is of `hot water bottle`, if this share of its titles have the longer one.
_FRAGMENT_SHARE = 0.75
# A word is taken for a noun if it ends the first share of its titles, as `wooden` and `lunch` do not in English, or
# begins the second share of them, since some catalogues always put the noun first.
_NOUN_ENDS = 0.1
_NOUN_BEGINS = 0.95
_UNSPACED = re.compile(f"[{UNSPACED}]")

OTHER, CATEGORY, DECADE = range(3)
"""The forms of traits, as far as a name tells them apart."""


class Label(NamedTuple):
    """An attribute's value, or a phrase of titles, as a heading."""

    text: str
    part: NamePart
    """The attribute's name and the value, for a site that words its own headings."""
    form: Literal["category", "phrase", "decade", "range"]
    code: int
    """A trait that all its items have. For a phrase, it is one of the words."""
    field: Field
    items: np.ndarray
    """The rows of the items that had the label at the fit, the most popular first."""

    @property
    def is_one_word(self) -> bool:
        """Whether it is a phrase of a single word, in a script that puts spaces between words."""
        return self.form == "phrase" and " " not in self.text and not _UNSPACED.match(self.text)

    def needs_reading(self, catalogue: Catalogue) -> bool:
        """Whether an item's text must be read to know that it has this label, since the trait `code` does not prove it.

        That is so for a phrase, of which the trait is only one word, and for an attribute that the store has changed.
        """
        texts = self.field.column(catalogue)
        return self.form == "phrase" or (isinstance(texts, EditedTexts) and len(texts.edits) > 0)

    def is_true_of(self, catalogue: Catalogue, rows: np.ndarray) -> list[bool]:
        """Whether each item at these `rows` has this label, by what the `catalogue` says now."""
        column = self.field.column(catalogue)
        if column is None:
            return np.isin(rows, self.items).tolist()
        texts = column.take(rows)
        if self.form == "phrase":
            return [self.part.value in phrases_of(text or "").spellings for text in texts]
        wanted = self.text.casefold()
        truths = {text: wanted in map(str.casefold, self.field.read(text)) for text in set(texts)}
        return [truths[text] for text in texts]


class Name(NamedTuple):
    """What an interest or a row is called, and the `parts` of that."""

    text: str
    parts: tuple[NamePart, ...] = ()
    meaning: frozenset[NamePart] = frozenset()
    """For a name of labels, its parts in no order. Two names with one meaning say the same."""

    @classmethod
    def of(cls, *labels: Label) -> "Name":
        """The name that joins these `labels`, such as `Western, 1960s`."""
        parts = tuple(label.part for label in labels)
        return cls(", ".join(label.text for label in labels), parts, frozenset(parts))


class Labels:
    """The labels of a `catalogue` with these `traits`. Each is worked out when a query first needs it.

    `by_popularity` has the catalogue's rows, the most popular first. Threads can share it.
    """

    def __init__(self, traits: Traits, catalogue: Catalogue, by_popularity: np.ndarray) -> None:
        self._traits = traits
        self._catalogue = catalogue
        self._by_popularity = by_popularity
        # The field of the trait `code` is at `code - 1`, since the code 0 is padding.
        self._fields = [field for field in traits.encoder.fields for _ in field.labels]
        self.learns_from_words = any(field.learned and field.form == "words" for field in traits.encoder.fields)
        # The labels of attributes' values that have been made so far, by code.
        self._of_values: dict[int, Label] = {}
        self._phrases_with = lru_cache(_WORDS_KEPT)(self._find_phrases)
        self.name_of_values = lru_cache(_NAMES_KEPT)(self._name_of_values)

    @cached_property
    def usual(self) -> np.ndarray:
        """By code, the share of the log's events whose item has the trait, but 1 for a trait that cannot be in a name.

        A trait that every event has sets no interest apart, so it is never chosen. Where items have no titles, every
        trait can be in a name: a value such as `B07` is better than an item's id.
        """
        has_titles = len(self._catalogue.titles.data) > 0
        return read_only(np.where(self._is_readable | (not has_titles), self._traits.usual, 1), np.float32)

    @cached_property
    def is_category(self) -> np.ndarray:
        """By code, whether it is a value that can head a row by itself, and that the model has learned from."""
        is_value = np.arange(len(self._traits.usual)) < self._traits.first_word
        is_period = np.array(list(map(is_decade, self._traits.labels)))
        # `calibrating` marks the traits that the model learns from, but for ranges and decades.
        return self._is_readable & self._traits.calibrating & is_value & ~is_period

    @cached_property
    def forms(self) -> np.ndarray:
        """By code, `CATEGORY` or `DECADE` for a value that can be a name by itself, and else `OTHER`."""
        forms = np.full(len(self._traits.usual), OTHER, np.int8)
        for code in range(1, self._traits.first_word):
            if self._fields[code - 1].form != "ranges":
                forms[code] = DECADE if is_decade(self._traits.labels[code]) else CATEGORY
        return forms

    def table_for(self, traits: Traits) -> TraitTable:
        """These `traits` as the kernels take them to find names. They may cover items that were added since the fit."""
        return TraitTable(traits.codes, traits.codes.shape[1], traits.first_word, self.usual, traits.weights)

    def is_word(self, code: int) -> bool:
        """Whether the trait with this `code` is a word of titles, and no attribute's value."""
        return code >= self._traits.first_word

    @cached_property
    def items(self) -> Lists:
        """By code, the trait's items, the most popular first. Those that came through the store are left out."""
        # `ids.values` has only the bundle's own items.
        row_count = min(len(self._catalogue.ids.values), len(self._traits.codes))
        in_bundle = self._by_popularity[self._by_popularity < row_count]
        starts, rows = _items_by_trait(self._traits.codes, in_bundle, len(self._traits.usual))
        return Lists(starts, rows)

    def of_value(self, code: int) -> Label:
        """The label of the attribute's value that has this `code`."""
        if code not in self._of_values:
            field = self._fields[code - 1]
            text = self._traits.labels[code]
            form: Literal["category", "decade", "range"] = "decade" if is_decade(text) else "category"
            if field.form == "ranges":
                form = "range"
            part = NamePart(field.name, field.value_in(text))
            self._of_values[code] = Label(text, part, form, code, field, self.items[code])
        return self._of_values[code]

    def phrases_with(self, code: int) -> dict[str, Label]:
        """By their folded texts, the whole phrases that have the word with this `code`, the longest first."""
        return self._phrases_with(code)

    @cached_property
    def _is_readable(self) -> np.ndarray:
        """By code, whether the trait means something to a customer, and so can be in a name."""
        return np.array([False, *map(_can_name, self._fields, self._traits.labels[1:])])

    def _name_of_values(self, code: int, second_code: int) -> Name:
        """The name that says one value, or two unless `second_code` is 0."""
        return Name.of(*(self.of_value(value) for value in (code, second_code) if value))

    def _find_phrases(self, code: int) -> dict[str, Label]:
        """Find the phrases that have the word with this `code`, as labels by their folded texts, the longest first."""
        word = self._traits.labels[code]
        rows = self.items[code][:_TITLES_READ]
        titles = [phrases_of(title or "") for title in self._catalogue.titles.take(rows)]
        places: dict[str, list[int]] = defaultdict(list)
        for place, title in enumerate(titles):
            for phrase in title.spellings:
                if word in phrase:
                    places[phrase].append(place)
        counts = {phrase: len(holders) for phrase, holders in places.items() if len(holders) >= _FEWEST_ITEMS}

        labels = {}
        for phrase in sorted(counts, key=len, reverse=True):
            if word not in words_of(phrase) or _is_fragment(phrase, counts):
                continue
            if phrase == word and not self._stands_alone(code, titles):
                continue
            spelling = titles[places[phrase][0]].spellings[phrase]
            items = self.items[code] if phrase == word else rows[places[phrase]]
            text = spelling[:1].upper() + spelling[1:]
            labels[phrase] = Label(text, NamePart("title", phrase), "phrase", code, self._fields[code - 1], items)
        return labels

    def _stands_alone(self, code: int, titles: list[Phrases]) -> bool:
        """Whether a word makes a heading by itself, by the `titles` that have it."""
        word = self._traits.labels[code]
        if _UNSPACED.fullmatch(word):  # One character is mostly a part of a word.
            return False
        # The test below is for English, so a word with other letters passes.
        if not word.isascii():
            return True
        ends = sum(title.last_word == word for title in titles)
        begins = sum(title.first_word == word for title in titles)
        return ends >= _NOUN_ENDS * len(titles) or begins >= _NOUN_BEGINS * len(titles)


def _can_name(field: Field, label: str) -> bool:
    """Whether the trait of a `field` with this `label` can be in a name, as a size or a barcode cannot."""
    if field.form == "words":
        return is_telling(label) or _UNSPACED.fullmatch(label) is not None
    if _MEASURES.search(field.name.lower()):
        return False
    if field.form != "values":
        return True
    value = field.value_in(label)
    return number_in(value) is None and is_readable(value)


def _is_fragment(phrase: str, counts: dict[str, int]) -> bool:
    """Whether most titles with this `phrase` have a longer one that contains it. `counts` has each phrase's titles."""
    least = _FRAGMENT_SHARE * counts[phrase]
    return any(count >= least and phrase in longer and phrase != longer for longer, count in counts.items())


@kernel
def _items_by_trait(codes: Array, order: Array, trait_count: int) -> tuple[Array, Array]:
    """The fields of `Lists`, in which each trait has those rows of `order` that have it, in that order."""
    starts = np.zeros(trait_count + 1, np.int64)
    for row in order:
        for trait in codes[row]:
            if trait:
                starts[trait + 1] += 1
    starts = starts.cumsum()
    rows = np.empty(starts[-1], np.int32)
    ends = starts.copy()
    for row in order:
        for trait in codes[row]:
            if trait:
                rows[ends[trait]] = row
                ends[trait] += 1
    return starts, rows
