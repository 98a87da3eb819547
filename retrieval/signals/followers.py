"""Which items come after the ones in a user's history.

A follower's *strength* is a weighted count of the users who had it near the other item, scaled down by how common both
are. An event *points at* the followers of its item, by their strengths. A query's *depth* is the length of list for
which its candidates are fetched. A *gate* tells a kernel which rows each query may be given.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from retrieval.kernels import NO_TIME, Gate, read_only, top_k
from retrieval.kernels.basics import Array, inner, kernel, slot_of, table_of
from retrieval.kernels.caching import compiled
from retrieval.kernels.followers import POINTING_EVENTS, FollowerTable, links_to
from retrieval.kernels.search import admits
from retrieval.model.catalogue import Lists
from retrieval.signals.protocol import Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

# Two events further apart than this in a history are no pair, so counting grows with the log and no faster.
_REACH = 30
# What a pair says of the earlier item, as a share of what it says of the later one.
_BACKWARDS = 0.6
# A pair's count is divided by these powers of the counts of its *leader*, the item that is followed, and its follower.
# At 0.5 each that would be a cosine, which overrates rare followers.
_LEADER_POWER = 0.75
_FOLLOWER_POWER = 0.35
# With trends, a pair fades with a half-life that is this many times the trends' half-life.
_SLOWER_THAN_TRENDS = 16
# An item leads and follows as if it had at least this many more events, so that a lone pair says little.
_PRIOR_EVENTS = 3
# This many of an item's strongest followers pass their strength on to as many of their own.
_PASSING_ON = 20
# How many of a history's newest events propose their followers.
_PROPOSING_EVENTS = 4
# In the column `recent`, an event this many places back counts half, before the plan's `recency_power`.
_HALF_PLACES = 2.0
# The places of the signal's columns.
_RECENT, _LASTING = range(2)


class _Log(NamedTuple):
    """Each user's first event with each item, in order."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    freshness: np.ndarray
    """How much the pairs that an event leads still count."""


@dataclass(frozen=True)
class Followers(Signal):
    """Each item's strongest followers, `[items, count]`, strongest first and padded with -1."""

    name = "followers"
    stored_as = "neighbours"

    rows: np.ndarray
    strengths: np.ndarray

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        # How many followers each item keeps.
        kept = bundle.plan.counting.followers
        if not kept:
            return None
        events = bundle.histories.accepted()
        events = events.select(events.firsts())
        times = events.times if events.timed else np.arange(len(events.items))
        by_item = np.argsort(events.items, kind="stable")
        starts = np.append(0, np.bincount(events.items, minlength=len(bundle.popularity)).cumsum())
        log = _Log(events.owners(), events.items, times, _freshness(bundle, events.times))
        rows, strengths = _strongest(log, by_item, starts, kept)
        rows, strengths = _with_second_hand(rows, strengths)
        return cls(read_only(rows), read_only(strengths))

    @property
    def columns(self) -> tuple[str, ...]:
        """How strongly the last few events point at an item, and how strongly the whole history does."""
        return "recent", "lasting"

    @cached_property
    def table(self) -> FollowerTable:
        """The followers as the kernels take them."""
        return FollowerTable(self.rows, self.strengths)

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        events = batch.histories.items
        return Proposal(_of_newest_events(self.rows, events.offsets, events.values, wanted.gate, wanted.depths))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        bundle = batch.snapshot.bundle
        histories = batch.histories
        return self.pointed_at(
            candidates.rows, histories.items, histories.times, bundle.histories.timed, bundle.plan.recency_power
        )

    def pointed_at(self, rows: Lists, events: Lists, times: np.ndarray, timed: bool, power: float = 1) -> np.ndarray:
        """`[candidates, columns]`: how strongly each query's `events`, with these `times`, point at its `rows`.

        If the log is `timed`, events that share a time are equally recent. A larger `power` favours the newest more.
        """
        return _pointing(
            self.table, events.offsets, events.values, times, rows.offsets, rows.values, timed, float(power)
        )


