"""The lookup step: from a history to the encoder's inputs."""

from collections.abc import Sequence

import numpy as np
from numba import njit

from retrieval.networks import Tensors
from retrieval.search.selection import distinct
from retrieval.steps.clustering import label_events
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle
from retrieval.storage.histories import DAY, NO_TIME

UNKNOWN_AGE = -1.0


def lookup(bundle: Bundle, subjects: Sequence[Subject]) -> Tensors:
    """The newest events, padded on the left.

    `vectors` is `[batch, window, dim]`; `summary` is `[batch, dim]`, over the whole history.
    `ages` (days), `valid`, `types`, `groups`, `subtopics` and `topics` are `[batch, window]`.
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
    if bundle.spec.typed:
        tensors["types"] = np.zeros(shape, np.int32)
        for line, subject in zip(tensors["types"], subjects, strict=True):
            if subject.types is not None and len(subject.types):
                line[-len(subject.types) :] = subject.types[-len(line) :]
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
