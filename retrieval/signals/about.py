"""What goes with the items of a query's `about`, such as a product page's product or a basket.

`followers` is the table of each item's strongest followers, padded with -1, which the signal of that name has counted.
An item that was added since lies past its end. A *gate* tells a kernel which rows each query may be given.
"""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels.basics import Array, dot, kernel, slot_of, table_of
from retrieval.kernels.followers import NO_FOLLOWERS, POINTING_EVENTS, FollowerTable, links_to
from retrieval.kernels.search import Gate, admits
from retrieval.kernels.ward import units_of
from retrieval.signals.followers import Followers
from retrieval.signals.protocol import NOTHING, Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

# The places of the signal's columns.
_LIKENESS, _FOLLOWERS, _TASTE = range(3)


@dataclass(frozen=True)
class About(Signal):
    """The signal of how well an item goes with those of the query's `about`.

    `likeness` is its cosine to the nearest of them, and `followers` is how strongly it follows them. `taste` is its
    mean cosine to the items of the user's earlier events.
    """

    name = "about"
    fixed_gains = MappingProxyType({"likeness": 6.0, "followers": 12.0, "taste": 6.0})

    followers: FollowerTable

    @classmethod
    def count(cls, bundle: Bundle) -> Self:
        followers = bundle.stored.get(Followers.name)
        return cls(followers.table if isinstance(followers, Followers) else NO_FOLLOWERS)

    @property
    def columns(self) -> tuple[str, ...]:
        return "likeness", "followers", "taste"

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        if not batch.histories.about:
            return NOTHING
        pairs = [NOTHING.pairs]
        for query, about in batch.histories.about.items():
            if wanted.depths[query]:
                pairs.append(_admitted_followers(self.followers.rows, about, wanted.gate, query))
        return Proposal(np.concatenate(pairs))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray | None:
        if not batch.histories.about:
            return None
        bundle = batch.snapshot.bundle
        values = np.zeros((len(candidates.vectors), len(self.columns)), np.float32)
        for query, about in batch.histories.about.items():
            span = slice(candidates.rows.offsets.item(query), candidates.rows.offsets.item(query + 1))
            # The items of `about` are the history's newest events.
            earlier = batch.histories.items[query][: -len(about)][-bundle.spec.window :]
            _fill_cosines(values[span], candidates.vectors[span], about, earlier, bundle.index.vectors, bundle.spec.dim)
            _fill_following(values[span], candidates.rows.values[span], about, self.followers)
        return values


@kernel
def _admitted_followers(followers: Array, items: Array, gate: Gate, query: int) -> Array:
    """As pairs `query << 32 | row`, all the followers of these `items` that the `query` may be given."""
    pairs = np.empty(len(items) * followers.shape[1], np.int64)
    count = 0
    for item in items:
        if item < len(followers):
            for follower in followers[item].astype(np.int64):
                if follower >= 0 and admits(gate, query, follower):
                    pairs[count] = query << 32 | follower
                    count += 1
    return pairs[:count]


@kernel
def _fill_cosines(values: Array, vectors: Array, about: Array, earlier: Array, table: Array, dim: int) -> None:
    """Set the columns `likeness` and `taste` of one query's candidates, which have these `vectors`.

    `about` and `earlier` are rows of the `table` of all vectors.
    """
    about_units = units_of(table, about, dim)
    earlier_units = units_of(table, earlier, dim)
    taste = np.zeros((1, dim), np.float32)
    for event in range(len(earlier)):
        for column in range(dim):
            taste[0, column] += earlier_units[event, column]
    units = units_of(vectors, np.arange(len(vectors)), dim)
    for place in range(len(units)):
        likeness = -np.inf
        for number in range(len(about)):
            likeness = max(likeness, dot(about_units, number, units, place))
        values[place, _LIKENESS] = likeness
        values[place, _TASTE] = dot(taste, 0, units, place) / max(len(earlier), 1)


@kernel
def _fill_following(values: Array, rows: Array, about: Array, followers: FollowerTable) -> None:
    """Set the column `followers` of one query's candidates, as the signal of that name sets its `lasting`.

    An item's strengths as a follower of the last `POINTING_EVENTS` items of `about` are summed, and divided by the root
    of the number of those items. The column is the root of that.
    """
    table = table_of(rows)
    # A link says that the candidate at some place in `rows` follows an item of `about`, and how strongly.
    links = links_to(followers, about[-POINTING_EVENTS:], rows, table)
    totals = np.zeros(len(rows), np.float32)
    for link, place in enumerate(links.places):
        totals[place] += links.strengths[link]
    scale = 1 / np.sqrt(min(len(about), POINTING_EVENTS))
    for number, row in enumerate(rows):
        values[number, _FOLLOWERS] = np.sqrt(totals[table[slot_of(table, rows, row)]] * scale)
