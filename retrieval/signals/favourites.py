"""What is new or in demand from the authors, brands or categories that a user has chosen before.

Here a *value* is one author, brand or category, and is known by its code among the traits.

`codes` `[items, slots]` has the codes of each item's traits, one to a *slot*, padded with 0. Each attribute has some of
the slots. In the kernels, query `q` has the events `offsets[q]:offsets[q + 1]` of `items` and `times`, and `first_seen`
has the time of each item's first event. A query's *depth* is the length of list for which its candidates are fetched. A
*gate* tells a kernel which rows each query may be given.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from retrieval.kernels import NO_TIME, Gate
from retrieval.kernels.basics import Array, distinct, inner, kernel
from retrieval.kernels.events import appeared_after
from retrieval.kernels.search import admits
from retrieval.signals.affinity import learned_attributes
from retrieval.signals.protocol import Arrivals, Candidates, Proposal, Signal, Wanted
from retrieval.signals.trends import Trends

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

_COLUMNS = ("chosen", "events", "by_length", "visits", "newer", "demand")
_CHOSEN, _EVENT_COUNT, _BY_LENGTH, _VISITS, _NEWER, _DEMAND = range(len(_COLUMNS))
# How many of a history's newest events count, and how many of their values propose items.
_EVENTS = 500
_PROPOSING_VALUES = 32
# A list of n items gets this many times n candidates from its user's values.
_CANDIDATES_PER_SLOT = 2
# An item's *demand* is its forecast number of events, and a value's is the sum over its items. An item's *priority* is
# its demand over this power of its value's demand. At 1, an author whom nobody reads would rank with any other.
_DEMAND_POWER = 0.7
# Demand is reckoned per this many events. A value's is never below 1, so the rare ones are all alike.
_DEMAND_EVENTS = 30_000
# How many of the items with the latest recorded events are kept as *active*.
_MOST_ACTIVE = 1024
# Here a visit ends only after a break of this many milliseconds, which is longer than the usual `VISIT_GAP`.
_LONG_VISIT_GAP = 6 * 3_600_000


class _ItemsByValue(NamedTuple):
    """Value `v` has the items `rows[starts[v]:starts[v + 1]]`, the one in most demand first."""

    starts: np.ndarray
    rows: np.ndarray
    priorities: np.ndarray


class _Taste(NamedTuple):
    """What one history has of each value, by code."""

    counts: np.ndarray
    """How many events have the value. Where this is 0, the other arrays hold nothing of use."""
    visits: np.ndarray
    """On how many visits the user chose the value."""
    weights: np.ndarray
    """The value's share of the history, plus about half its share when recent events count for more."""
    last_times: np.ndarray
    """The time of the last event with the value."""


