"""Holding events out of a log."""

from dataclasses import dataclass

import numpy as np

from retrieval.storage.histories import Histories

FEWEST_USERS = 10
_MOST_HELD = 10


@dataclass(frozen=True)
class Split:
    """`wanted[i]` holds the items that were new to user `users[i]` after their `past`."""

    past: Histories
    users: np.ndarray
    wanted: list[np.ndarray]


def split_at(histories: Histories, future: np.ndarray) -> Split:
    """Hold out the events in the mask, which covers the end of each history that it touches."""
    new = future & histories.firsts()
    users, starts = np.unique(histories.owners()[new], return_index=True)
    wanted = np.split(histories.items[new], starts[1:]) if len(users) else []
    return Split(histories.select(~future), users, wanted)


def latest_events(histories: Histories) -> np.ndarray:
    """A mask of each user's events from the last fifth of their items on: one item at least, ten at most.

    Events that share a time stay together, since the rest of a basket is far easier to guess than the next
    one. Only a log in which hardly anyone has two times is cut by the order of its rows.
    """
    firsts = np.flatnonzero(histories.firsts())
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
