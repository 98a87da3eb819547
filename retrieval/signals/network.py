"""What the network makes of an item: its log-probability under the user's interests.

An item's *leaning* towards an interest is what is added to its score if that interest takes it. In the kernels, query
`q` has the interests `interest_offsets[q]:interest_offsets[q + 1]`, and the candidates `offsets[q]:offsets[q + 1]`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from retrieval import kernels
from retrieval.index import Search
from retrieval.kernels.basics import Array, dot, kernel
from retrieval.model.catalogue import Lists
from retrieval.signals.protocol import NOTHING, Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch


@dataclass(frozen=True)
class Network(Signal):
    """The signal that proposes the items nearest to each interest, and scores an item by the network."""

    name = "network"

    @classmethod
    def count(cls, bundle: Bundle) -> Self:
        return cls()

    @property
    def columns(self) -> tuple[str, ...]:
        return ("log_probability",)

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        """Each interest searches the index, and a heavier one fetches more."""
        bundle = batch.snapshot.bundle
        interests = batch.interests
        # For a list of length `depth`, an interest fetches `depth × (weight × by_weight + each)` items, and the
        # heaviest `depth × heaviest` at least. Each has a heap of that size, which the search fills with its best rows.
        by_weight, each, heaviest = bundle.plan.fetch
        keys, starts, queries = kernels.heaps_for(
            interests.offsets, interests.weights, wanted.depths, by_weight, each, heaviest
        )
        if not len(keys):
            return NOTHING
        heaps = kernels.Found(keys, starts, queries)
        # In HieRec each interest searches only its *scope*, which is the subtopics that no narrower interest has.
        scopes = None if interests.tree is None else interests.tree.scopes
        search = Search(interests.vectors, heaps, wanted.items, wanted.gate, wanted.depths, scopes)
        (probes,) = wanted.depths[queries].nonzero()  # The interests of the queries that want any items.
        bundle.index.search(search, probes)
        return Proposal(kernels.pooled(heaps))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        return candidates.log_probabilities.reshape(-1, 1)


class Opinions(NamedTuple):
    """What a batch's interests make of its candidates. All is 0 for a query without a history."""

    log_probabilities: np.ndarray
    """Each candidate's log-probability under all of its user's interests together."""
    owners: np.ndarray
    """For each candidate, the number within its query of the interest that adds most to its log-probability."""
    leanings: np.ndarray
    """`[candidates, interests]`: each interest's own log-probability, less that of them all.

    It has no columns for HieRec, where an item can be listed only by its owner.
    """


def opinions_of(batch: Batch, rows: Lists, vectors: np.ndarray) -> Opinions:
    """Score each query's `rows` under its interests. The rows have these `vectors` `[candidates, width]`."""
    plan = batch.snapshot.bundle.plan
    interests = batch.interests
    if interests.tree is not None:
        scopes = interests.tree.scopes
        queries = rows.owners()
        owners = scopes.owners[queries, scopes.subtopics[rows.values]]
        scores = _under_owners(interests.vectors, owners, vectors)
        # From numbers in the batch to numbers within each query. Without a history the owner is -1, which becomes 0.
        places = (owners - interests.offsets[queries]).clip(0)
        return Opinions(scores, places, np.zeros((len(vectors), 0), np.float32))
    by_interest = _under_each(interests.offsets, interests.vectors, interests.shifts, rows.offsets, vectors)
    if plan.combine == "max":
        scores, owners = _best_weighted(interests.offsets, interests.weights, rows.offsets, by_interest)
    else:
        scores, owners = _mixed(interests.offsets, interests.weights, rows.offsets, by_interest, plan.overall_share)
    return Opinions(scores, owners, leanings=by_interest)


@kernel
def _under_owners(interests: Array, owners: Array, vectors: Array) -> Array:
    """Score each item under its owner alone, which is Eq. 4 of the HieRec paper.

    An owner is -1 where there is no history, and the score is then 0.
    """
    scores = np.zeros(len(vectors), np.float32)
    for item, owner in enumerate(owners):
        if owner >= 0:
            scores[item] = dot(interests, owner, vectors, item)
    return scores


@kernel
def _under_each(interest_offsets: Array, interests: Array, shifts: Array, offsets: Array, vectors: Array) -> Array:
    """`[candidates, interests]`: each interest's own score, which is the inner product plus the interest's shift."""
    most = 0
    for query in range(len(offsets) - 1):
        most = max(most, interest_offsets[query + 1] - interest_offsets[query])
    scores = np.zeros((len(vectors), most), np.float32)
    for query in range(len(offsets) - 1):
        first = interest_offsets[query]
        for item in range(offsets[query], offsets[query + 1]):
            for interest in range(first, interest_offsets[query + 1]):
                scores[item, interest - first] = dot(interests, interest, vectors, item) + shifts[interest]
    return scores


@kernel
def _mixed(
    interest_offsets: Array, weights: Array, offsets: Array, by_interest: Array, overall_share: float
) -> tuple[Array, Array]:
    """Each item's `log Σ weight · p(item | interest)`, and its owner, the interest that adds most to that sum.

    `by_interest` has each `log p(item | interest)`, and is overwritten with the leanings. A leaning above 0 loses the
    share `overall_share` of itself, and one below 0 stays whole.
    """
    mixed = np.zeros(len(by_interest), np.float32)
    owners = np.zeros(len(by_interest), np.int64)
    log_weights = np.log(weights).astype(np.float32)
    kept_share = np.float32(1 - overall_share)
    for query in range(len(offsets) - 1):
        first = interest_offsets[query]
        count = interest_offsets[query + 1] - first
        if count == 0:
            continue
        for item in range(offsets[query], offsets[query + 1]):
            largest = np.float32(-np.inf)
            for interest in range(count):
                part = by_interest[item, interest] + log_weights[first + interest]
                if part > largest:
                    largest = part
                    owners[item] = interest
            odds = np.float32(0)
            for interest in range(count):
                odds += np.exp(by_interest[item, interest] + log_weights[first + interest] - largest)
            mixed[item] = largest + np.log(odds)
            for interest in range(count):
                leaning = by_interest[item, interest] - mixed[item]
                by_interest[item, interest] = min(leaning, kept_share * leaning)
    return mixed, owners


@kernel
def _best_weighted(interest_offsets: Array, weights: Array, offsets: Array, by_interest: Array) -> tuple[Array, Array]:
    """Each item's best score times weight under any interest, which is Eq. 9 of the MIP paper, and that interest.

    It overwrites `by_interest` with the leanings.
    """
    best = np.zeros(len(by_interest), np.float32)
    owners = np.zeros(len(by_interest), np.int64)
    for query in range(len(offsets) - 1):
        first = interest_offsets[query]
        count = interest_offsets[query + 1] - first
        for item in range(offsets[query], offsets[query + 1]):
            for interest in range(count):
                weighted = np.float32(by_interest[item, interest] * weights[first + interest])
                if interest == 0 or weighted > best[item]:
                    best[item] = weighted
                    owners[item] = interest
            for interest in range(count):
                by_interest[item, interest] -= best[item]
    return best, owners
