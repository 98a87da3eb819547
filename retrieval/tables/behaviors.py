"""MIND's behaviors.tsv: on each line, the items that were shown to a user with a known history.

MIND is Microsoft's data set of news. A line has five fields between tabs: the impression's id, the user, the time, the
history, and the *candidates*, which here are the items that were shown. The last two are ids between spaces.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import count
from typing import Self

import numpy as np

from retrieval.model.catalogue import Ids, Lists
from retrieval.support.times import milliseconds
from retrieval.tables.files import File, empty
from retrieval.tables.mind import check_id, malformed, tab_lines

_FIELDS = 5
# What follows a candidate's id: not clicked, or clicked.
_LABELS = ("-0", "-1")
_LABEL_LENGTH = 2
_TIMES = ("%m/%d/%Y %I:%M:%S %p", "%m/%d/%Y %H:%M:%S", "%m/%d/%Y %H:%M")


@dataclass(frozen=True)
class Impressions:
    """The lines of a behaviours file, as columns.

    Items are catalogue rows, or -1 for one that the catalogue lacks. `clicks` is None in a test set.
    """

    ids: np.ndarray
    users: np.ndarray
    times: np.ndarray
    """In epoch milliseconds."""
    histories: Lists
    """For each impression, the items that its user had clicked before."""
    candidates: Lists
    """For each impression, the items that were shown."""
    clicks: Lists | None
    """Whether each of the `candidates` was clicked."""

    def __len__(self) -> int:
        return len(self.ids)

    def history(self, number: int) -> np.ndarray:
        """The known items in the history of the impression with this `number`."""
        rows = self.histories[number]
        return rows[rows >= 0]

    def only(self, keep: np.ndarray) -> Self:
        """The impressions in the mask `keep`."""
        return replace(
            self,
            ids=self.ids[keep],
            users=self.users[keep],
            times=self.times[keep],
            histories=self.histories.only(keep),
            candidates=self.candidates.only(keep),
            clicks=self.clicks.only(keep) if self.clicks else self.clicks,
        )


def read_behaviors(file: File, items: Ids, encoding: str = "utf-8") -> Impressions:
    """The impressions of a `file` in this `encoding`, by their rows among a catalogue's `items`."""
    histories = _Tokens()
    candidates = _Tokens()
    ids = []
    users = []
    times = []
    line_numbers = []
    with tab_lines(file, encoding) as lines:
        for number, cells in lines:
            if len(cells) < _FIELDS or any(cells[_FIELDS:]):
                raise malformed(file, number, f"has {len(cells)} fields between tabs, and an impression has {_FIELDS}")
            impression, user, time, history, shown = cells[:_FIELDS]
            if not shown:
                raise malformed(file, number, "has no candidates")
            moment = _moment(time)
            if moment is None:
                raise malformed(file, number, f"has {time!r:.40} for a time such as 11/15/2019 2:14:46 PM")
            ids.append(check_id(file, number, impression))
            users.append(check_id(file, number, user))
            times.append(moment)
            line_numbers.append(number)
            histories.add(history.split())
            candidates.add(shown.split())
    if not ids:
        raise empty(file)

    clicks = _clicks(candidates, file, line_numbers)
    candidate_ids = [text if clicks is None else text[:-_LABEL_LENGTH] for text in candidates.codes]
    return Impressions(
        ids=np.array(ids, object),
        users=np.array(users, object),
        times=np.array(times),
        histories=_as_rows(histories.lists(), list(histories.codes), items),
        candidates=_as_rows(candidates.lists(), candidate_ids, items),
        clicks=clicks,
    )


def _clicks(candidates: "_Tokens", file: File, line_numbers: Sequence[int]) -> Lists | None:
    """Whether each candidate was clicked, or None if they have no labels."""
    texts = list(candidates.codes)
    codes = candidates.lists()
    is_labelled = np.array([text.endswith(_LABELS) for text in texts])[codes.values]
    # An id may itself end in -1, so it takes the whole file to tell whether there are labels.
    if is_labelled.mean() <= 0.5:
        return None
    if not is_labelled.all():
        first = is_labelled.argmin()
        fault = f"has the candidate {texts[codes.values[first]]!r:.40}, without the -0 or -1 of the others"
        raise malformed(file, line_numbers[codes.owners()[first]], fault)
    is_click = np.array([text.endswith("1") for text in texts])
    return replace(codes, values=is_click[codes.values])


class _Tokens:
    """Lists of texts, kept as numbers. `codes` gives each text the next number when it is first looked up."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = defaultdict(count().__next__)
        self._values = array("i")
        self._offsets = [0]

    def add(self, texts: Iterable[str]) -> None:
        self._values.extend(map(self.codes.__getitem__, texts))
        self._offsets.append(len(self._values))

    def lists(self) -> Lists:
        return Lists(np.array(self._offsets), np.asarray(self._values))


def _as_rows(codes: Lists, names: Sequence[str], items: Ids) -> Lists:
    """Lists of `codes` as lists of rows among the `items`. `names` has the id that each code stands for."""
    return replace(codes, values=items.find(names).astype(np.int32)[codes.values])


def _moment(text: str) -> int | None:
    """A time in epoch milliseconds, written as MIND does or as a query may. None if it cannot be read."""
    for pattern in _TIMES:
        with suppress(ValueError):
            return round(datetime.strptime(text, pattern).replace(tzinfo=UTC).timestamp() * 1000)
    return milliseconds(text)
