"""Which items each query may be answered with."""

from typing import NamedTuple

import numpy as np

from retrieval.errors import bad_field
from retrieval.kernels import Gate, gate_of, table_of
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.pipeline.history import HistoryBatch
from retrieval.query import Query, duration


class Filter(NamedTuple):
    """For each query, a set that it shares with the others of its kind, less a few exclusions of its own."""

    sets: list[ItemSet]
    exclusions: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, snapshot: Snapshot, histories: HistoryBatch) -> "Filter":
        bundle, sets, excluded, last = snapshot.bundle, list[ItemSet](), [], None
        for history in histories.each:
            query, own = history.query, history.barred(bundle.histories.meanings, bundle.plan.repeats)
            kind = query.filter, query.allow, query.max_age, query.now
            sets.append(sets[-1] if kind == last else shared_set(snapshot, query))
            excluded.append(
                np.append(own, known_rows(snapshot, given)) if (given := query.exclude + query.about) else own
            )
            last = kind
        return cls.excluding(sets, Lists.of(excluded))

    @classmethod
    def excluding(cls, sets: list[ItemSet], rows: Lists) -> "Filter":
        return cls(sets, gate_of(rows.offsets, rows.values))

    def without(self, rows: Lists) -> "Filter":
        pairs = np.append(self.exclusions[0], rows.owners() << 32 | rows.values)
        return Filter(self.sets, (pairs, table_of(pairs)))

    def gate(self, query: int) -> Gate:
        return Gate(self.sets[query].bits, *self.exclusions)


def known_rows(snapshot: Snapshot, ids: list[str]) -> np.ndarray:
    rows = snapshot.bundle.catalogue.ids.find(ids)
    return rows[rows >= 0]


def shared_set(snapshot: Snapshot, query: Query) -> ItemSet:
    items, bundle = snapshot.present, snapshot.bundle
    if query.filter:
        items &= bundle.catalogue.searchable.passing(query.filter)
    if query.max_age is not None:
        if not bundle.histories.timed:
            raise bad_field("max_age", "the log had no times, so the items have no ages")
        items &= snapshot.clock.seen_since(snapshot.now(query) - (duration(query.max_age) or 0))
    return items if query.allow is None else items.only(known_rows(snapshot, query.allow))
