"""What is popular now: a forecast of each item's share of the next events, from counts that fade with time.

The *forecast* is the log of that share, but for a constant. A count *fades* by half in each half-life. `Forecast` has
the usual half-life and the gains of the `INGREDIENTS`. A query's *depth* is the length of list for which its candidates
are fetched. A *gate* tells a kernel which rows each query may be given.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from retrieval.kernels import Gate, by_query, decayed_counts, read_only
from retrieval.kernels.basics import Array, kernel, slot_of, table_of
from retrieval.kernels.proposals import leading_pairs
from retrieval.model.catalogue import Histories
from retrieval.model.clock import Clock, earliest
from retrieval.model.plan import Forecast
from retrieval.signals.protocol import Arrivals, Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

INGREDIENTS = ("fast", "usual", "slow", "popularity", "age", "fast_if_young", "slow_if_old")
"""The values whose weighted sum is the forecast.

The first three are the logs of the item's share of the decayed counts, at each of three half-lives. `popularity` and
`age` are the logs of one more than its users, and than the half-lives since its first event. `fast_if_young` is `fast`
times how young the item is, from 0 to 1, and `slow_if_old` is `slow` times how old it is.

The last two are there because a new item's burst says more than an old one's, and its past says less.
"""

# The half-lives that are counted, as multiples of the forecast's. Together they tell a rise from a fall.
_SPEEDS = np.array([0.25, 1, 8])
_FAST, _USUAL, _SLOW, _POPULARITY, _AGE, _FAST_IF_YOUNG, _SLOW_IF_OLD = range(len(INGREDIENTS))
# An item is wholly old after this many half-lives.
_OLD_AGE = 400
# Later events are kept apart from the catalogue's counts, until they are on this many items.
_MOST_APART = 2048
# The half-life of `momentum_forecast` is the time in which this share of a log's events, its newest, took place.
_MOMENTUM_SHARE = 0.15


def on_a_timeline(histories: Histories) -> Histories:
    """The `histories` themselves if they have times. Otherwise each user comes one step after the one before.

    A fit numbers such users in the order of the log's rows. Where that order means nothing, trends earn no gain.
    """
    return histories if histories.timed else replace(histories, times=histories.owners().astype(np.int64))


def momentum_forecast(times: np.ndarray, end: int) -> Forecast:
    """Make a forecast for a log on which none was learned, from its events' `times` and its `end`.

    It says how much of an item's popularity lies at the end of the log. The network never sees a date, so it cannot
    know.
    """
    half_life = max(end - float(np.quantile(times, 1 - _MOMENTUM_SHARE)), 1.0)
    # Both ingredients are logs, so these gains give the item's recent share over its popularity.
    return Forecast(half_life, gains={"usual": 1.0, "popularity": -1.0}, pseudo_count=1.0)


class _Tallies(NamedTuple):
    """The fields of `Trends` that make up its counts, with a hash table of the `added_rows`."""

    counts: np.ndarray
    fading: np.ndarray
    added_rows: np.ndarray
    added_table: np.ndarray
    added: np.ndarray


@dataclass(frozen=True)
class Trends(Signal):
    """The signal that forecasts each item's share of the next events.

    At `now`, the decayed counts `[items, speeds]` are `counts × fading`, plus `added` for the `added_rows`. A *speed*
    is one of the half-lives, and an item's *heat* is its count at the usual one.
    """

    name = "trends"
    group = "trending"
    needs_history = False
    # Holding out an item's newest events lowers its forecast, which says nothing of later ones.
    never_negative = ("forecast",)

    forecast: Forecast
    now: int
    """The time up to which the counts have faded."""
    popularity: np.ndarray
    """`[items]`: how many users had each item."""
    first_seen: np.ndarray
    """`[items]`: the time of each item's first event."""
    by_popularity: np.ndarray
    """The rows, the most popular first."""
    counts: np.ndarray
    """`[items, speeds]`: the decayed counts, as they were when they were counted or last merged with `added`."""
    by_heat: np.ndarray
    """The rows by their `counts` at the usual half-life. Where those have faded, popularity orders them."""
    fading: np.ndarray
    """`[speeds]`: the factor by which `counts` have faded since then."""
    added_rows: np.ndarray
    """The items whose recorded events are in `added` and not yet in `counts`, in ascending order."""
    added: np.ndarray
    """`[added_rows, speeds]`: the decayed counts of those events, at `now`."""
    totals: np.ndarray
    """`[speeds]`: the sum of all the items' decayed counts."""
    follows_store: bool = False
    """Whether it takes in recorded events, which it does with `--trending`."""
    is_as_counted: bool = True
    """False once it has taken in recorded events. Until then each item's forecast is worked out once, and kept."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        forecast = bundle.plan.counting.forecast
        if forecast is None:
            return None
        events = on_a_timeline(bundle.histories)
        clock = bundle.counts.clock if bundle.histories.timed else Clock.of(events, len(bundle.popularity))
        trends = cls.of(events.accepted(), bundle.popularity, clock.first_seen, forecast, clock.end)
        return replace(trends, follows_store=bundle.plan.trending)

    @classmethod
    def of(
        cls, events: Histories, popularity: np.ndarray, first_seen: np.ndarray, forecast: Forecast, now: int
    ) -> Self:
        """Count the trends from the `events` up to `now`. `popularity` and `first_seen` have an entry for each item."""
        half_lives = forecast.half_life * _SPEEDS
        weights = _weights_of(events, forecast, now) if forecast.busy_power else None
        counts = decayed_counts(events.items, events.times, len(popularity), half_lives, now, weights).T.copy()
        return cls(
            forecast=forecast,
            now=now,
            popularity=read_only(popularity, np.int64),
            first_seen=first_seen,
            by_popularity=_descending(popularity),
            counts=counts,
            by_heat=_descending(counts[:, _USUAL] + _tie_break_weight(float(popularity.max())) * popularity),
            fading=np.ones(len(_SPEEDS)),
            added_rows=np.empty(0, np.int64),
            added=np.empty((0, len(_SPEEDS))),
            totals=counts.sum(axis=0, dtype=np.float64),
        )

    @property
    def columns(self) -> tuple[str, ...]:
        return ("forecast",)

    @property
    def is_live(self) -> bool:
        return self.follows_store

    def update(self, arrivals: Arrivals) -> Self:
        half_lives = self.forecast.half_life * _SPEEDS
        fading = np.exp2((self.now - arrivals.now) / half_lives)
        new_counts = np.exp2((arrivals.counted_at[:, None] - arrivals.now) / half_lives)
        added_rows, places = np.unique(np.append(self.added_rows, arrivals.rows), return_inverse=True)
        added = np.zeros((len(added_rows), len(_SPEEDS)))
        np.add.at(added, places, np.vstack([self.added * fading, new_counts]))
        later = replace(
            self,
            is_as_counted=False,
            now=arrivals.now,
            first_seen=earliest(self.first_seen, arrivals.rows, arrivals.arrived_at),
            fading=self.fading * fading,
            added_rows=added_rows,
            added=added,
            totals=self.totals * fading + new_counts.sum(axis=0),
        )
        return later if len(added_rows) <= _MOST_APART else later._merged()

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        """Propose the hottest items, a third as many as a list is long.

        With `--trending`, it proposes several lists' worth, and the most popular items too. It claims the first list's
        worth of the hottest for its group.
        """
        plan = batch.snapshot.bundle.plan
        if not plan.trending:
            return Proposal(self._hottest(wanted.gate, wanted.depths // 3))
        pairs = self._hottest(wanted.gate, plan.trending_depth * wanted.depths)
        # Popular items are proposed too, since the forecast may still be high for an old hit that has cooled.
        popular = leading_pairs(wanted.gate, self.by_popularity, wanted.depths)
        return Proposal(np.append(pairs, popular), claimed=_first_of_each(pairs, wanted.depths))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        if self.is_as_counted:
            return self._all_forecasts.take(candidates.rows.values, mode="clip").reshape(-1, 1)
        return self._forecasts(candidates.rows.values).reshape(-1, 1)

    def shares(self) -> np.ndarray:
        """`[items]`: each item's foreseen share of the next events."""
        forecasts = self._all_forecasts[:-1]
        odds = np.exp(forecasts - forecasts.max(), dtype=float)
        return odds / odds.sum()

    def ingredients(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, INGREDIENTS]`: the logs of the shares at each speed, of popularity and of the age, and two products.

        A row past the catalogue's is an item without events.
        """
        forecast = self.forecast
        return _ingredients(
            self._tallies, self.totals, self.popularity, self.first_seen, self.now, float(forecast.half_life),
            float(forecast.pseudo_count), np.asarray(rows, np.int64),
        )  # fmt: skip

    def _forecasts(self, rows: np.ndarray) -> np.ndarray:
        return (self.ingredients(rows) @ self._gains).astype(np.float32)

    @cached_property
    def _gains(self) -> np.ndarray:
        return np.array([self.forecast.gains.get(name, 0.0) for name in INGREDIENTS])

    @cached_property
    def _tallies(self) -> _Tallies:
        return _Tallies(self.counts, self.fading, self.added_rows, table_of(self.added_rows), self.added)

    @cached_property
    def _all_forecasts(self) -> np.ndarray:
        """`[items + 1]`: every item's forecast. The last is for any row past the catalogue's."""
        return self._forecasts(np.arange(len(self.popularity) + 1))

    def _hottest(self, gate: Gate, counts: np.ndarray) -> np.ndarray:
        """As pairs, each query's `counts` eligible items with the largest usual counts, hottest first."""
        pairs = leading_pairs(gate, self.by_heat, counts)
        if not len(self.added_rows):
            return pairs
        risen = leading_pairs(gate, self._added_by_heat, counts)
        popular = leading_pairs(gate, self.by_popularity, counts)
        offsets, rows = by_query(np.concatenate([pairs, risen, popular]), len(counts))
        return _hottest_among(offsets, rows, self._heat(rows), counts)

    @cached_property
    def _added_by_heat(self) -> np.ndarray:
        return read_only(self.added_rows[_descending(self._heat(self.added_rows))])

    def _heat(self, rows: np.ndarray) -> np.ndarray:
        """The counts of these `rows` at the usual half-life, with popularity to break ties."""
        tie_break = _tie_break_weight(self.popularity.item(self.by_popularity.item(0)))
        # `popularity` has spare rows for the items that come through the store, so it covers those too.
        return _counts_at(self._tallies, rows)[:, _USUAL] + tie_break * self.popularity[rows]

    def _merged(self) -> Self:
        """A copy of these trends in which `added` and `fading` have been folded into `counts`."""
        everything = np.arange(len(self.counts))
        return replace(
            self,
            counts=_counts_at(self._tallies, everything).astype(np.float32),
            by_heat=_descending(self._heat(everything)),
            fading=np.ones(len(_SPEEDS)),
            added_rows=self.added_rows[:0],
            added=self.added[:0],
        )


def _weights_of(events: Histories, forecast: Forecast, now: int) -> np.ndarray:
    """`[events]`: how much each event counts, which is less the more recent events its user has.

    A list serves every user alike, so the busy ones must not decide what is in it. The recent events count 1 on
    average, as each recorded event does.
    """
    owners = events.owners()
    half_lives = forecast.half_life * _SPEEDS[[_USUAL, _SLOW]]
    usual_counts, slow_counts = decayed_counts(owners, events.times, len(events), half_lives, now)
    # These counts are by user, and not by item.
    by_user = (1 + slow_counts) ** -forecast.busy_power
    mean_weight = np.average(by_user, weights=usual_counts) if usual_counts.any() else 1
    return (by_user / mean_weight)[owners]


def _tie_break_weight(most_users: float) -> float:
    """A weight of popularity that only breaks ties, where the most popular item has `most_users`."""
    return 1e-6 / max(most_users, 1)


def _descending(values: np.ndarray) -> np.ndarray:
    return read_only(np.argsort(-values, kind="stable"))


@kernel
def _first_of_each(pairs: Array, counts: Array) -> Array:
    """The first `counts[query]` of each query's `pairs`, which are packed as `query << 32 | row`."""
    left = counts.copy()
    kept = np.empty_like(pairs)
    kept_count = 0
    for pair in pairs:
        query = pair >> 32
        if left[query]:
            left[query] -= 1
            kept[kept_count] = pair
            kept_count += 1
    return kept[:kept_count]


@kernel
def _hottest_among(offsets: Array, rows: Array, heats: Array, counts: Array) -> Array:
    """As pairs, the `counts[q]` hottest of `rows[offsets[q]:offsets[q + 1]]` for each query `q`, hottest first."""
    pairs = np.empty(len(rows), np.int64)
    filled = 0
    for query, count in enumerate(counts):
        start = offsets[query]
        for place in np.argsort(-heats[start : offsets[query + 1]], kind="mergesort")[:count]:
            pairs[filled] = query << 32 | rows[start + place]
            filled += 1
    return pairs[:filled]


@kernel
def _counts_at(tallies: _Tallies, rows: Array) -> Array:
    """`[rows, speeds]`: the decayed counts of these `rows`. Those of a row that the catalogue lacks are 0."""
    counts = np.zeros((len(rows), len(tallies.fading)))
    for place, row in enumerate(rows):
        if 0 <= row < len(tallies.counts):
            for speed, fading in enumerate(tallies.fading):
                counts[place, speed] = tallies.counts[row, speed] * fading
    for place, row in enumerate(rows):
        line = tallies.added_table[slot_of(tallies.added_table, tallies.added_rows, row)]
        if line >= 0:
            for speed in range(counts.shape[1]):
                counts[place, speed] += tallies.added[line, speed]
    return counts


@kernel
def _ingredients(
    tallies: _Tallies, totals: Array, popularity: Array, first_seen: Array, now: int, half_life: float,
    pseudo_count: float, rows: Array,
) -> Array:  # fmt: skip
    """`[rows, INGREDIENTS]`: the ingredients of the forecast for the items at these `rows`."""
    counts = _counts_at(tallies, rows)
    ingredients = np.zeros((len(rows), len(INGREDIENTS)))
    for place, row in enumerate(rows):
        if 0 <= row < len(popularity):
            ingredients[place, _POPULARITY] = popularity[row]
            ingredients[place, _AGE] = (now - min(first_seen[row], now)) / half_life
    for place in range(len(rows)):
        for speed in range(len(totals)):
            # The `pseudo_count` and the 1 keep the log finite for an item, or a catalogue, without recent events.
            ingredients[place, speed] = np.log((counts[place, speed] + pseudo_count) / (totals[speed] + 1))
        ingredients[place, _POPULARITY] = np.log(1 + ingredients[place, _POPULARITY])
        ingredients[place, _AGE] = np.log(1 + ingredients[place, _AGE])
        oldness = min(ingredients[place, _AGE] / np.log(1 + _OLD_AGE), 1)
        ingredients[place, _FAST_IF_YOUNG] = ingredients[place, _FAST] * (1 - oldness)
        ingredients[place, _SLOW_IF_OLD] = ingredients[place, _SLOW] * oldness
    return ingredients
