"""MIND's behaviors.tsv: on each line, the items that were shown to a user with a known history."""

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
from retrieval.query import milliseconds
from retrieval.tables.files import File, empty
from retrieval.tables.mind import check_id, malformed, tab_lines

_FIELDS = 5
_LABELS = ("-0", "-1")
_TIMES = ("%m/%d/%Y %I:%M:%S %p", "%m/%d/%Y %H:%M:%S", "%m/%d/%Y %H:%M")


@dataclass(frozen=True)
class Impressions:
    """Items are catalogue rows, or -1 for one that the catalogue lacks. `clicks` is None in a test set."""

    ids: np.ndarray
    users: np.ndarray
    times: np.ndarray
    histories: Lists
    candidates: Lists
    clicks: Lists | None

    def __len__(self) -> int:
        return len(self.ids)

    def history(self, number: int) -> np.ndarray:
        rows = self.histories[number]
        return rows[rows >= 0]

    def only(self, keep: np.ndarray) -> Self:
        return replace(
            self,
            ids=self.ids[keep],
            users=self.users[keep],
            times=self.times[keep],
            histories=self.histories.only(keep),
            candidates=self.candidates.only(keep),
            clicks=self.clicks and self.clicks.only(keep),
        )


def read_behaviors(file: File, items: Ids, encoding: str = "utf-8") -> Impressions:
    histories, candidates, heads, numbers = _Tokens(), _Tokens(), [], []
    with tab_lines(file, encoding) as lines:
        for number, cells in lines:
            if len(cells) < _FIELDS or any(cells[_FIELDS:]):
                raise malformed(file, number, f"has {len(cells)} fields between tabs, and an impression has {_FIELDS}")
            impression, user, time, history, shown = cells[:_FIELDS]
            if not shown:
                raise malformed(file, number, "has no candidates")
            if (moment := _moment(time)) is None:
                raise malformed(file, number, f"has {time!r:.40} for a time such as 11/15/2019 2:14:46 PM")
            heads.append((check_id(file, number, impression), check_id(file, number, user), moment))
            numbers.append(number)
            histories.add(history.split())
            candidates.add(shown.split())
    if not heads:
        raise empty(file)
    names, codes, clicks = list(candidates.codes), candidates.lists(), None
    labelled = np.array([name.endswith(_LABELS) for name in names])[codes.values]
    # An id may itself end in -1, so it takes the whole file to tell whether there are labels.
    if labelled.mean() > 0.5:
        if not labelled.all():
            first = labelled.argmin()
            fault = f"has the candidate {names[codes.values[first]]!r:.40}, without the -0 or -1 of the others"
            raise malformed(file, numbers[codes.owners()[first]], fault)
        clicks = replace(codes, values=np.array([name.endswith("1") for name in names])[codes.values])
        names = [name[:-2] for name in names]
    ids, users, times = zip(*heads, strict=True)
    past = _as_rows(histories.lists(), list(histories.codes), items)
    return Impressions(
        np.array(ids, object), np.array(users, object), np.array(times), past, _as_rows(codes, names, items), clicks
    )


class _Tokens:
    """Lists of texts, held as numbers."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = defaultdict(count().__next__)
        self._values, self._offsets = array("i"), [0]

    def add(self, texts: Iterable[str]) -> None:
        self._values.extend(map(self.codes.__getitem__, texts))
        self._offsets.append(len(self._values))

    def lists(self) -> Lists:
        return Lists(np.array(self._offsets), np.asarray(self._values))


def _as_rows(codes: Lists, names: Sequence[str], items: Ids) -> Lists:
    return replace(codes, values=items.find(names).astype(np.int32)[codes.values])


def _moment(text: str) -> int | None:
    for pattern in _TIMES:
        with suppress(ValueError):
            return round(datetime.strptime(text, pattern).replace(tzinfo=UTC).timestamp() * 1000)
    return milliseconds(text)