def _freshness(bundle: Bundle, times: np.ndarray) -> np.ndarray:
    """`[events]`: how much the pairs of events with these `times` still count. Without trends, all count 1."""
    forecast = bundle.plan.counting.forecast
    if not bundle.plan.trending or forecast is None:
        return np.ones(len(times), np.float32)
    half_lives_ago = (bundle.counts.clock.end - times) / (_SLOWER_THAN_TRENDS * forecast.half_life)
    # The fading stops after 20 half-lives, since even an old pair is better than none.
    return np.exp2(-half_lives_ago.clip(0, 20), dtype=np.float32)


@kernel
def _of_newest_events(followers: Array, offsets: Array, items: Array, gate: Gate, depths: Array) -> Array:
    """As pairs `query << 32 | row`, the strongest eligible followers of each query's newest events.

    A query's depth is split equally between those events.
    """
    pairs = np.empty(depths.sum(), np.int64)
    count = 0
    for query, depth in enumerate(depths):
        newest = items[max(offsets[query], offsets[query + 1] - _PROPOSING_EVENTS) : offsets[query + 1]]
        for item in newest:
            if item >= len(followers):
                continue
            limit = count + depth // len(newest)
            for follower in followers[item]:
                if follower < 0 or count == limit:
                    break
                if admits(gate, query, np.int64(follower)):
                    pairs[count] = query << 32 | follower
                    count += 1
    return pairs[:count]


@kernel
def _pointing(
    followers: FollowerTable, offsets: Array, items: Array, times: Array, candidate_offsets: Array, candidates: Array,
    timed: bool, power: float,
) -> Array:  # fmt: skip
    """`[candidates, columns]`: the columns `recent` and `lasting`, as `Followers.pointed_at` gives them."""
    values = np.empty((len(candidates), 2), np.float32)
    for query in range(len(offsets) - 1):
        start = candidate_offsets[query]
        rows = candidates[start : candidate_offsets[query + 1]]
        events = slice(max(offsets[query], offsets[query + 1] - POINTING_EVENTS), offsets[query + 1])
        recencies = _recencies(times[events], timed, power)
        table = table_of(rows)
        # A link says that the candidate at some place in `rows` follows one of the events, and how strongly.
        links = links_to(followers, items[events], rows, table)
        totals = np.zeros((len(rows), 2), np.float32)
        for link, place in enumerate(links.places):
            totals[place, _RECENT] += links.strengths[link] * recencies[links.events[link]]
            totals[place, _LASTING] += links.strengths[link]
        # Each sum is divided by the length of the vector of its events' weights. The 1e-30 is for an empty history.
        recent_scale = np.float32(1 / np.sqrt(max((recencies**2).sum(), 1e-30)))
        lasting_scale = np.float32(1 / np.sqrt(max(len(recencies), 1)))
        for number, row in enumerate(rows):
            place = table[slot_of(table, rows, row)]  # A caller may have named a row twice.
            values[start + number, _RECENT] = np.sqrt(totals[place, _RECENT] * recent_scale)
            values[start + number, _LASTING] = np.sqrt(totals[place, _LASTING] * lasting_scale)
    return values


@kernel
def _recencies(times: Array, timed: bool, power: float) -> Array:
    """How much each event of a history counts. Those that share a time count as the middle one of them."""
    recencies = np.empty(len(times), np.float32)
    first = 0
    for end in range(1, len(times) + 1):
        if end < len(times) and timed and times[end] == times[first] != NO_TIME:
            continue
        places_back = len(times) - (first + end + 1) / 2
        recencies[first:end] = np.float32(1 + places_back / _HALF_PLACES) ** np.float32(-power)
        first = end
    return recencies


@compiled
def _strongest(log: _Log, by_item: Array, starts: Array, kept: int) -> tuple[Array, Array]:
    """The `kept` strongest followers of each item. Item `i` has the events `by_item[starts[i]:starts[i + 1]]`."""
    item_count = len(starts) - 1
    leader_scales, follower_scales = _scales(log, item_count)
    rows = np.full((item_count, kept), -1, np.int32)
    strengths = np.zeros((item_count, kept), np.float32)
    totals = np.zeros(item_count, np.float32)
    # The followers of the item at hand, so that only their `totals` need be read and cleared.
    met = np.empty(item_count + 1, np.int64)
    for item in range(item_count):
        met_count = 0
        for event in by_item[starts[item] : starts[item + 1]]:
            for other in range(max(event - _REACH, 0), min(event + _REACH + 1, len(log.items))):
                weight = _weight_of_pair(log, event, other)
                follower = log.items[other]
                if weight > 0 and totals[follower] == 0:
                    met[met_count] = follower
                    met_count += 1
                totals[follower] += weight
        followers = met[:met_count]
        scaled = (totals[followers] / follower_scales[followers] / leader_scales[item]).astype(np.float32)
        _keep_strongest(rows[item], strengths[item], followers, scaled)
        totals[followers] = 0
    return rows, strengths


