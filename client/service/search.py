"""Finding items by the words of their titles."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from client.service.bodies import Match
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import Catalogue, EditedTexts

_MARKS = re.compile("['\u2019\u0300-\u036f]")
_ROWS_AT_ONCE = 2048


class TitleSearch:
    """Searches one bundle's `catalogue`, with whatever changes a snapshot has laid over it.

    It keeps the bundle's own titles in their plain form, and nothing that callers can add to. Changed titles are read
    from the snapshot at each search.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._unedited = catalogue

    def search(self, snapshot: Snapshot, text: str, k: int) -> list[Match]:
        """Up to `k` items that are not withdrawn in `snapshot`.

        The item whose id is `text` comes first. Those whose titles hold every word follow, the most popular first.
        """
        catalogue = snapshot.bundle.catalogue
        rows = np.fromiter(islice(self._matching_rows(snapshot, text), k), int)
        titles = catalogue.titles.take(rows)
        columns = {name: texts.take(rows) for name, texts in catalogue.attributes.items()}
        matches = []
        for place, item in enumerate(catalogue.ids.take(rows)):
            attributes = {name: value for name, values in columns.items() if (value := values[place])}
            matches.append(Match(item, titles[place], attributes))
        return matches

    def _matching_rows(self, snapshot: Snapshot, text: str) -> Iterator[int]:
        catalogue = snapshot.bundle.catalogue
        named_row = catalogue.ids.row(text.strip())
        if named_row >= 0 and snapshot.present.holds(np.array([named_row]))[0]:
            yield named_row
        words = set(_plain(text).split())
        by_popularity = snapshot.bundle.counts.by_popularity
        for start in range(0, len(by_popularity), _ROWS_AT_ONCE):
            rows = by_popularity[start : start + _ROWS_AT_ONCE]
            rows = rows[snapshot.present.holds(rows) & (rows != named_row)]
            titles = self._plain_titles(catalogue, rows.tolist())
            for word in words:
                titles = {row: title for row, title in titles.items() if word in title}
            yield from titles

    def _plain_titles(self, catalogue: Catalogue, rows: list[int]) -> dict[int, str]:
        """By row, in the order of `rows`."""
        unedited = self._plain_unedited_titles
        titles = {row: unedited[row] if row < len(unedited) else "" for row in rows}
        if isinstance(catalogue.titles, EditedTexts):
            edits = catalogue.titles.edits
            changed_rows = [row for row in rows if row >= len(unedited) or row in edits]
            titles.update(zip(changed_rows, _searched_texts(catalogue, np.array(changed_rows, int)), strict=True))
        return titles

    @cached_property
    def _plain_unedited_titles(self) -> list[str]:
        return _searched_texts(self._unedited, np.arange(len(self._unedited)))


def _searched_texts(catalogue: Catalogue, rows: np.ndarray) -> list[str]:
    """An item without a title is searched by its id."""
    ids = catalogue.ids.take(rows)
    titles = catalogue.titles.take(rows)
    return [_plain(title or item) for item, title in zip(ids, titles, strict=True)]


def _plain(text: str) -> str:
    """Without case, accents or apostrophes."""
    return _MARKS.sub("", unicodedata.normalize("NFKD", text.casefold()))
