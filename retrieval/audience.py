"""The users who are likeliest to choose some items soon.

A user's score is the engine's score for the items, plus the log of how many items they will choose at all. Asking the
engine about every user would take minutes, so one pass over all the events makes a shortlist: of the users who are
active, and have had items like these.

A user's *activity* is the log of that number of items. `bundle.activity` foresees it from the user's *tallies*, which
are decayed counts of their events and visits, and the times since their first and last event. A *snapshot* is the
bundle with the store laid over it, as of one moment.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retrieval.answer import Audience, Member
from retrieval.engine import Engine
from retrieval.errors import QueryError, StoreError, bad_field
from retrieval.index import by_direction
from retrieval.kernels import NO_TIME, read_only
from retrieval.kernels.basics import Array, kernel
from retrieval.live.snapshot import Snapshot
from retrieval.model.activity import add_tallies, tallies
from retrieval.model.catalogue import Histories, Lists
from retrieval.pipeline.history import History
from retrieval.pipeline.score import overall_scores
from retrieval.query import MAX_AUDIENCE, MAX_AUDIENCE_ITEMS, Query
from retrieval.store.backend import Event
from retrieval.support.plain import plain_id
from retrieval.support.wire import batched

# The engine scores this many times as many users as are wanted, and no fewer than this many.
_SHORTLIST = 1.5
_LEAST_SHORTLIST = 1000
# An item's *likeness* is `exp(-_SHARPNESS × (1 - cosine))`, by its cosine to the nearest of the audience's items.
_SHARPNESS = 12.0
# In the shortlist's order, the log of a history's mean likeness counts this many times beside its activity.
_FOR_LIKENESS = 0.7
_LEAST_LIKENESS = 1e-4
# The shortlist goes by this many of the store's newest events. The scores go by all of them.
_RECORDED_EVENTS = 100_000


def find_audience(engine: Engine, items: Sequence[str], k: int) -> Audience:
    """The `k` users of the `engine`'s bundle and store who are likeliest to choose any of these `items`."""
    if not 1 <= len(items) <= MAX_AUDIENCE_ITEMS:
        raise bad_field("items", f"expected 1 to {MAX_AUDIENCE_ITEMS} ids")
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_AUDIENCE:
        raise bad_field("k", f"expected a whole number from 1 to {MAX_AUDIENCE:,}")
    snapshot = _with_store(engine.snapshot())
    rows = snapshot.bundle.catalogue.ids.find(items)
    if (rows < 0).any():
        unknown = items[int(rows.argmin())]  # An unknown item has the row -1, which is the least.
        raise QueryError(f"Item {unknown!r:.60} is not in the catalogue. Add it with `update_items`.", field="items")
    rows = np.unique(rows)
    recorded = [] if engine.live is None else engine.live.newest_events(_RECORDED_EVENTS)
    ranking = _rough_ranking(snapshot, rows, recorded)

    members: list[Member] = []
    # The users who have been tried, each by the one form of their id. A merged guest leads to their account again.
    met: set[str] = set()
    for places in batched(ranking.order):
        if len(members) >= max(_SHORTLIST * k, _LEAST_SHORTLIST):
            break
        accounts = dict.fromkeys(map(snapshot.account_of, ranking.users_at(places)))
        users = [user for user in accounts if plain_id(user) not in met and not snapshot.is_forgotten(user)]
        met.update(map(plain_id, users))
        if users:
            members += _scored(engine, users, items)
    members.sort(key=lambda member: -member.score)
    return Audience(members[:k], snapshot.bundle.id)


def _with_store(snapshot: Snapshot) -> Snapshot:
    """Return the `snapshot`, or raise an error if the store could not be read for it.

    A list can make do without the store. A mailing cannot, since it must not reach those who have opted out.
    """
    if snapshot.fault is not None:
        raise StoreError(f"An audience must leave out the users whom the store has forgotten. {snapshot.fault}")
    return snapshot


class _Ranking(NamedTuple):
    """The users who may be shortlisted, as places in `order`, the most promising first.

    A user's *place* is their row in the `histories`. The places of the `newcomers` follow those rows.
    """

    order: np.ndarray
    histories: Histories
    newcomers: list[str]
    """The users that only the store knows."""

    def users_at(self, places: Sequence[int]) -> list[str]:
        first_newcomer = len(self.histories)
        # A newcomer's place is clipped to the last row, and the id that is read for it is not used.
        logged = self.histories.users.take(np.minimum(places, first_newcomer - 1))
        return [
            user if place < first_newcomer else self.newcomers[place - first_newcomer]
            for place, user in zip(places, logged, strict=True)
        ]


def _rough_ranking(snapshot: Snapshot, rows: np.ndarray, recorded: Sequence[Event]) -> _Ranking:
    """Rank the users by their activity, and by how like their items have been to the items at these `rows`."""
    bundle = snapshot.bundle
    histories = bundle.histories
    activity = bundle.activity
    now = _now(snapshot)
    # The items' vectors at unit length, so that their inner products are cosines.
    units = by_direction(bundle.index, bundle.spec.dim).vectors[: len(bundle.catalogue)]
    likeness = np.exp(_SHARPNESS * ((units @ units[rows].T).max(axis=1) - 1))

    later = _by_user(snapshot, recorded)
    # First the log is summed up for each user, with zeros for the newcomers. Then the store's events are added.
    padding = (0, len(later.newcomers))
    table = tallies(histories.offsets[:-1], histories.offsets[1:], histories.times, now, activity.horizon)
    table = np.pad(table, [padding, (0, 0)])
    likeness_sums = np.pad(_sums_by_user(likeness, read_only(histories.offsets), read_only(histories.items)), padding)
    lengths = np.pad(histories.lengths(), padding)
    offsets = later.items.offsets
    add_tallies(table, later.places, tallies(offsets[:-1], offsets[1:], later.times, now, activity.horizon))
    likeness_sums[later.places] += _sums_by_user(likeness, read_only(offsets), read_only(later.items.values))
    lengths[later.places] += later.items.lengths()

    mean_likeness = likeness_sums / lengths.clip(1)
    merits = activity.log_rates(table) + _FOR_LIKENESS * np.log(mean_likeness + _LEAST_LIKENESS)
    is_wanted = lengths > 0
    if not bundle.plan.repeats:
        is_wanted[_who_have_all(histories, rows)] = False
    (places,) = is_wanted.nonzero()
    return _Ranking(places[np.argsort(-merits[places])], histories, later.newcomers)


