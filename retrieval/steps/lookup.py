"""The lookup step: from a user, items or both to the encoder's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from retrieval.networks import Tensors
from retrieval.query import Query
from retrieval.selection import distinct
from retrieval.steps.clustering import label_events
from retrieval.storage.arrays import read_only
from retrieval.storage.bundle import Bundle
from retrieval.storage.histories import DAY, NO_TIME

UNKNOWN_AGE = -1.0
_NO_ITEMS, _NO_TIMES = np.empty(0, np.int32), np.empty(0, np.int64)


@dataclass(frozen=True, slots=True)
class Subject:
    """A query with its whole history as catalogue rows and times, oldest first."""

    query: Query
    items: np.ndarray
    times: np.ndarray
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # One type for each, wherever they came from, so that each kernel is compiled once.
        object.__setattr__(self, "items", read_only(self.items, np.int32))
        object.__setattr__(self, "times", read_only(self.times, np.int64))

    @classmethod
    def untimed(cls, items: np.ndarray) -> "Subject":
        return cls(Query(), items, np.full(len(items), NO_TIME))


def resolve(bundle: Bundle, query: Query) -> Subject:
    """The user's stored events, then the query's own."""
    items, times, notes = _NO_ITEMS, _NO_TIMES, []
    if query.user is not None:
        user = bundle.histories.users.row(query.user)
        if user < 0:
            notes.append(f"User {query.user!r:.60} is unknown.")
        else:
            items, times = bundle.histories[user]
    if query.history:
        events = query.events()
        rows = bundle.catalogue.ids.find([item for item, _ in events])
        known = rows >= 0
        if not known.all():
            notes.append(f"Skipped {np.sum(~known)} unknown of {len(rows)} history items.")
        given = np.array([NO_TIME if time is None else time for _, time in events])
        items, times = _in_order(np.append(items, rows[known]), np.append(times, given[known]))
    return Subject(query, items, times, tuple(notes))


def lookup(bundle: Bundle, subjects: Sequence[Subject]) -> Tensors:
    """The newest events, padded on the left.

    `vectors` is `[batch, window, dim]`; `summary` is `[batch, dim]`, over the whole history.
    `ages` (days), `valid`, `groups`, `subtopics` and `topics` are `[batch, window]`.
    """
    table, shape = bundle.index.vectors, (len(subjects), bundle.spec.window)
    rows, ages = np.empty(shape, np.int64), np.empty(shape, np.float32)
    vectors = np.zeros((*shape, table.shape[1]), np.float32)
    summary = np.zeros((len(subjects), table.shape[1]), np.float32)
    summarised = "summary" in bundle.spec.inputs("encoder")
    for row, subject in enumerate(subjects):
        _fill_window(table, subject.items, subject.times, rows[row], ages[row], vectors[row])
        if summarised:
            _summarise(table, subject.items, summary[row])
    valid = rows >= 0
    tensors = {"vectors": vectors, "ages": ages, "valid": valid, "summary": summary}
    if bundle.spec.masked:
        tensors["groups"] = label_events(bundle.spec, [s.query for s in subjects], vectors, valid)
    if (taxonomy := bundle.catalogue.taxonomy) is not None:
        tensors["subtopics"], tensors["topics"] = taxonomy.codes(rows)
    return tensors


@njit(cache=True, nogil=True)
def _fill_window(
    table: np.ndarray, items: np.ndarray, times: np.ndarray, rows: np.ndarray, ages: np.ndarray, vectors: np.ndarray
) -> None:
    for place in range(len(rows)):
        event = len(items) - len(rows) + place
        rows[place], ages[place] = -1, UNKNOWN_AGE
        if event >= 0:
            rows[place] = items[event]
            for column in range(table.shape[1]):
                vectors[place, column] = table[items[event], column]
            if times[-1] != NO_TIME:
                ages[place] = (times[-1] - times[event]) / DAY


@njit(cache=True, nogil=True)
def _summarise(table: np.ndarray, items: np.ndarray, summary: np.ndarray) -> None:
    seen = distinct(items)
    for item in seen:
        for column in range(len(summary)):
            summary[column] += table[item, column]
    summary /= np.float32(np.sqrt(max(len(seen), 1)))


def _in_order(items: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by time. An event with none happened with the newest before it, or else with the first."""
    timed = times != NO_TIME
    if timed.any():
        times = np.where(timed, times, np.maximum.accumulate(times))
        times[times == NO_TIME] = times[timed][0]
    order = np.argsort(times, kind="stable")
    return items[order], times[order]
