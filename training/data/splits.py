"""Holding events out of a log.

A user's *wanted* items are those of their held-out target events. Unless `Aims.repeats` is set, an item that was a
target of theirs before is not wanted again.
"""

from dataclasses import dataclass

import numpy as np

from retrieval.model.catalogue import Histories
from training.settings import Aims

# A fit's hold-out must have at least this many users.
FEWEST_USERS = 10
_MOST_HELD_ITEMS = 10
_LAST_STRETCH_SHARE = 0.1
_MINUTE = 60_000


@dataclass(frozen=True)
class Split:
    """A log's past, and what some of its users chose afterwards."""

    past: Histories
    """Every user's events but the held-out ones."""
    users: np.ndarray
    """The rows in `past` of the users who are scored."""
    wanted: list[np.ndarray]
    """For each of `users`, the distinct items that their list should hold."""

    def only(self, places: np.ndarray) -> "Split":
        """Return the split with only the users at these `places` of `users`. The past stays whole."""
        return Split(self.past, self.users[places], [self.wanted[place] for place in places])

    def of_users(self, users: np.ndarray) -> "Split":
        """Return the split with only those of its users who are among these `users`. The past stays whole."""
        return self.only(np.flatnonzero(np.isin(self.users, users)))

    def sample(self, count: int, seed: int = 0) -> "Split":
        """Return the split with at most `count` of its users, drawn by this `seed`. The past stays whole."""
        places = np.random.default_rng(seed).permutation(len(self.users))[:count]
        return self.only(np.sort(places))

    def held_out_of(self, histories: Histories) -> np.ndarray:
        """`[events]`: whether each event of the whole log, `histories`, is held out of the split's past."""
        return histories.places() >= self.past.lengths()[histories.owners()]


def split_at(histories: Histories, future: np.ndarray, aims: Aims = Aims()) -> Split:
    """Hold out some events.

    Args:
        histories: The whole log.
        future: `[events]`, whether each is held out. In each history, the held-out events must be the last ones.
        aims: Whether a user's own items are wanted too.

    Returns:
        A split with every user who has a wanted item.
    """
    is_wanted = wanted_events(histories, future, aims)
    users, starts = np.unique(histories.owners()[is_wanted], return_index=True)
    wanted = np.split(histories.items[is_wanted], starts[1:]) if len(users) else []
    return Split(histories.select(~future), users, wanted)


def wanted_events(histories: Histories, future: np.ndarray, aims: Aims) -> np.ndarray:
    """`[events]`: the targets that a list should hold, once for each user and item. Arguments are as in `split_at`."""
    is_target = histories.is_target()
    if not aims.repeats:
        is_target = histories.firsts(is_target)
    return histories.firsts(future & is_target)


def reachable(split: Split) -> Split:
    """The `split` with only the users who have a past, and only the items that existed in it."""
    # The entry that is appended stands for every item beyond the past's last.
    existed = np.append(np.bincount(split.past.items) > 0, False)
    wanted = [items[existed.take(items, mode="clip")] for items in split.wanted]
    wants_any = np.array([len(items) > 0 for items in wanted], bool)
    has_past = split.past.accepted().lengths()[split.users] > 0
    return Split(split.past, split.users, wanted).only(np.flatnonzero(wants_any & has_past))


def usual_k(item_count: int) -> int:
    """The length of the lists that a fit scores: 50, or a tenth of a catalogue so small that 50 would find anything."""
    return int(np.clip(item_count // 10, 1, 50))


def last_stretch(times: np.ndarray) -> int | None:
    """When the last tenth of the events begins, given their `times`. None if all share one time."""
    later_times = times[times > times.min()]
    if not len(later_times):
        return None
    start = np.quantile(times, 1 - _LAST_STRETCH_SHARE, method="higher")
    return int(max(start, later_times.min()))


def half_lives(times: np.ndarray, end: int, step: int = 2) -> np.ndarray:
    """The half-lives worth trying, in milliseconds, from a minute up to the length of the log.

    Args:
        times: The times of the log's events.
        end: When the log ends.
        step: How many times longer each is than the one before.
    """
    # The log is taken to begin at its first percentile, so that a few very early times do not lengthen it.
    span = max(end - float(np.quantile(times, 0.01)), _MINUTE)
    powers = np.arange(np.log(span / _MINUTE) / np.log(step) + 1)
    return _MINUTE * float(step) ** powers


def latest_events(histories: Histories, repeats: bool = False) -> np.ndarray:
    """Choose each user's events from the last fifth of their items on: one item at least, and ten at most.

    Events that share a time stay together, since the rest of a basket is far easier to guess than the next
    one. Only a log in which hardly anyone has two times is cut by the order of its rows.

    Args:
        histories: The whole log.
        repeats: Whether an item counts each time that it is chosen. The first chosen event may then be a repeat.

    Returns:
        `[events]`, whether each is chosen.
    """
    owners = histories.owners()
    counted_events = np.arange(len(owners)) if repeats else np.flatnonzero(histories.firsts())
    item_counts = np.bincount(owners[counted_events], minlength=len(histories))
    users = np.flatnonzero(item_counts >= 2)
    held_counts = (item_counts[users] // 5).clip(1, _MOST_HELD_ITEMS)
    cuts = counted_events[item_counts.cumsum()[users] - held_counts]

    basket_cuts = _basket_starts(histories, cuts)
    has_past = basket_cuts > histories.offsets[users]
    # Cut at baskets if enough users, and a tenth at least, then still have a past. Of the others, nothing is held out.
    if has_past.sum() >= max(FEWEST_USERS, 0.1 * len(users)):
        users = users[has_past]
        cuts = basket_cuts[has_past]

    first_held_events = histories.offsets[1:].copy()
    first_held_events[users] = cuts
    return np.arange(len(owners)) >= first_held_events[owners]


def _basket_starts(histories: Histories, events: np.ndarray) -> np.ndarray:
    """For each of these `events`, the first event of the same user with the same time."""
    time_changes = histories.times[1:] != histories.times[:-1]
    user_changes = np.diff(histories.owners()) != 0
    starts = np.flatnonzero(np.append(True, time_changes | user_changes))
    return starts[starts.searchsorted(events, side="right") - 1]
