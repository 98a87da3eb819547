"""What is chosen by the users who share this one's country, device or other attribute.

Here a *value* is one country or device, and is known by its code in `People`.

A *lift* here is the ratio of how many of a value's users had an item to how many would be expected to. A query's
*depth* is the length of list for which its candidates are fetched. A *gate* tells a kernel which rows each query may be
given.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels import Gate, read_only
from retrieval.kernels.basics import LOW_HALF, Array, kernel
from retrieval.kernels.search import admits
from retrieval.model.catalogue.people import UNKNOWN
from retrieval.signals.protocol import NOTHING, Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

# This many users are added to both an item's actual count and its expected one, so that a few users say little.
_PRIOR_USERS = 2.0


@dataclass(frozen=True)
class Context(Signal):
    """For each attribute, the log of how many users with this user's value had the item, over the expected number.

    The expected number goes by the item's popularity among all users. The column is 0 where the value is unknown. Value
    `v` has the entries `starts[v]:starts[v + 1]`, one for each of its items.
    """

    name = "context"
    stored_as = "context"
    needs_history = False

    attributes: np.ndarray
    """The names of the users' attributes, which are the signal's columns."""
    starts: np.ndarray
    rows: np.ndarray
    """Each entry's item. They are in ascending order within each value."""
    counts: np.ndarray
    """For each entry, how many of the value's users had the item."""
    favourites: np.ndarray
    """Each value's `rows` in another order: the items that most set the value apart come first."""
    totals: np.ndarray
    """By value, the sum of its counts."""
    shares: np.ndarray
    """By item, its share of all users' items."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        histories = bundle.histories
        people = histories.people
        if people is None:
            return None
        # Each user's first target event with each item.
        events = histories.select(histories.firsts(histories.is_target()))
        shares = np.bincount(events.items, minlength=len(bundle.popularity)) / max(len(events.items), 1)
        codes = people.codes_of(histories.users)[events.owners()].astype(np.int64)  # [events, attributes]
        # A user's value and an event's item are packed into one number, so that one sort counts them.
        event_pairs = codes << 32 | events.items[:, None]
        pairs, counts = np.unique(event_pairs[codes != UNKNOWN], return_counts=True)
        values = pairs >> 32
        rows = pairs & LOW_HALF
        totals = np.bincount(values, counts, people.value_count)
        lifts = (counts + _PRIOR_USERS) / (totals[values] * shares[rows] + _PRIOR_USERS)
        # Within a value, an item ranks by its count times its log lift, so it must be both common and distinctive.
        by_merit = np.lexsort((-counts * np.log(lifts), values))
        return cls(
            attributes=np.array(list(people.values)),
            starts=read_only(values.searchsorted(np.arange(people.value_count + 1)), np.int64),
            rows=read_only(rows, np.int32),
            counts=read_only(counts, np.float32),
            favourites=read_only(rows[by_merit], np.int32),
            totals=read_only(totals, np.float32),
            shares=read_only(shares, np.float32),
        )

    @property
    def columns(self) -> list[str]:
        return self.attributes.tolist()

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        codes = batch.histories.contexts
        if codes is None:
            return NOTHING
        return Proposal(_proposed(self.starts, self.favourites, codes, wanted.gate, wanted.depths))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray | None:
        codes = batch.histories.contexts
        if codes is None:
            return None
        rows = candidates.rows
        return _log_lifts(
            self.starts, self.rows, self.counts, self.totals, self.shares, codes, rows.offsets, rows.values
        )


@kernel
def _proposed(starts: Array, favourites: Array, codes: Array, gate: Gate, depths: Array) -> Array:
    """As pairs `query << 32 | row`, the first eligible `favourites` of each of a query's values.

    A query's depth is split equally between its attributes.
    """
    pairs = np.empty(depths.sum(), np.int64)
    count = 0
    for query, depth in enumerate(depths):
        for value in codes[query]:
            if value == UNKNOWN:
                continue
            limit = count + depth // codes.shape[1]
            for row in favourites[starts[value] : starts[value + 1]]:
                if count == limit:
                    break
                if admits(gate, query, int(row)):
                    pairs[count] = query << 32 | row
                    count += 1
    return pairs[:count]


@kernel
def _log_lifts(
    starts: Array, rows: Array, counts: Array, totals: Array, shares: Array, codes: Array, offsets: Array,
    candidates: Array,
) -> Array:  # fmt: skip
    """`[candidates, attributes]`: the columns of the signal.

    Query `q` has the values `codes[q]`, and the candidates `offsets[q]:offsets[q + 1]`.
    """
    log_lifts = np.zeros((len(candidates), codes.shape[1]), np.float32)
    for query in range(len(codes)):
        for attribute, value in enumerate(codes[query]):
            if value == UNKNOWN:
                continue
            own_rows = rows[starts[value] : starts[value + 1]]
            for candidate in range(offsets[query], offsets[query + 1]):
                row = candidates[candidate]
                if 0 <= row < len(shares):
                    place = np.searchsorted(own_rows, row)
                    was_had = place < len(own_rows) and own_rows[place] == row
                    count = counts[starts[value] + place] if was_had else 0
                    expected = totals[value] * shares[row]
                    log_lifts[candidate, attribute] = np.log((count + _PRIOR_USERS) / (expected + _PRIOR_USERS))
    return log_lifts
