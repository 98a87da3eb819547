"""Which events validate a fit: the last stretch of the log, or the latest events of some users.

A model serves what comes after one moment, and only the first shows that. The second needs nobody to come back.

The *last stretch* is the last tenth of the events, by time. A user *comes back* if they have events before it, and in
it choose an item that existed before it. The `Aims` say whether repeats count as targets, whether to follow trends, and
which hold-out is asked for. A *check* is one measurement of the model on the validation users.
"""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.kernels import DAY
from retrieval.model.catalogue import Histories
from retrieval.model.clock import end_of
from training.data.source import iso_time
from training.data.splits import (
    FEWEST_USERS,
    Split,
    last_stretch,
    latest_events,
    reachable,
    split_at,
    wanted_events,
)
from training.data.turnover import horizon_of, turnover
from training.settings import Aims

# Unasked, a fit holds out the last stretch if this many users come back in it, and they are this share of its users.
_RETURNING_USERS = 500
_RETURNING_SHARE = 0.1
# The stretch is lengthened until this many users come back, and shortened while this many still do.
_FEW_USERS = 150
_MANY_USERS = 10_000

# The usual number of validation users. More are taken while they have few targets, as visits do.
_USUAL_USERS = 2000
_ENOUGH_TARGETS = 8000
_MOST_TARGETS_OF_A_USER = 4  # No user counts for more of those targets than this.
# Each check scores every item for every user, so a very large catalogue takes fewer.
_MOST_SCORES = 1_200_000_000
_LEAST_AFFORDABLE_USERS = 500
# A hold-out by user takes at most this share of the events. Past the usual number of users, the second share holds.
_MOST_EVENTS = 0.2
_SPARE_EVENTS = 0.01
# The share of the users who can be left out of training whole, as visits are.
_MOST_STRANGERS = 0.1
# A visit's cut moves back by this many clicks at most.
_LAST_CLICKS = 10
# If more than this share of the events have the time of the event before them, the log has baskets and not clicks.
_FEW_TIES = 0.1


class Stretch(NamedTuple):
    """Everything from the instant `start` on is held out. The `split` has every known user who comes back."""

    start: int
    split: Split


def decide(histories: Histories, item_count: int, aims: Aims, is_free: bool = True) -> Aims:
    """Return the `aims`, with `holdout` set to `time` and `trending` turned on where the log calls for those.

    A published preset is not free to choose (`is_free` is False). Unless the flags ask, it never follows trends, and
    it gets a hold-out in time only if users are to be offered their own items.
    """
    if aims.trending or aims.holdout == "user":
        return structs.replace(aims, holdout=aims.holdout or "time")
    if aims.holdout is None and not _do_users_come_back(histories, aims, is_free):
        return aims
    # `turnover` gives popularity's half-life, or None if trends foresee little that popularity does not.
    trending = is_free and turnover(histories, item_count) is not None
    return structs.replace(aims, holdout="time", trending=trending)


def has_revisits(histories: Histories, aims: Aims) -> bool:
    """Whether users are to be offered their own items: all of them, or those that they have viewed and not bought."""
    return aims.repeats or histories.meanings.has_prospects


def by_time(histories: Histories, item_count: int, aims: Aims) -> Stretch:
    """Hold out the last tenth of the events, or less if popularity turns over quickly or users are many."""
    earliest = last_stretch(histories.times)
    if earliest is None:
        raise _cannot_hold_out("times that differ, and the log has none")
    end = end_of(histories.times)

    def last(length: int) -> Stretch:
        start = max(end - length, earliest)
        return Stretch(start, reachable(split_at(histories, histories.times >= start, aims)))

    # With trends, the stretch starts at half the median age of the items that were chosen in the last tenth.
    length = horizon_of(histories, item_count, earliest) if aims.trending else max(end - earliest, 1)
    stretch = last(length)
    while len(stretch.split.users) < _FEW_USERS and stretch.start > earliest:
        length *= 2
        stretch = last(length)
    # The shorter it is, the more it is like the time until the next fit. Less than a day would miss most users' hours.
    while len(stretch.split.users) > _MANY_USERS and length >= 2 * DAY:
        length //= 2
        shorter = last(length)
        if len(shorter.split.users) < _MANY_USERS:
            break
        stretch = shorter
    user_count = len(stretch.split.users)
    if user_count < FEWEST_USERS:
        where = f"the last tenth of the log, from {iso_time(earliest)} on"
        raise _cannot_hold_out(f"{FEWEST_USERS} users who come back in {where}, and it has {user_count}")
    return stretch


