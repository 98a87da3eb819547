"""Counting which items follow which, and learning how much they and momentum should add to the network's scores."""

import numpy as np
from msgspec import structs

from retrieval.engine import Engine
from retrieval.kernels import read_only, top_k
from retrieval.kernels.caching import compiled
from retrieval.model.catalogue import Histories, Lists
from retrieval.model.spec import NEIGHBOUR_SIGNALS, ScoringPlan
from retrieval.pipeline.history import History
from retrieval.pipeline.select import overall_scores, select
from retrieval.query import Query
from retrieval.signals import Neighbours
from training.data.splits import Split
from training.signals.choice import learn_choice

# Two events further apart than this in a history are no pair, so counting grows with the log and no faster.
_REACH = 30
# What a pair says of the earlier item, as a share of what it says of the later one.
_BACKWARDS = 0.3
# A count is divided by this power of the follower's own. At 0.5 it is a cosine, which overrates rare followers.
_FOLLOWER_POWER = 0.35
_CANDIDATES = 150
# Towards the network alone, which matters where few users are held out.
_SHRINKAGE = 0.1
# The gains are relative to the network's own, which counts as this much at least.
_LEAST_TRUST = 0.2


def count_neighbours(histories: Histories, item_count: int, count: int) -> Neighbours:
    events = histories.accepted()
    firsts = events.select(events.firsts())
    by_item = np.argsort(firsts.items, kind="stable")
    starts = np.append(0, np.bincount(firsts.items, minlength=item_count).cumsum())
    times = firsts.times if firsts.timed else np.arange(len(firsts.items))
    rows, strengths = _strongest(firsts.owners(), firsts.items, times, by_item, starts, count)
    return Neighbours(read_only(rows), read_only(strengths))


def learn_gains(engine: Engine, neighbours: Neighbours | None, momentum: np.ndarray, split: Split) -> ScoringPlan:
    """The plan with the gains under which held-out items are likeliest among the best candidates without them."""
    query, signals, rows = Query(k=min(_CANDIDATES, len(engine.bundle.catalogue) // 2), order="score"), [], []
    plan, names = engine.bundle.plan, () if neighbours is None else NEIGHBOUR_SIGNALS
    for batch in engine.batches(History.stored(query, split.past, user) for user in split.users):
        best, histories = select(batch).rows, batch.histories
        columns = [overall_scores(batch, best).values, momentum[best.values]]
        if neighbours is not None:
            columns.append(
                neighbours.signals(histories.items, histories.times, best, split.past.timed, plan.recency_power)
            )
        signals += list(Lists(best.offsets, np.column_stack(columns)))
        rows += list(best)
    chosen = [np.isin(items, own) / len(own) for items, own in zip(rows, split.wanted, strict=True)]
    # Holding out an item's newest events lowers its momentum, which says nothing of later ones.
    gains = learn_choice(signals, chosen, np.eye(2 + len(names))[0], _SHRINKAGE, never_negative=[1])
    rising, *others = (gains[1:] / max(gains[0], _LEAST_TRUST)).tolist()
    return structs.replace(plan, momentum=rising, neighbour_gains=dict(zip(names, others, strict=True)))


@compiled
def _strongest(
    owners: np.ndarray, items: np.ndarray, times: np.ndarray, by_item: np.ndarray, starts: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Item i has the events `by_item[starts[i]:starts[i + 1]]`. A strength is shrunk for rare items."""
    item_count = len(starts) - 1
    given, taken = np.zeros(item_count), np.zeros(item_count)
    for event in range(len(items)):
        for other in range(max(event - _REACH, 0), min(event + _REACH + 1, len(items))):
            weight = _pair(owners, times, event, other)
            given[items[event]] += weight
            taken[items[other]] += weight
    given, taken = np.sqrt(given + np.median(given)), taken + np.median(taken)
    taken = np.sqrt(taken.mean()) * (taken / taken.mean()) ** _FOLLOWER_POWER

    rows, strengths = np.full((item_count, count), -1, np.int32), np.zeros((item_count, count), np.float32)
    totals, touched = np.zeros(item_count, np.float32), np.empty(item_count, np.int64)
    for item in range(item_count):
        size = 0
        for event in by_item[starts[item] : starts[item + 1]]:
            for other in range(max(event - _REACH, 0), min(event + _REACH + 1, len(items))):
                weight = _pair(owners, times, event, other)
                if weight > 0:
                    touched[size] = items[other]
                    size += totals[items[other]] == 0
                    totals[items[other]] += weight
        followers, kept = touched[:size], min(size, count)
        cosines = (totals[followers] / taken[followers] / given[item]).astype(np.float32)
        best, values = top_k(cosines.reshape(1, size), np.ones(size, np.bool_), kept)
        rows[item, :kept], strengths[item, :kept] = followers[best[0]], values[0]
        totals[followers] = 0
    return rows, strengths


@compiled
def _pair(owners: np.ndarray, times: np.ndarray, event: int, other: int) -> float:
    if other == event or owners[other] != owners[event]:
        return 0.0
    return (_BACKWARDS if times[other] < times[event] else 1.0) / np.sqrt(abs(other - event))
