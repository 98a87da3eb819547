"""Holding events out of a log."""

from dataclasses import dataclass

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Histories
from training.settings import Aims

FEWEST_USERS = 10
_MOST_HELD = 10
_STRETCH = 0.1
_MINUTE = 60_000


@dataclass(frozen=True)
class Split:
    """`wanted[i]` holds the distinct items that user `users[i]` is to find after their `past`."""

    past: Histories
    users: np.ndarray
    wanted: list[np.ndarray]

    def only(self, places: np.ndarray) -> "Split":
        return Split(self.past, self.users[places], [self.wanted[place] for place in places])

    def held_out_of(self, histories: Histories) -> np.ndarray:
        """`[events]`: whether its past lacks each of the events of the whole `histories`."""
        return histories.places() >= self.past.lengths()[histories.owners()]

    def sample(self, count: int, seed: int = 0) -> "Split":
        return self.only(np.sort(np.random.default_rng(seed).permutation(len(self.users))[:count]))


def split_at(histories: Histories, future: np.ndarray, aims: Aims = Aims()) -> Split:
    """Hold out the events in the mask, which covers the end of each history that it touches."""
    wanted = wanted_events(histories, future, aims)
    users, starts = np.unique(histories.owners()[wanted], return_index=True)
    return Split(histories.select(~future), users, np.split(histories.items[wanted], starts[1:]) if len(users) else [])


def wanted_events(histories: Histories, future: np.ndarray, aims: Aims) -> np.ndarray:
    """A mask of the future's targets, one for each user and item. Without repeats, of those new to their user."""
    targets = histories.is_target()
    wanted = future & (targets if aims.repeats else histories.firsts(targets))
    if aims.gap:
        owners, lasts = histories.owners(), np.full(len(histories), NO_TIME)
        np.maximum.at(lasts, owners[~future], histories.times[~future])
        wanted &= histories.times - aims.gap >= lasts[owners]
    return histories.firsts(wanted)


def reachable(split: Split) -> Split:
    """Only the users with a past, and the items that existed in it."""
    existing, lengths = np.append(np.bincount(split.past.items) > 0, False), split.past.accepted().lengths()
    wanted = [own[existing.take(own, mode="clip")] for own in split.wanted]
    places = np.flatnonzero([len(own) and lengths[user] for user, own in zip(split.users, wanted, strict=True)])
    return Split(split.past, split.users, wanted).only(places)


def usual_k(item_count: int) -> int:
    """Fifty, but for a tiny catalogue, in which fifty items would find everything."""
    return int(np.clip(item_count // 10, 1, 50))


def last_stretch(times: np.ndarray) -> int | None:
    """When the last tenth of the events begins. None if all share one time."""
    later = times[times > times.min()]
    return int(max(np.quantile(times, 1 - _STRETCH, method="higher"), later.min())) if len(later) else None


def half_lives(times: np.ndarray, end: int, step: int = 2) -> np.ndarray:
    """The ones worth trying, in milliseconds: from a minute up to the length of the log."""
    span = max(end - float(np.quantile(times, 0.01)), _MINUTE)
    return _MINUTE * float(step) ** np.arange(np.log(span / _MINUTE) / np.log(step) + 1)


def latest_events(histories: Histories, repeats: bool = False) -> np.ndarray:
    """A mask of each user's events from the last fifth of their items on: one item at least, ten at most.

    With `repeats`, an item counts each time that it is chosen, so the first event in the mask may be a repeat.

    Events that share a time stay together, since the rest of a basket is far easier to guess than the next
    one. Only a log in which hardly anyone has two times is cut by the order of its rows.
    """
    firsts = np.arange(len(histories.items)) if repeats else np.flatnonzero(histories.firsts())
    owners = histories.owners()
    distinct = np.bincount(owners[firsts], minlength=len(histories))
    users = np.flatnonzero(distinct >= 2)
    cuts = firsts[distinct.cumsum()[users] - (distinct[users] // 5).clip(1, _MOST_HELD)]

    opens_basket = np.append(True, (histories.times[1:] != histories.times[:-1]) | (np.diff(owners) != 0))
    baskets = np.flatnonzero(opens_basket)
    whole = baskets[baskets.searchsorted(cuts, side="right") - 1]
    starts = histories.offsets[1:].copy()
    has_past = whole > histories.offsets[users]
    if has_past.sum() >= max(FEWEST_USERS, 0.1 * len(users)):
        users, cuts = users[has_past], whole[has_past]
    starts[users] = cuts
    return np.arange(len(owners)) >= starts[owners]
