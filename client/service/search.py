"""Finding items by the words of their titles."""

import re
import unicodedata
from itertools import islice

import numpy as np

from client.service.bodies import Match
from retrieval.catalogue import Catalogue
from retrieval.snapshot import Snapshot

_MARKS = re.compile("['\u2019\u0300-\u036f]")


class Titles:
    """Keeps the titles of the last catalogue that it searched, without case, accents or apostrophes."""

    def __init__(self) -> None:
        self._held: tuple[Catalogue | None, int, list[str]] = None, 0, []

    def search(self, snapshot: Snapshot, text: str, k: int) -> list[Match]:
        """The item with this id, and then those with every word, the most popular first. None is withdrawn."""
        catalogue, (last, edition, titles) = snapshot.bundle.catalogue, self._held
        if last is not catalogue or edition < snapshot.edition:
            ids = catalogue.ids.take()
            given = catalogue.titles.take()[: len(ids)]
            titles = [_plain(title or item) for item, title in zip(ids, given, strict=True)]
            self._held = catalogue, snapshot.edition, titles
        order, named = snapshot.bundle.by_popularity, catalogue.ids.row(text.strip())
        order = np.append([named], order[order != named]) if named >= 0 else order
        words, present = _plain(text).split(), order[snapshot.present.holds(order)].tolist()
        found = (row for row in present if row == named or all(word in titles[row] for word in words))
        rows = np.fromiter(islice(found, k), int)
        columns = {name: texts.take(rows) for name, texts in catalogue.attributes.copy().items()}
        return [
            Match(item, title, {name: value for name, texts in columns.items() if (value := texts[place])})
            for place, (item, title) in enumerate(
                zip(catalogue.ids.take(rows), catalogue.titles.take(rows), strict=True)
            )
        ]


def _plain(text: str) -> str:
    return _MARKS.sub("", unicodedata.normalize("NFKD", text.casefold()))