@dataclass(frozen=True)
class Favourites(Signal):
    """Each attribute has these columns, which are means over an item's values:

    - `chosen`: whether the history has the value.
    - `events` and `visits`: the logs of how often, and on how many visits.
    - `by_length`: `events` times the log of the history's length, since a few events say less in a long one.
    - `newer`: `visits` again, if the item has appeared since the user last chose the value.
    - `demand`: the log of the trends' forecast for all the value's items. A gain below 0 tells an author's hit from a
      popular author.
    """

    name = "favourites"
    needs_events = False

    attributes: tuple[str, ...]
    """The names of the attributes that the model has learned from."""
    slots: np.ndarray
    """`[attributes, 2]`: where each attribute's slots start and end among an item's traits."""
    log_demands: np.ndarray
    """By code, the log of the value's demand. The code 0 stands for a missing value, and has the mean by demand."""
    by_value: _ItemsByValue
    active_rows: np.ndarray
    """The items with the latest recorded events, newest first. `by_value` does not take those events in."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        traits = bundle.traits
        trends = bundle.signal(Trends) if bundle.plan.trending else None
        if traits is None or not isinstance(trends, Trends):
            return None
        attributes, slots = learned_attributes(traits)
        if not attributes:
            return None
        codes = np.hstack([traits.codes[: len(bundle.popularity), start:end] for start, end in slots])
        rows, places = codes.nonzero()
        values = codes[rows, places]
        item_demands = _DEMAND_EVENTS * trends.shares()[rows]
        # The values have the codes below `first_word`. The others are words of titles.
        demands = 1 + np.bincount(values, item_demands, traits.first_word)
        log_demands = np.log(demands)
        log_demands[0] = np.average(log_demands, weights=demands)

        order = np.lexsort((-item_demands, values))
        starts = np.append(0, np.bincount(values, minlength=len(demands)).cumsum())
        priorities = item_demands / demands[values] ** _DEMAND_POWER
        by_value = _ItemsByValue(starts, rows[order], priorities[order].astype(np.float32))
        return cls(attributes, slots, log_demands.astype(np.float32), by_value, active_rows=np.empty(0, np.int64))

    @property
    def columns(self) -> list[str]:
        return [f"{attribute}.{column}" for attribute in self.attributes for column in _COLUMNS]

    @property
    def is_live(self) -> bool:
        return True

    def update(self, arrivals: Arrivals) -> Self:
        newest_first = np.append(arrivals.rows[::-1], self.active_rows)
        return replace(self, active_rows=distinct(newest_first)[:_MOST_ACTIVE])

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        traits = batch.snapshot.bundle.traits
        assert traits is not None
        events = batch.histories.items
        pairs = _proposed(
            traits.codes, self.slots, self.by_value, self.active_rows, events.offsets, events.values,
            batch.histories.times, wanted.gate, wanted.depths,
        )  # fmt: skip
        return Proposal(pairs)

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        traits = batch.snapshot.bundle.traits
        assert traits is not None
        events = batch.histories.items
        return _values(
            traits.codes, self.slots, self.log_demands, batch.snapshot.clock.first_seen, events.offsets, events.values,
            batch.histories.times, candidates.rows.offsets, candidates.rows.values,
        )  # fmt: skip


@kernel
def _empty_taste(value_count: int) -> _Taste:
    counts = np.zeros(value_count, np.int32)
    return _Taste(counts, np.empty_like(counts), np.empty(value_count, np.float32), np.empty(value_count, np.int64))


@kernel
def _fill_taste(taste: _Taste, codes: Array, slots: Array, items: Array, times: Array) -> Array:
    """Count one history into a `taste` whose counts are all 0. Returns its distinct values."""
    items = items[-_EVENTS:]
    times = times[-_EVENTS:]
    values = np.empty(len(items) * codes.shape[1], np.int64)
    value_count = 0
    # About the sum of `1 / n` over the events, where the newest has n = 1.
    recency_total = 1 + np.log(max(len(items), 1))
    for event, item in enumerate(items):
        if item >= len(codes):
            continue
        weight = 1 / len(items) + 0.5 / (len(items) - event) / recency_total
        for attribute in range(len(slots)):
            for slot in range(slots[attribute, 0], slots[attribute, 1]):
                value = codes[item, slot]
                if value == 0:
                    continue
                if taste.counts[value] == 0:
                    values[value_count] = value
                    value_count += 1
                    taste.weights[value] = 0
                    taste.visits[value] = 1
                elif _is_new_visit(taste.last_times[value], times[event]):
                    taste.visits[value] += 1
                taste.counts[value] += 1
                taste.weights[value] += weight
                taste.last_times[value] = times[event]
    return values[:value_count]


@inner
def _is_new_visit(earlier: int, later: int) -> bool:
    if earlier == NO_TIME or later == NO_TIME:
        return earlier != later
    return later - earlier > _LONG_VISIT_GAP


@kernel
def _values(
    codes: Array, slots: Array, log_demands: Array, first_seen: Array, offsets: Array, items: Array, times: Array,
    candidate_offsets: Array, candidates: Array,
) -> Array:  # fmt: skip
    """`[candidates, attributes × columns]`: the columns of the signal."""
    table = np.zeros((len(candidates), len(slots), len(_COLUMNS)), np.float32)
    taste = _empty_taste(len(log_demands))
    for query in range(len(offsets) - 1):
        events = slice(offsets[query], offsets[query + 1])
        own_values = _fill_taste(taste, codes, slots, items[events], times[events])
        log_length = np.log(1 + min(len(items[events]), _EVENTS))
        for candidate in range(candidate_offsets[query], candidate_offsets[query + 1]):
            for attribute in range(len(slots)):
                _fill_columns(
                    table, candidate, attribute, candidates[candidate], codes, slots, taste, log_demands, first_seen
                )
                table[candidate, attribute, _BY_LENGTH] = table[candidate, attribute, _EVENT_COUNT] * log_length
        taste.counts[own_values] = 0
    return table.reshape(len(candidates), len(slots) * len(_COLUMNS))


@inner
def _fill_columns(
    table: Array, line: int, attribute: int, row: int, codes: Array, slots: Array, taste: _Taste, log_demands: Array,
    first_seen: Array,
) -> None:  # fmt: skip
    """Set `table[line, attribute]`, which is 0, for the item at `row`."""
    value_count = 0
    if 0 <= row < len(codes):
        for slot in range(slots[attribute, 0], slots[attribute, 1]):
            value = codes[row, slot]
            if value == 0:
                continue
            value_count += 1
            table[line, attribute, _DEMAND] += log_demands[value]
            if taste.counts[value]:
                table[line, attribute, _CHOSEN] += 1
                table[line, attribute, _EVENT_COUNT] += np.log(np.float32(1 + taste.counts[value]))
                log_visits = np.log(np.float32(1 + taste.visits[value]))
                table[line, attribute, _VISITS] += log_visits
                if appeared_after(first_seen, row, taste.last_times[value]):
                    table[line, attribute, _NEWER] += log_visits
    if value_count == 0:
        table[line, attribute, _DEMAND] = log_demands[0]
    elif value_count > 1:
        for column in range(len(_COLUMNS)):
            table[line, attribute, column] /= value_count


@kernel
def _proposed(
    codes: Array, slots: Array, by_value: _ItemsByValue, active_rows: Array, offsets: Array, items: Array, times: Array,
    gate: Gate, depths: Array,
) -> Array:  # fmt: skip
    """As pairs `query << 32 | row`, the best items of each history's values, and active items with such a value."""
    # Besides its values' best items, a query gets up to one depth of active items.
    pairs = np.empty((_CANDIDATES_PER_SLOT + 1) * depths.sum(), np.int64)
    count = 0
    taste = _empty_taste(len(by_value.starts) - 1)
    for query, depth in enumerate(depths):
        if depth == 0:
            continue
        events = slice(offsets[query], offsets[query + 1])
        own_values = _fill_taste(taste, codes, slots, items[events], times[events])
        heaviest = own_values[np.argsort(-taste.weights[own_values], kind="mergesort")[:_PROPOSING_VALUES]]
        count += _take_by_bids(pairs[count:][: _CANDIDATES_PER_SLOT * depth], by_value, heaviest, taste, gate, query)
        count += _take_active(pairs[count:][:depth], active_rows, codes, slots, taste, gate, query)
        taste.counts[own_values] = 0
    return pairs[:count]


