"""Which items each query may be answered with."""

from typing import NamedTuple

import numpy as np

from retrieval.errors import bad_field
from retrieval.kernels import Gate, gate_of, table_of
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.pipeline.history import HistoryBatch
from retrieval.query import Query
from retrieval.support.times import duration


class Filter(NamedTuple):
    """Each query's eligible items: a set that queries with the same conditions share, less its own exclusions."""

    sets: list[ItemSet]
    """Each query's set of items, before its exclusions."""
    exclusions: tuple[np.ndarray, np.ndarray]
    """The pairs `query << 32 | row` that are excluded, and their hash table."""

    @classmethod
    def of(cls, snapshot: Snapshot, histories: HistoryBatch) -> "Filter":
        """Make a batch's filter from its queries' conditions.

        Each query excludes the items of its `exclude` and `about`, and those that its history bars.
        """
        meanings = snapshot.bundle.histories.meanings
        repeats = snapshot.bundle.plan.repeats
        sets: list[ItemSet] = []
        excluded_rows = []
        previous_conditions = None
        for history in histories.each:
            query = history.query
            conditions = (query.filter, query.allow, query.max_age, query.now)
            if conditions == previous_conditions:  # A shortcut, since most batches ask the same of every query.
                sets.append(sets[-1])
            else:
                sets.append(shared_set(snapshot, query))
            previous_conditions = conditions

            rows = history.barred(meanings, repeats)
            if history.about_count:
                # The items of `about` are the history's last events.
                about_rows = history.items[-history.about_count :]
                rows = np.concatenate([rows, about_rows])
            if query.exclude:
                rows = np.concatenate([rows, known_rows(snapshot, query.exclude)])
            excluded_rows.append(rows)
        return cls.excluding(sets, Lists.of(excluded_rows))

    @classmethod
    def excluding(cls, sets: list[ItemSet], rows: Lists) -> "Filter":
        """Query `q` may be given the items of `sets[q]`, but for `rows[q]`."""
        return cls(sets, gate_of(rows.offsets, rows.values))

    def without(self, rows: Lists) -> "Filter":
        """A filter that also excludes `rows[q]` for each query `q`."""
        old_pairs, _ = self.exclusions
        new_pairs, _ = gate_of(rows.offsets, rows.values)
        pairs = np.concatenate([old_pairs, new_pairs])
        return Filter(self.sets, (pairs, table_of(pairs)))

    def gate(self, query: int) -> Gate:
        """The filter as the kernels take it. It serves this query, and any other that has the same set.

        It has one bit for each item of the set, and the exclusions of all the queries.
        """
        pairs, table = self.exclusions
        return Gate(self.sets[query].bits, pairs, table)


def known_rows(snapshot: Snapshot, ids: list[str]) -> np.ndarray:
    """The catalogue rows of the items with these ids. Unknown ones are left out."""
    rows = snapshot.bundle.catalogue.ids.find(ids)
    return rows[rows >= 0]


def shared_set(snapshot: Snapshot, query: Query) -> ItemSet:
    """The items that are present, and pass the query's `filter`, `max_age` and `allow`.

    An item is *present* if the `snapshot`, which is the bundle with the store laid over it, lets it be recommended at
    all. A withdrawn one is not.
    """
    bundle = snapshot.bundle
    items = snapshot.present
    if query.filter:
        items &= bundle.catalogue.searchable.passing(query.filter)
    if query.max_age is not None:
        if not bundle.histories.timed:
            raise bad_field("max_age", "the log had no times, so the items have no ages")
        max_age = duration(query.max_age) or 0
        # An item's age counts from its first event.
        items &= snapshot.clock.seen_since(snapshot.now(query) - max_age)
    if query.allow is not None:
        items = items.only(known_rows(snapshot, query.allow))
    return items
