"""Which items are scored for each query: all that its signals propose, and what its rules add.

A query's *depth* is the length of list for which its candidates are fetched. A `Wanted` is what a signal is asked for:
a set of eligible items, each query's depth, and a *gate*, which tells a kernel which of those items each query may be
given. Candidates are gathered as pairs `query << 32 | row`.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from retrieval import kernels
from retrieval.index import Index, Search
from retrieval.kernels.basics import LOW_HALF
from retrieval.kernels.proposals import leading_pairs
from retrieval.model.catalogue import Lists
from retrieval.pipeline.batch import Batch, Pool
from retrieval.pipeline.calibration import of_their_categories
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.rules import Page
from retrieval.signals.protocol import NO_PAIRS, NOTHING, Wanted


def find_candidates(batch: Batch, eligible: Filter, depths: np.ndarray, pages: Mapping[int, Page]) -> Pool:
    """The `eligible` candidates for lists as long as `depths`. A query of depth 0 gets none.

    `pages` has the rules of the queries that have any, by their places in the batch.
    """
    pairs = [NO_PAIRS]
    claims: dict[str, np.ndarray] = {}
    for wanted in _by_item_set(eligible, depths):
        signals = batch.snapshot.signals
        if _takes_all(wanted):
            # No depth above 0 is less than the size of the set, so this gives all that the gate admits.
            pairs.append(leading_pairs(wanted.gate, wanted.items.rows, wanted.depths))
            # Every item is a candidate now, but a signal with a group must still say which of them it claims.
            signals = [signal for signal in signals if signal.group is not None]
        else:
            pairs.append(of_their_categories(batch, wanted))
        for signal in signals:
            proposal = signal.propose(batch, wanted)
            if proposal is not NOTHING:
                pairs.append(proposal.pairs)
                if signal.group is not None and len(proposal.claimed):
                    claims[signal.group] = np.concatenate([claims.get(signal.group, NO_PAIRS), proposal.claimed])
    for query, page in pages.items():
        if depths[query]:
            pinned_pairs = query << 32 | page.pinned
            pairs.append(pinned_pairs)
            pairs += _favoured(batch, eligible, depths, query, page)
    # This also sorts each query's rows, and drops those that were proposed twice.
    offsets, rows = kernels.by_query(np.concatenate(pairs), len(depths))
    return Pool(Lists(offsets, rows), claims)


def nearest(index: Index, aim: np.ndarray, eligible: Filter, query: int, count: int) -> np.ndarray:
    """The `count` rows that are `eligible` for a `query` and have the largest inner product with `aim`, in no order."""
    # A search fills one heap of best rows for each aim. Here there is one aim, with the number 0.
    heaps = kernels.Found(keys=np.full(count, kernels.EMPTY), starts=np.array([0, count]), queries=np.array([query]))
    depths = np.full(len(eligible.sets), count)
    index.search(Search(aim[None].copy(), heaps, eligible.sets[query], eligible.gate(query), depths), np.arange(1))
    pairs = kernels.pooled(heaps)
    rows = pairs & LOW_HALF
    return rows


def _by_item_set(eligible: Filter, depths: np.ndarray) -> Iterator[Wanted]:
    """Yield one `Wanted` for each distinct set of eligible items, in which the other queries have the depth 0.

    The queries that share a set are thus served together. Most batches have one such set.
    """
    sets = eligible.sets
    all_share_one_set = sets.count(sets[0]) == len(sets)
    if all_share_one_set:
        yield Wanted(sets[0], eligible.gate(0), depths)
        return
    set_by_query = np.array(sets, object)
    for items in dict.fromkeys(sets):
        yield Wanted(items, eligible.gate(sets.index(items)), np.where(set_by_query == items, depths, 0))


def _takes_all(wanted: Wanted) -> bool:
    """Whether so few items are wanted that each list would be offered them all, and no signal need look for any."""
    least_depth = min(filter(None, wanted.depths.tolist()), default=0)  # A query of depth 0 takes no part.
    return wanted.items.count <= least_depth


def _favoured(batch: Batch, eligible: Filter, depths: np.ndarray, query: int, page: Page) -> Iterator[np.ndarray]:
    """The pairs that one query gets from among the items of each boost, which may lie outside its usual candidates.

    A boost below 1 favours the items that fail its filter.
    """
    for items in page.favoured(eligible.sets[query]):
        depth_alone = np.zeros(len(depths), np.int64)
        depth_alone[query] = depths[query]
        wanted = Wanted(items, eligible.gate(query)._replace(bits=items.bits), depth_alone)
        if _takes_all(wanted):
            yield leading_pairs(wanted.gate, items.rows, depth_alone)
            continue
        for signal in batch.snapshot.signals:
            yield signal.propose(batch, wanted).pairs
