"""The simple rules that sites run without a model. A model is worth having only if it beats the best that applies.

A `Split` has the users' `past`, the `users` who are scored, and the held-out items that each of them `wanted`. An
item's *heat* is its count of events, in which each event's weight halves with every half-life. The rows that are
*barred* to a user are those that they have rejected, and without `repeats` those that they have chosen already.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from retrieval.kernels import decayed_counts, distinct
from retrieval.model.catalogue import Histories
from retrieval.model.clock import end_of
from retrieval.pipeline.history import History
from retrieval.query import Query
from training.data.holdout import has_revisits
from training.data.splits import Split, half_lives, last_stretch, split_at
from training.evaluation.figures import BUY_AGAIN, NEARBY, SEE_AGAIN, TRENDING
from training.evaluation.metrics import hits_of, stack_lists
from training.settings import Aims

# A rule's settings are tuned on a sample of at most this many users.
_TUNING_USERS = 2000
# The values of `Rule.own_share` that are tried.
_OWN_SHARES = (1.0, 0.9, 0.8, 0.6, 0.4, 0.2)
# Two items are "chosen nearby" if at most this many events apart. A list goes by the last `_LAST_EVENTS` of a history.
_NEARBY_EVENTS = 5
_LAST_EVENTS = 10


@dataclass(frozen=True)
class Rule:
    """Lists a user's own items by their decayed counts, up to a share of the list, and then the trending items."""

    half_life: float
    """The milliseconds in which an event's count towards trending halves."""
    own_half_life: float = np.inf
    """The milliseconds in which an event's count among its user's own items halves."""
    own_share: float = 0
    """The most of a list that the user's own items may take."""

    def lists(self, split: Split, k: int, repeats: bool) -> np.ndarray:
        """Return the lists `[users, k]` of the users of a `split`. With `repeats`, their own items are eligible."""
        return self.lists_for(split.past, _histories(split, repeats), k)

    def lists_for(self, past: Histories, histories: list[tuple[History, np.ndarray]], k: int) -> np.ndarray:
        """Return the lists `[histories, k]`, counted on the `past`. Each history comes with the rows barred to it."""
        events = past.accepted()
        end = end_of(past.times)
        event_counts = np.bincount(events.items)
        (heat,) = decayed_counts(events.items, events.times, len(event_counts), np.array([self.half_life]), end)
        order = np.lexsort((-event_counts, -heat))[: np.count_nonzero(event_counts)]

        def own_items(history: History, barred: np.ndarray) -> np.ndarray:
            items, places = np.unique(history.items, return_inverse=True)
            decayed = np.exp2((history.times - end).clip(max=0) / self.own_half_life)
            counts = np.bincount(places, weights=decayed)
            items = items[np.lexsort((-heat[items], -counts))]
            return _first_eligible([items], barred, round(self.own_share * k))

        def best(history: History, barred: np.ndarray) -> np.ndarray:
            hottest = order[: k + len(barred)]
            if not self.own_share:
                return _first_eligible([hottest], barred, k)
            return _first_eligible([own_items(history, barred), hottest], barred, k)

        return stack_lists((best(history, barred) for history, barred in histories), len(histories), k)


def tuned_rules(split: Split, k: int, aims: Aims) -> dict[str, Rule]:
    """Return the rules with the best recall of `k` items on a `split`, by name.

    Buying again is among them only where the `aims` make a user's own items eligible.
    """
    histories = _histories(split, aims.repeats)

    def recall(rule: Rule) -> float:
        if not histories:
            return 0.0
        return hits_of(rule.lists_for(split.past, histories, k), split.wanted).recall.mean()

    # The longest half-life comes first, so that it wins a tie.
    spans = half_lives(split.past.times, end_of(split.past.times))[::-1].tolist()
    trending = max((Rule(span) for span in spans), key=recall)
    if not has_revisits(split.past, aims):
        return {TRENDING: trending}
    # One setting is tuned at a time, with the others at their best so far.
    again = max((replace(trending, own_share=1, own_half_life=span) for span in spans), key=recall)
    again = max((replace(again, own_share=share) for share in _OWN_SHARES), key=recall)
    again = max((replace(again, half_life=span) for span in spans), key=recall)
    return {TRENDING: trending, BUY_AGAIN: again}


