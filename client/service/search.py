"""Finding items by the words of their titles.

Each title is kept as one text, in which every kind of match is a substring. For "Matrix, The (1999)" that is

    " matrix the 1999 |matrixthe1999|thematrix|matrix|"

It has the words, each after a blank, and then between bars the ways to type the whole title.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from client.service.bodies import Match
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import Catalogue, EditedTexts
from retrieval.text.words import UNSPACED, spaced_word

# Apostrophes, and accents once they have been parted from their letters.
_MARKS = re.compile("['\u2019\u0300-\u036f]")
# A title without its year or its other names, and with an article that stands before it or after a comma.
_TITLE = re.compile(r"(?:(?P<before>the|an?) )?(?P<name>.*?)(?:, (?P<after>the|an?))?(?: \(.*)?", re.DOTALL)
_ROWS_AT_ONCE = 2048


class TitleSearch:
    """Searches one bundle's `catalogue`, with whatever changes a snapshot has laid over it.

    It keeps the texts of the bundle's own titles, and nothing that callers can add to. Changed titles are read from
    the snapshot at each search.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._unedited = catalogue

    def search(self, snapshot: Snapshot, text: str, k: int) -> list[Match]:
        """Up to `k` items that are not withdrawn in `snapshot`, whatever the case, accents and punctuation of `text`.

        First comes the item with that id, and then those with that very title. Titles in which each word begins a word
        follow, and last those that hold each word anywhere. Within each of these, the most popular come first.
        """
        distinct_rows: dict[int, None] = {}
        for row in self._matching_rows(snapshot, text):
            distinct_rows[row] = None
            if len(distinct_rows) == k:
                break
        return _matches(snapshot.bundle.catalogue, np.fromiter(distinct_rows, int))

    def _matching_rows(self, snapshot: Snapshot, text: str) -> Iterator[int]:
        """Yield the rows that match `text`, the best first. A row may come more than once."""
        named_row = snapshot.bundle.catalogue.ids.row(text.strip())
        if named_row >= 0 and snapshot.present.holds(np.array([named_row]))[0]:
            yield named_row
        words = _word().findall(_plain(text))
        if words:
            whole_title = f"|{''.join(words)}|"
            starts_of_words = {f" {word}" for word in words}
            yield from self._rows_with(snapshot, {whole_title})
            yield from self._rows_with(snapshot, starts_of_words)
            yield from self._rows_with(snapshot, set(words))
        elif not text.strip():  # Every item matches an empty search.
            yield from self._rows_with(snapshot, set())

    def _rows_with(self, snapshot: Snapshot, pieces: set[str]) -> Iterator[int]:
        """The rows whose texts hold all of these `pieces`, the most popular first."""
        by_popularity = snapshot.bundle.counts.by_popularity
        for start in range(0, len(by_popularity), _ROWS_AT_ONCE):
            rows = by_popularity[start : start + _ROWS_AT_ONCE]
            present_rows = rows[snapshot.present.holds(rows)].tolist()
            texts = self._texts(snapshot.bundle.catalogue, present_rows)
            for piece in pieces:
                texts = {row: text for row, text in texts.items() if piece in text}
            yield from texts

    def _texts(self, catalogue: Catalogue, rows: list[int]) -> dict[int, str]:
        """The searched text of each of these `rows`, by row and in their order."""
        unedited = self._unedited_texts
        texts = {row: unedited[row] if row < len(unedited) else "" for row in rows}
        if isinstance(catalogue.titles, EditedTexts):
            edits = catalogue.titles.edits
            changed_rows = [row for row in rows if row >= len(unedited) or row in edits]
            changed_texts = _searched_texts(catalogue, np.array(changed_rows, int))
            texts.update(zip(changed_rows, changed_texts, strict=True))
        return texts

    @cached_property
    def _unedited_texts(self) -> list[str]:
        return _searched_texts(self._unedited, np.arange(len(self._unedited)))


def _matches(catalogue: Catalogue, rows: np.ndarray) -> list[Match]:
    """The items in these `rows`, each with its title and those of its attributes that have a value."""
    titles = catalogue.titles.take(rows)
    columns = {name: texts.take(rows) for name, texts in catalogue.attributes.items()}
    matches = []
    for place, item in enumerate(catalogue.ids.take(rows)):
        cells = {name: values[place] for name, values in columns.items()}
        attributes = {name: cell for name, cell in cells.items() if cell}
        matches.append(Match(item, titles[place], attributes))
    return matches


def _searched_texts(catalogue: Catalogue, rows: np.ndarray) -> list[str]:
    """Return the text to search for each of these `rows`. An item without a title is searched by its id."""
    ids = catalogue.ids.take(rows)
    titles = catalogue.titles.take(rows)
    return [_searched_text(title or item) for item, title in zip(ids, titles, strict=True)]


def _searched_text(title: str) -> str:
    """The text of a `title`, in the form that the top of this file shows."""
    plain = _plain(title)
    words = _word().findall(plain)
    parts = _TITLE.fullmatch(plain)
    assert parts is not None  # Any text is a name.
    name = "".join(_word().findall(parts["name"]))
    article = parts["before"] or parts["after"] or ""
    whole_titles = dict.fromkeys(["".join(words), article + name, name])
    return f" {' '.join(words)} |{'|'.join(whole_titles)}|"


def _plain(text: str) -> str:
    """The `text` without case, accents or apostrophes."""
    return _MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())


@cache
def _word() -> re.Pattern[str]:
    """A run of letters and digits in any script, with the marks that some scripts write their vowels with."""
    return re.compile(f"(?:{spaced_word()}|[{UNSPACED}])+")
