"""Which items are scored for each query: what its interests find, and what its groups and its rules add."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from retrieval import kernels
from retrieval.index import Index, Search
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.pipeline import ranker
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.rules import Listing
from retrieval.pipeline.weigh import InterestBatch


class Batch(NamedTuple):
    """Some queries, once the networks have run."""

    snapshot: Snapshot
    histories: HistoryBatch
    interests: InterestBatch


def candidates(
    batch: Batch, eligible: Filter, depths: np.ndarray, listings: Mapping[int, Listing]
) -> tuple[Lists, dict[int, np.ndarray]]:
    """Each query's distinct rows, and those among them that count as trending. A query of depth 0 gets none."""
    bundle = batch.snapshot.bundle
    pairs, trending = _found(batch, eligible, depths)
    reaches = {number: own.reach(eligible.sets[number]) for number, own in listings.items() if depths[number]}
    for turn in range(max(map(len, reaches.values()), default=0)):
        sets = {number: own[turn] for number, own in reaches.items() if turn < len(own)}
        favoured = eligible._replace(sets=[sets.get(number, own) for number, own in enumerate(eligible.sets)])
        pairs += _found(batch, favoured, np.array([own * (number in sets) for number, own in enumerate(depths)]))[0]
    for number in reaches:
        listing, gate = listings[number], eligible.gate(number)
        pairs.append(number << 32 | listing.pinned)
        if len(listing.about) and (neighbours := bundle.signals.neighbours) is not None:
            followers = neighbours.rows[listing.about[listing.about < len(neighbours.rows)]].ravel()
            followers = kernels.read_only(followers[followers >= 0], np.int64)
            pairs.append(number << 32 | kernels.leading(gate, number, followers, len(followers)))
    return Lists(*kernels.by_query(np.concatenate(pairs), len(depths))), trending


def nearest(index: Index, aim: np.ndarray, eligible: Filter, query: int, count: int) -> np.ndarray:
    """The rows with the largest inner product with one vector, in no order."""
    found = kernels.Found(np.full(count, kernels.EMPTY), np.array([0, count]), np.array([query]))
    depths = np.full(len(eligible.sets), count)
    index.search(Search(aim[None].copy(), found, eligible.sets[query], eligible.gate(query), depths), np.arange(1))
    return kernels.pooled(found) & 0xFFFFFFFF


def _found(batch: Batch, eligible: Filter, depths: np.ndarray) -> tuple[list[np.ndarray], dict[int, np.ndarray]]:
    """`query << 32 | row`, for the interests' best, the user's own, the trending, or else the popular items."""
    (snapshot, histories, interests), bundle = batch, batch.snapshot.bundle
    found = kernels.Found(*kernels.heaps_for(interests.offsets, interests.weights, depths, *bundle.plan.fetch))
    sharing, offsets, pairs, trending = dict[ItemSet, list[int]](), interests.offsets.tolist(), [], {}
    for number, depth in enumerate(depths.tolist()):
        if not depth:
            continue
        history = histories.each[number]
        if len(history.items):
            sharing.setdefault(eligible.sets[number], []).extend(range(offsets[number], offsets[number + 1]))
        elif not bundle.plan.trending:
            pairs.append(
                number << 32 | kernels.leading(eligible.gate(number), number, bundle.counts.by_popularity, depth)
            )
        if bundle.plan.ranker is not None:
            own, hot = ranker.groups(snapshot, history, eligible.gate(number), number, depth)
            pairs.append(number << 32 | np.append(own, hot))
            trending[number] = hot[:depth]
    for items, probes in sharing.items():  # Queries that share a set are searched together.
        gate, scopes = kernels.Gate(items.bits, *eligible.exclusions), interests.tree and interests.tree.scopes
        bundle.index.search(Search(interests.vectors, found, items, gate, depths, scopes), np.array(probes))
    return [kernels.pooled(found), *pairs], trending