def nearby_lists(split: Split, k: int, repeats: bool) -> np.ndarray:
    """Return lists `[users, k]` of each user's newest own items, then those chosen nearby, then the popular ones.

    The user's own items are eligible only with `repeats`.
    """
    histories = _histories(split, repeats)
    events = split.past.accepted()
    event_counts = np.bincount(events.items)
    most_popular = np.argsort(-event_counts, kind="stable")[: np.count_nonzero(event_counts)]
    # Neighbours are counted only for the items that some list goes by.
    is_asked = np.zeros(len(event_counts), bool)
    for history, _ in histories:
        is_asked[history.items[-_LAST_EVENTS:]] = True
    nearby = _nearby_shares(events, is_asked)

    def best(history: History, barred: np.ndarray) -> np.ndarray:
        newest_first = history.items[::-1]
        spans = [slice(nearby.indptr[item], nearby.indptr[item + 1]) for item in newest_first[:_LAST_EVENTS]]
        votes = [nearby.data[span] / (1 + places_back) for places_back, span in enumerate(spans)]
        # The empty arrays here and below let an empty history be concatenated too.
        voted = np.concatenate([most_popular[:0], *(nearby.indices[span] for span in spans)])
        items, places = np.unique(voted, return_inverse=True)
        totals = np.bincount(places, np.concatenate([np.empty(0), *votes]))
        neighbours = items[np.argsort(-totals, kind="stable")[: k + len(history.items)]]
        return _first_eligible([newest_first, neighbours, most_popular[: k + len(barred)]], barred, k)

    return stack_lists((best(history, barred) for history, barred in histories), len(histories), k)


def rule_lists(split: Split, k: int, aims: Aims, horizon: float = np.inf) -> dict[str, np.ndarray]:
    """Return the lists `[users, k]` of the rules that apply to a split, by name.

    Trends need times. Visits, which are histories that are short or have no times, also get what is chosen nearby.

    Args:
        split: The users, and the past that the rules count.
        k: The length of a list.
        aims: Which events count as targets, and whether a user's own items are eligible.
        horizon: The rules are tuned on the past's last stretch, as the model is, but on this many milliseconds at most.
    """
    past = split.past
    start = last_stretch(past.times)
    lists = {}
    if start is not None:
        tuning_start = max(start, end_of(past.times) - horizon)
        tuning_split = split_at(past, past.times >= tuning_start, aims)
        rules = tuned_rules(tuning_split.sample(_TUNING_USERS), k, aims)
        lists = {name: rule.lists(split, k, aims.repeats) for name, rule in rules.items()}
    if start is None or np.median(past.lengths()[split.users]) <= _LAST_EVENTS:
        name = SEE_AGAIN if has_revisits(past, aims) else NEARBY
        lists[name] = nearby_lists(split, k, aims.repeats)
    return lists


def _histories(split: Split, repeats: bool) -> list[tuple[History, np.ndarray]]:
    """Return the history of each of the `split`'s users, with the rows that may not be listed for them."""
    histories = [History.stored(Query(), split.past, user) for user in split.users]
    return [(history, history.barred(split.past.meanings, repeats)) for history in histories]


def _first_eligible(parts: list[np.ndarray], barred: np.ndarray, count: int) -> np.ndarray:
    """The first `count` distinct rows of the `parts`, end to end, that are not `barred`."""
    barred = distinct(barred.astype(np.int64))
    # The barred rows go first, so that `distinct` drops them from the parts. They are then cut off again.
    barred_then_eligible = distinct(np.concatenate([barred, *parts]))
    return barred_then_eligible[len(barred) :][:count]


def _nearby_shares(events: Histories, is_asked: np.ndarray) -> sparse.csr_array:
    """`[items, items]`: for each item that `is_asked`, every other's share of what is chosen near it.

    Two events count by 1 over their distance. An item's total gets 1 more, so that none is 0.
    """
    owners = events.owners()
    shape = (len(is_asked), len(is_asked))
    counts = sparse.csr_array(shape, dtype=np.float32)
    for distance in range(1, _NEARBY_EVENTS + 1):
        is_pair = owners[:-distance] == owners[distance:]
        earlier = events.items[:-distance][is_pair]
        later = events.items[distance:][is_pair]
        for items, others in ((earlier, later), (later, earlier)):
            is_kept = is_asked[items]
            weights = np.full(np.count_nonzero(is_kept), 1 / distance, np.float32)
            counts += sparse.csr_array((weights, (items[is_kept], others[is_kept])), shape)
    return sparse.csr_array(counts / (counts.sum(axis=1)[:, None] + 1))
