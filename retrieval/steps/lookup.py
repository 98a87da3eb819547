"""The lookup step: from a user, items or both to the encoder's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retrieval.networks import Tensors
from retrieval.query import Query
from retrieval.steps.clustering import label_events
from retrieval.storage.bundle import Bundle
from retrieval.storage.histories import DAY, NO_TIME

UNKNOWN_AGE = -1.0


@dataclass(frozen=True, slots=True)
class Subject:
    """A query with its whole history as catalogue rows and times, oldest first."""

    query: Query
    items: np.ndarray
    times: np.ndarray
    notes: tuple[str, ...] = ()

    @classmethod
    def untimed(cls, items: np.ndarray) -> "Subject":
        return cls(Query(), items, np.full(len(items), NO_TIME))


def resolve(bundle: Bundle, query: Query) -> Subject:
    """The user's stored events, then the query's own."""
    items, times, notes = np.empty(0, np.int32), np.empty(0, np.int64), []
    if query.user is not None:
        user = bundle.histories.users.find([query.user])[0]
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
    table, window = bundle.index.vectors, bundle.spec.window
    rows = np.full((len(subjects), window), -1)
    ages = np.full(rows.shape, UNKNOWN_AGE, np.float32)
    summary = np.zeros((len(subjects), table.shape[1]), np.float32)
    for row, subject in enumerate(subjects):
        items, times = subject.items[-window:], subject.times[-window:]
        if not len(items):
            continue
        rows[row, -len(items) :] = items
        if times[-1] != NO_TIME:
            ages[row, -len(items) :] = (times[-1] - times) / DAY
        if "summary" in bundle.spec.inputs("encoder"):
            seen = np.unique(subject.items)
            summary[row] = table.take(seen, axis=0).sum(axis=0) / np.sqrt(len(seen))
    vectors, valid = table.take(rows, axis=0), rows >= 0
    vectors[~valid] = 0
    tensors = {"vectors": vectors, "ages": ages, "valid": valid, "summary": summary}
    if bundle.spec.masked:
        tensors["groups"] = label_events(bundle.spec, [s.query for s in subjects], vectors, valid)
    if (taxonomy := bundle.catalogue.taxonomy) is not None:
        tensors["subtopics"], tensors["topics"] = taxonomy.codes(rows)
    return tensors


def _in_order(items: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort by time. An event with none happened with the newest before it, or else with the first."""
    timed = times != NO_TIME
    if timed.any():
        times = np.where(timed, times, np.maximum.accumulate(times))
        times[times == NO_TIME] = times[timed][0]
    order = np.argsort(times, kind="stable")
    return items[order], times[order]