def by_user(histories: Histories, item_count: int, aims: Aims, seed: int) -> Split:
    """Hold out the latest events of some users: random ones if `aims` asks for this hold-out, and else the newest."""
    owners = histories.owners()
    is_latest = latest_events(histories, aims.repeats)
    target_counts = np.bincount(owners[wanted_events(histories, is_latest, aims)], minlength=len(histories))
    users = np.random.default_rng(seed).permutation(np.flatnonzero(target_counts))
    if len(users) < FEWEST_USERS:
        raise _too_small(histories, len(users))
    if aims.holdout is None and len(users) > _USUAL_USERS:
        last_times = histories.times[histories.offsets[users + 1] - 1]
        # Without times, users are numbered in the order in which they came.
        users = users[np.lexsort((users, last_times))[::-1]]

    # `[users]`: how many events are held out if the users up to each one are taken.
    held_so_far = np.bincount(owners[is_latest], minlength=len(histories))[users].cumsum()
    event_count = histories.lengths()[users].sum()
    spare_users = max(held_so_far.searchsorted(_SPARE_EVENTS * event_count), _USUAL_USERS)
    affordable_users = min(held_so_far.searchsorted(_MOST_EVENTS * event_count), spare_users)
    # One user at least must be left whole, to train on.
    most = min(_enough_users(target_counts[users], item_count), len(users) - 1)
    chosen = users[: np.clip(affordable_users, 1, most)]
    split = split_at(histories, is_latest & np.isin(owners, chosen), aims)
    if aims.repeats and are_strangers(split, aims):
        return _at_any_click(histories, split, aims, seed)
    return split


def _at_any_click(histories: Histories, split: Split, aims: Aims, seed: int) -> Split:
    """Cut the `split`'s users again, up to ten events earlier at random, and hold out as many events as before.

    The last click of a visit would be an unfair target, since it goes back to an item more often than the others do.
    """
    lengths = histories.lengths()
    held_counts = lengths - split.past.lengths()
    has_baskets = histories.timed and (np.diff(histories.times) == 0).mean() > _FEW_TIES
    if has_baskets:  # A cut at a random event would split a basket, so the split stays as it is.
        return split
    most_dropped = np.where(held_counts > 0, np.minimum(lengths - held_counts - 1, _LAST_CLICKS), 0)
    ends = lengths - np.random.default_rng(seed).integers(most_dropped + 1)
    owners = histories.owners()
    places = histories.places()
    is_kept = places < ends[owners]
    is_future = places >= (ends - held_counts)[owners]
    return split_at(histories.select(is_kept), is_future[is_kept], aims)


def are_strangers(split: Split, aims: Aims) -> bool:
    """Whether the users of a hold-out by user are left out of training whole, to stand for visitors who are new.

    They are if no flag has asked for that hold-out, and they are a small enough share of the log's users.
    """
    return aims.holdout is None and len(split.users) <= _MOST_STRANGERS * len(split.past)


def enough_of(split: Split, item_count: int, seed: int = 0) -> Split:
    """A random sample of the `split`'s users, large enough that noise does not decide between two models."""
    target_counts = np.array([len(wanted) for wanted in split.wanted])
    return split.sample(_enough_users(target_counts, item_count), seed)


def _enough_users(target_counts: np.ndarray, item_count: int) -> int:
    """How many users validation needs, of those who have these numbers of targets."""
    needed = _ENOUGH_TARGETS / target_counts.clip(max=_MOST_TARGETS_OF_A_USER).mean()
    affordable = max(_MOST_SCORES // item_count, _LEAST_AFFORDABLE_USERS)
    return int(min(max(needed, _USUAL_USERS), affordable))


def _do_users_come_back(histories: Histories, aims: Aims, is_free: bool) -> bool:
    """Whether enough users come back in the log's last stretch to hold that stretch out.

    If users are to be offered their own items, a few are enough, as only a hold-out in time shows when an item is due.
    """
    start = last_stretch(histories.times)
    revisits = has_revisits(histories, aims)
    if start is None or not (is_free or revisits):
        return False
    split = split_at(histories, histories.times >= start, aims)
    returning_count = len(reachable(split).users)
    fewest = FEWEST_USERS if revisits else _RETURNING_USERS
    return returning_count >= max(fewest, _RETURNING_SHARE * len(split.users))


def _cannot_hold_out(need: str) -> DataError:
    return DataError(f"--trending and --holdout time take {need}. Give another log, or leave those out.")


def _too_small(histories: Histories, user_count: int) -> DataError:
    need = "end on a new target" if histories.event_types else "have two or more different items"
    return DataError(
        f"The log is too small to learn from: {user_count} users {need}, "
        f"and {FEWEST_USERS} must. Give a longer log, or check the columns with `retrieval-train inspect`."
    )
