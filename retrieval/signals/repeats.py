"""What says that a user will come back to an item of their own.

An *occasion* is a time at which the user had a target event, which this file calls a purchase.

The *horizon* is how far ahead the gains have learned to look, and spans of time are measured in horizons. After a
hold-out in time, it is the length of the held-out stretch. Otherwise only the order counts: each event is one step
later than the one before it, and the horizon is a number of steps.

A *gate* tells a kernel which rows each query may be given. A query whose *depth* is 0 wants no candidates. In the
kernels, user or query `u` has the events `offsets[u]:offsets[u + 1]`, oldest first.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from retrieval.kernels import NO_TIME, Gate
from retrieval.kernels.basics import Array, distinct, kernel, slot_of, table_of
from retrieval.kernels.search import admits
from retrieval.model.catalogue import Histories
from retrieval.signals.protocol import Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

# The signal's first columns. All but those that are 1 or 0 are logs.
HABITS = (
    "own",  # 1 for any item of the history.
    "own_items",  # How many different items the history has.
    "occasions",  # How many occasions it has.
    "loyalty",  # The share of the user's purchases that were of an item that they had bought before.
    "last_seen",  # How long ago the user's last event with the item was.
    "bought",  # 1 if they have bought the item. If they have only viewed it, this and the next five are 0.
    "buys",  # On how many occasions they have bought it.
    "early",  # The time since they last did, over their usual interval for it, where that is less than 1.
    "overdue",  # The same ratio, where it is more than 1.
    "rate",  # The share of their later occasions on which all its buyers have bought the item again.
    "own_rate",  # That share for this user.
    "newest",  # 1 if the item is among the history's very last events.
)
_OWN, _OWN_ITEMS, _OCCASIONS, _LOYALTY, _LAST_SEEN, _BOUGHT, _BUYS, _EARLY, _OVERDUE, _RATE, _OWN_RATE = range(11)
_NEWEST = HABITS.index("newest")
# The columns from this one on are decayed counts of the user's events with the item, by type and speed.
_FIRST_COUNT = len(HABITS)
# Each type of event is counted at these half-lives, as multiples of the horizon that the gains are learned on.
_SPEED_NAMES = ("fast", "usual", "slow")
_SPEEDS = (1 / 16, 1.0, 4.0)
# An item's rate and interval start from the log's, as if from this many occasions and rebuys.
_PRIOR_OCCASIONS = 30
_PRIOR_REBUYS = 3
# A user's loyalty starts as if one of this many purchases had been a repeat.
_PRIOR_PURCHASES = 5
# A user's rate for an item starts from everyone's, as if from this many occasions.
_PRIOR_OWN_OCCASIONS = 2
# A decayed count is multiplied by this before its log is taken, so that counts well below 1 still differ.
_COUNT_SCALE = 10


class _Rhythms(NamedTuple):
    """What the kernels need of a log."""

    rates: np.ndarray
    """For each item, the share of its buyers' later occasions on which they bought it again."""
    intervals: np.ndarray
    """For each item, the usual time between two purchases of it by one user."""
    horizon: float
    liked_types: int
    """How many types of event are no rejections. They have the lowest codes."""
    target_types: int
    """How many types of event are targets. They have the lowest codes of those."""


