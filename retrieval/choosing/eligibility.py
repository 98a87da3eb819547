"""Which items a query may be answered with."""

import numpy as np

from retrieval.errors import QueryError
from retrieval.query import duration
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle


def eligible_items(bundle: Bundle, subject: Subject) -> np.ndarray:
    """A mask of the catalogue, which is the caller's to change."""
    query, ids = subject.query, bundle.catalogue.ids
    # The spare last entry absorbs unknown ids, whose row is -1.
    eligible = np.empty(len(ids) + 1, bool)
    eligible.fill(query.allow is None)
    if query.allow:
        eligible[ids.find(query.allow)] = True
    if query.exclude:
        eligible[ids.find(query.exclude)] = False
    eligible = eligible[:-1]
    eligible.put(subject.barred(bundle.histories.event_types, bool(bundle.blend and bundle.blend.repeats)), False)
    eligible.put(subject.present.withdrawn, False)
    if query.filter:
        bundle.catalogue.searchable.restrict(eligible, query.filter)
    if query.max_age is not None:
        if not bundle.histories.timed:
            raise QueryError("Bad query: field `max_age`: the log had no times, so the items have no ages.")
        eligible &= subject.clock(bundle).younger_than(duration(query.max_age) or 0, subject.now(bundle))
    return eligible