class _Recorded(NamedTuple):
    """The events of the store that came after the log, user by user."""

    places: np.ndarray
    """Each user's place, as `_Ranking` numbers them."""
    newcomers: list[str]
    """The ids of the users that only the store knows."""
    items: Lists
    """For each of `places`, the rows of that user's items, oldest first."""
    times: np.ndarray
    """The events' times, beside `items.values`."""


def _by_user(snapshot: Snapshot, recorded: Sequence[Event]) -> _Recorded:
    """Group by user the `recorded` events whose items are known, and that the log does not cover."""
    bundle = snapshot.bundle
    histories = bundle.histories
    names = sorted({event.user for event in recorded})
    name_places = histories.users.find(names)
    newcomers = [name for name, place in zip(names, name_places.tolist(), strict=True) if place < 0]
    name_places[name_places < 0] = len(histories) + np.arange(len(newcomers))
    place_of = dict(zip(names, name_places.tolist(), strict=True))

    owners = np.array([place_of[event.user] for event in recorded], np.int64)
    items = bundle.catalogue.ids.find([event.item for event in recorded])
    times = np.array([event.time if histories.timed else NO_TIME for event in recorded], np.int64)
    is_later = items >= 0
    if histories.timed:
        # An event from before the log's end is taken to be in the log, unless the log lacks its user.
        is_of_newcomer = owners >= len(histories)
        is_later &= (times > bundle.counts.clock.end) | is_of_newcomer
    events = np.flatnonzero(is_later)
    events = events[np.lexsort((times[events], owners[events]))]
    places, starts = np.unique(owners[events], return_index=True)
    return _Recorded(
        places, newcomers, Lists(np.append(starts, len(events)), items[events].astype(np.int32)), times[events]
    )


def _who_have_all(histories: Histories, rows: np.ndarray) -> np.ndarray:
    """The users who have had a target event with each of the items at these `rows`."""
    (events,) = np.isin(histories.items, rows, kind="table").nonzero()
    # Targets have the lowest codes.
    events = events[histories.types[events] < histories.meanings.targets]
    owners = histories.offsets.searchsorted(events, side="right") - 1
    distinct_pairs = np.unique(owners << 32 | histories.items[events])  # Each is a user and an item.
    pair_users = distinct_pairs >> 32
    users, counts = np.unique(pair_users, return_counts=True)
    return users[counts == len(rows)]


def _scored(engine: Engine, users: list[str], items: Sequence[str]) -> list[Member]:
    """Score those of these `users` who have a history, may be offered any of the `items`, and have rejected none."""
    snapshot, histories = engine.look_up([Query(user) for user in users])
    bundle = _with_store(snapshot).bundle
    rows = np.unique(bundle.catalogue.ids.find(items))
    batch = engine.weigh(snapshot, histories)
    scores = overall_scores(batch, Lists.of([rows] * len(users))).values.reshape(len(users), len(rows))
    scores[_is_among(rows, [_barred(snapshot, history) for history in histories])] = -np.inf

    offsets = batch.histories.items.offsets
    table = tallies(offsets[:-1], offsets[1:], batch.histories.times, _now(snapshot), bundle.activity.horizon)
    totals = np.logaddexp.reduce(scores, axis=1) + bundle.activity.log_rates(table)
    has_rejected = _is_among(rows, [history.rejected for history in histories]).any(axis=1)
    is_member = np.isfinite(totals) & batch.histories.options.has_history & ~has_rejected
    return [Member(users[place], totals.item(place)) for place in np.flatnonzero(is_member)]


def _barred(snapshot: Snapshot, history: History) -> np.ndarray:
    """The rows of the user's items that may not be offered: the rejected ones, and any that may not be repeated."""
    return history.barred(snapshot.bundle.histories.meanings, snapshot.bundle.plan.repeats)


def _is_among(rows: np.ndarray, each: Sequence[np.ndarray]) -> np.ndarray:
    """`[each, rows]`: whether `each` list has these `rows`, which are in ascending order."""
    lists = Lists.of(each)
    columns = rows.searchsorted(lists.values).clip(max=len(rows) - 1)
    is_one = rows[columns] == lists.values
    is_among = np.zeros((len(each), len(rows)), bool)
    is_among[lists.owners()[is_one], columns[is_one]] = True
    return is_among


def _now(snapshot: Snapshot) -> int:
    """The time of the snapshot's clock, or 0 if the log had no times."""
    return snapshot.clock.end if snapshot.bundle.histories.timed else 0


@kernel
def _sums_by_user(values: Array, offsets: Array, items: Array) -> Array:
    """For each user, the sum of the `values` of their `items`."""
    sums = np.zeros(len(offsets) - 1)
    for user in range(len(sums)):
        total = 0.0
        for event in range(offsets[user], offsets[user + 1]):
            total += values[items[event]]
        sums[user] = total
    return sums