@dataclass(frozen=True)
class Repeats(Signal):
    """The signal of how likely a user is to come back to an item. Every value is 0 for one not in their history."""

    name = "repeats"
    group = "repeat"

    rhythms: _Rhythms
    timed: bool
    """Whether spans of time are in milliseconds. Otherwise they are in steps."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        horizon = bundle.plan.counting.repeat_horizon
        if horizon is None:
            return None
        was_held_out_in_time = bundle.plan.horizon is not None
        timed = bundle.histories.timed and was_held_out_in_time
        return cls.of(bundle.histories, len(bundle.popularity), horizon, timed)

    @classmethod
    def of(cls, events: Histories, item_count: int, horizon: float, timed: bool) -> Self:
        """Count the items' rates and intervals from these `events`.

        The gains are learned on a `horizon`, which is in milliseconds if `timed`, and else in steps.
        """
        is_target = events.is_target()
        bought = events.select(is_target)
        times = bought.times if timed else np.flatnonzero(is_target)
        rebuys, chances, log_gaps = _count_rebuys(bought.offsets, bought.items, times, item_count)
        # The small numbers keep a log without any rebuy from giving 0, or a division by 0.
        usual_rate = (rebuys.sum() + 1) / (chances.sum() + 2)
        usual_log_gap = (log_gaps.sum() + np.log(horizon)) / (rebuys.sum() + 1)
        rhythms = _Rhythms(
            rates=(rebuys + _PRIOR_OCCASIONS * usual_rate) / (chances + _PRIOR_OCCASIONS),
            intervals=np.exp((log_gaps + _PRIOR_REBUYS * usual_log_gap) / (rebuys + _PRIOR_REBUYS)),
            horizon=float(horizon),
            liked_types=events.meanings.first_negative,
            target_types=events.meanings.targets,
        )
        return cls(rhythms, timed)

    @property
    def columns(self) -> tuple[str, ...]:
        counts = [f"type_{code}_{speed}" for code in range(self.rhythms.liked_types) for speed in _SPEED_NAMES]
        return *HABITS, *counts

    @property
    def is_live(self) -> bool:
        """True if it goes by times, since which items are due then depends on the clock."""
        return self.timed

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        events = batch.histories.items
        pairs = _eligible_events(events.offsets, events.values, wanted.gate, wanted.depths)
        return Proposal(pairs, claimed=pairs)

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray | None:
        histories = batch.histories
        events = histories.items
        if not len(events.values):
            return None
        if self.timed:
            last_times = histories.times[events.offsets[1:] - 1]
            # All the queries of a batch have the same option `now`, so the first stands for them.
            nows = batch.snapshot.now_for_repeats(histories.queries[0], last_times)
            times = np.where(histories.times == NO_TIME, nows[events.owners()], histories.times)
        else:
            # An event's time is its place in the batch, so each query's present is one step after its last event.
            nows = events.offsets[1:]
            times = np.arange(len(events.values))
        rows = candidates.rows
        return _values(
            self.rhythms, events.offsets, events.values, times, histories.types, nows, rows.offsets, rows.values
        )


@kernel
def _count_rebuys(offsets: Array, items: Array, times: Array, item_count: int) -> tuple[Array, Array, Array]:
    """For each item: how often it was bought again, on how many occasions it could have been, and its log gaps.

    The last is the sum of the logs of the times between two purchases by one user.
    """
    rebuys = np.zeros(item_count)
    chances = np.zeros(item_count)
    log_gaps = np.zeros(item_count)
    # Each history is walked from its newest event back. These tell of the last event that was met with each item.
    buyers = np.full(item_count, -1)
    later_times = np.zeros(item_count, np.int64)
    later_occasions = np.zeros(item_count)
    for user in range(len(offsets) - 1):
        occasions = 0
        for event in range(offsets[user + 1] - 1, offsets[user] - 1, -1):
            item = items[event]
            if event + 1 < offsets[user + 1] and times[event] < times[event + 1]:
                occasions += 1
            if buyers[item] != user:
                buyers[item] = user
                later_occasions[item] = 0
            elif later_times[item] > times[event]:
                rebuys[item] += 1
                log_gaps[item] += np.log(later_times[item] - times[event])
            chances[item] += occasions - later_occasions[item]
            later_times[item] = times[event]
            later_occasions[item] = occasions
    return rebuys, chances, log_gaps


@kernel
def _eligible_events(offsets: Array, items: Array, gate: Gate, depths: Array) -> Array:
    """As pairs `query << 32 | row`, the items of each query's own history that the `gate` admits."""
    pairs = np.empty(len(items), np.int64)
    count = 0
    for query, depth in enumerate(depths):
        if depth == 0:
            continue
        for item in items[offsets[query] : offsets[query + 1]]:
            if admits(gate, query, np.int64(item)):
                pairs[count] = query << 32 | item
                count += 1
    return pairs[:count]