@compiled
def _with_second_hand(direct_rows: Array, direct_strengths: Array) -> tuple[Array, Array]:
    """Make tables of the same shape, in which an item also has its followers' followers.

    A rare item has few followers of its own.
    """
    item_count, kept = direct_rows.shape
    rows = np.full_like(direct_rows, -1)
    strengths = np.zeros_like(direct_strengths)
    # A follower shares out its strength among its own strongest followers, in proportion to theirs.
    passed_totals = direct_strengths[:, :_PASSING_ON].sum(axis=1)
    totals = np.zeros(item_count, np.float32)
    met = np.empty(kept + _PASSING_ON**2, np.int64)
    for item in range(item_count):
        met_count = 0
        for rank, follower in enumerate(direct_rows[item]):
            strength = direct_strengths[item, rank]
            met_count = _add_strength(totals, met, met_count, follower, strength)
            if rank >= _PASSING_ON or follower < 0 or passed_totals[follower] == 0:
                continue
            for second_rank, second in enumerate(direct_rows[follower, :_PASSING_ON]):
                if second != item:
                    share = direct_strengths[follower, second_rank] / passed_totals[follower]
                    met_count = _add_strength(totals, met, met_count, second, np.float32(strength * share))
        followers = met[:met_count]
        _keep_strongest(rows[item], strengths[item], followers, totals[followers])
        totals[followers] = 0
    return rows, strengths


@inner
def _add_strength(totals: Array, met: Array, met_count: int, follower: int, strength: float) -> int:
    """Add to a follower's total, and list it in `met` if it is new. Returns how many `met` then has."""
    if strength <= 0:
        return met_count
    is_new = totals[follower] == 0
    totals[follower] += strength
    if not is_new:
        return met_count
    met[met_count] = follower
    return met_count + 1


@compiled
def _keep_strongest(rows: Array, strengths: Array, followers: Array, their_strengths: Array) -> None:
    """Fill one item's `rows` and `strengths` with the strongest of these `followers`."""
    size = min(len(followers), len(rows))
    # `top_k` takes a table of scores, here of one line, and a mask of the columns that it may choose, here all.
    best, best_strengths = top_k(their_strengths.reshape(1, len(followers)), np.ones(len(followers), np.bool_), size)
    rows[:size] = followers[best[0]]
    strengths[:size] = best_strengths[0]


@compiled
def _scales(log: _Log, item_count: int) -> tuple[Array, Array]:
    """What a pair's count is divided by, for each item as a leader and as a follower. Rare items are shrunk."""
    led = np.zeros(item_count)
    followed = np.zeros(item_count)
    for event, item in enumerate(log.items):
        for other in range(max(event - _REACH, 0), min(event + _REACH + 1, len(log.items))):
            weight = _weight_of_pair(log, event, other)
            led[item] += weight
            followed[log.items[other]] += weight
    # `led` and `followed` now have the weight of each item's pairs. Each gains a prior: the median item's, or the
    # weight of `_PRIOR_EVENTS` average events if that is more.
    least_prior = max(_PRIOR_EVENTS * led.sum() / max(log.freshness.sum(), 1e-30), 1e-30)
    led += max(np.median(led), least_prior)
    followed += max(np.median(followed), least_prior)
    return led.mean() * (led / led.mean()) ** _LEADER_POWER, (followed / followed.mean()) ** _FOLLOWER_POWER


@inner
def _weight_of_pair(log: _Log, event: int, other: int) -> float:
    """How much the event `other` counts as following `event`. It is 0 unless they are two events of one user.

    It falls as the root of how many places apart they are.
    """
    if other == event or log.users[other] != log.users[event]:
        return 0.0
    direction = _BACKWARDS if log.times[other] < log.times[event] else 1.0
    return direction * log.freshness[event] / np.sqrt(abs(other - event))