@kernel
def _take_by_bids(pairs: Array, by_value: _ItemsByValue, values: Array, taste: _Taste, gate: Gate, query: int) -> int:
    """Fill `pairs` with the eligible items of these `values` that have the largest bids. Returns how many.

    An item's *bid* is its priority times its value's weight in the history. Each value bids with one item at a time.
    """
    places = by_value.starts[values]
    bids = np.empty(len(values), np.float32)
    for bidder, value in enumerate(values):
        places[bidder], bids[bidder] = _next_bid(by_value, value, places[bidder], taste, gate, query)
    count = 0
    while count < len(pairs) and len(values):
        bidder = int(bids.argmax())
        if bids[bidder] < 0:  # No value has an eligible item left.
            break
        pairs[count] = query << 32 | by_value.rows[places[bidder]]
        count += 1
        places[bidder], bids[bidder] = _next_bid(by_value, values[bidder], places[bidder] + 1, taste, gate, query)
    return count


@inner
def _next_bid(
    by_value: _ItemsByValue, value: int, start: int, taste: _Taste, gate: Gate, query: int
) -> tuple[int, float]:
    """The place of a value's first eligible item from `start` on, and its bid, which is -1 if there is no such item."""
    for place in range(start, by_value.starts[value + 1]):
        if admits(gate, query, by_value.rows[place]):
            return place, float(taste.weights[value] * by_value.priorities[place])
    return start, -1.0


@kernel
def _take_active(
    pairs: Array, active_rows: Array, codes: Array, slots: Array, taste: _Taste, gate: Gate, query: int
) -> int:
    """Fill `pairs` with the first eligible `active_rows` that have a value of the history's. Returns how many."""
    count = 0
    for row in active_rows:
        if count == len(pairs):
            break
        if row < len(codes) and _has_chosen_value(codes, row, slots, taste) and admits(gate, query, row):
            pairs[count] = query << 32 | row
            count += 1
    return count


@inner
def _has_chosen_value(codes: Array, row: int, slots: Array, taste: _Taste) -> bool:
    """Whether the item at `row` has any value that the history of this `taste` has."""
    for attribute in range(len(slots)):
        for slot in range(slots[attribute, 0], slots[attribute, 1]):
            if taste.counts[codes[row, slot]]:
                return True
    return False