@kernel
def _values(
    rhythms: _Rhythms, offsets: Array, items: Array, times: Array, types: Array, nows: Array,
    candidate_offsets: Array, candidates: Array,
) -> Array:  # fmt: skip
    """`[candidates, columns]`: the columns of the signal. Query `q` is answered at the time `nows[q]`."""
    values = np.zeros((len(candidates), _FIRST_COUNT + rhythms.liked_types * len(_SPEEDS)), np.float32)
    for query, now in enumerate(nows):
        events = slice(offsets[query], offsets[query + 1])
        own_items = distinct(items[events])
        table = table_of(own_items)
        places = np.array([table[slot_of(table, own_items, np.int64(item))] for item in items[events]])
        habits = _habits(rhythms, own_items, places, times[events], types[events], now)
        for candidate in range(candidate_offsets[query], candidate_offsets[query + 1]):
            place = table[slot_of(table, own_items, candidates[candidate])]
            if place >= 0:
                for column in range(values.shape[1]):
                    values[candidate, column] = habits[place, column]
    return values


@kernel
def _habits(rhythms: _Rhythms, own_items: Array, places: Array, times: Array, types: Array, now: int) -> Array:
    """`[own_items, columns]`: the signal's columns for each distinct item of one history.

    The history's event `e` is with the item `own_items[places[e]]`.
    """
    horizon = rhythms.horizon
    habits = np.zeros((len(own_items), _FIRST_COUNT + rhythms.liked_types * len(_SPEEDS)))
    buys = np.zeros(len(own_items))
    first_occasions = np.zeros(len(own_items))
    since_first_buy = np.zeros(len(own_items))
    since_last_buy = np.zeros(len(own_items))
    since_seen = np.zeros(len(own_items))
    occasions = 0
    last_occasion = NO_TIME
    for event, place in enumerate(places):
        age = max(now - times[event], 0)
        since_seen[place] = age
        if types[event] < rhythms.target_types:
            if times[event] != last_occasion:
                occasions += 1
                last_occasion = times[event]
            if buys[place] and since_last_buy[place] == age:  # Purchases of an item on one occasion count once.
                continue
            if not buys[place]:
                since_first_buy[place] = age
                first_occasions[place] = occasions
            buys[place] += 1
            since_last_buy[place] = age
        for number, speed in enumerate(_SPEEDS):
            habits[place, _FIRST_COUNT + types[event] * len(_SPEEDS) + number] += np.exp2(-age / (speed * horizon))

    moment = horizon / 100  # It is added to spans of time, so that none is 0 in a log or a division.
    rebuys = np.maximum(buys - 1, 0).sum()
    loyalty = np.log((rebuys + 1) / (buys.sum() + _PRIOR_PURCHASES))
    for place, item in enumerate(own_items):
        line = habits[place]
        for column in range(_FIRST_COUNT, len(line)):
            line[column] = np.log1p(_COUNT_SCALE * line[column])
        line[_OWN] = 1
        line[_OWN_ITEMS] = np.log(len(own_items))
        line[_OCCASIONS] = np.log1p(occasions)
        line[_LOYALTY] = loyalty
        line[_LAST_SEEN] = np.log((since_seen[place] + moment) / horizon)
        since_last_event = since_seen[places[-1]]
        line[_NEWEST] = since_seen[place] == since_last_event
        if buys[place]:
            # The mean of the gaps between this user's purchases, and of one gap that is everyone's.
            interval = (since_first_buy[place] - since_last_buy[place] + rhythms.intervals[item]) / buys[place]
            wait = since_last_buy[place] + horizon / 2  # Until the middle of the time that the list is for.
            lateness = np.log(wait / (interval + moment))
            later_occasions = occasions - first_occasions[place]
            line[_BOUGHT] = 1
            line[_BUYS] = np.log(buys[place])
            line[_EARLY] = min(lateness, 0)
            line[_OVERDUE] = max(lateness, 0)
            line[_RATE] = np.log(rhythms.rates[item])
            rebuys_with_prior = buys[place] - 1 + _PRIOR_OWN_OCCASIONS * rhythms.rates[item]
            line[_OWN_RATE] = np.log(rebuys_with_prior / (later_occasions + _PRIOR_OWN_OCCASIONS))
    return habits
