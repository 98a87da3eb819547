"""Choosing where to cut histories into a past and its targets.

A cut is a count: that of the distinct items before it. Cut 2 of the history `a b a c d` has the past `a b a`, and the
targets `c d`. So this file looks only at each user's first event with each item.

An event is *wanted* if it may be a target. A user's wanted events end at some point, and they can be cut anywhere
before it, so their cuts are the numbers from 1 to their count of cuts.
"""

import math

import numpy as np

from retrieval.errors import DataError
from retrieval.kernels.caching import compiled
from retrieval.model.catalogue import Histories
from training.settings import Aims

# With trends or in a refit, this share of the cuts leans to the end of the log, whose items will be served.
_RECENT_SHARE = 0.5


class Cuts:
    """The cuts after which a wanted item follows."""

    def __init__(self, firsts: Histories, is_wanted: np.ndarray, aims: Aims, new_share: float) -> None:
        """Find the cuts, or raise a `DataError` if there are none.

        Args:
            firsts: Each user's first event with each item.
            is_wanted: `[events of firsts]`, whether the event can be a target.
            aims: Whether the log has trends.
            new_share: In a refit, the share of the events that the earlier run lacks. Otherwise 0.
        """
        can_cut_after = _can_cut_after(firsts, is_wanted)
        if not can_cut_after.any():
            raise DataError(
                "No history is followed by a new target item, so there is nothing to learn. "
                "Name more types with --target."
            )
        self._offsets = firsts.offsets
        self._cut_counts = np.bincount(firsts.owners()[can_cut_after], minlength=len(firsts))
        # A user is drawn by the square root of their number of cuts. That lies between counting each user once, as
        # recall does, and counting each event once.
        self._cumulative_weights = np.sqrt(self._cut_counts).cumsum()
        self._recent_events = np.empty(0, np.int64)
        if aims.trending or (new_share > 0 and firsts.timed):
            self._recent_events = _recent_events(firsts, can_cut_after, new_share)

    def draw(self, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw `size` cuts from the generator `random`.

        Returns:
            The users `[size]`, and the cut `[size]` in the history of each, which is at least 1.
        """
        points = random.random(size) * self._cumulative_weights[-1]
        users = self._cumulative_weights[:-1].searchsorted(points, side="right")
        cuts = random.integers(1, self._cut_counts[users] + 1)
        if len(self._recent_events):
            is_recent = random.random(size) < _RECENT_SHARE
            recent_users, recent_cuts = self._draw_recent(int(is_recent.sum()), random)
            users[is_recent] = recent_users
            cuts[is_recent] = recent_cuts
        return users, cuts

    def _draw_recent(self, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw `size` users and cuts from the recent events. Squaring a uniform number makes the newest likeliest."""
        ranks = (random.random(size) ** 2 * len(self._recent_events)).astype(int)
        events = self._recent_events[ranks]
        users = self._offsets.searchsorted(events, side="right") - 1
        cuts = events + 1 - self._offsets[users]
        return users, cuts


def _can_cut_after(firsts: Histories, is_wanted: np.ndarray) -> np.ndarray:
    """`[events]`: whether the event's user has a wanted event after it."""
    owners = firsts.owners()
    last_wanted_of_user = np.full(len(firsts), -1)
    np.maximum.at(last_wanted_of_user, owners[is_wanted], np.flatnonzero(is_wanted))
    return np.arange(len(owners)) < last_wanted_of_user[owners]


def _recent_events(firsts: Histories, can_cut_after: np.ndarray, new_share: float) -> np.ndarray:
    """Return the events that a cut can follow, newest cut first. A refit keeps the newest `2 * new_share`."""
    events = np.flatnonzero(can_cut_after)
    next_times = firsts.times[events + 1]
    newest_first = events[np.argsort(-next_times, kind="stable")]
    if new_share:
        # These are about the new events, and as many again of the old ones just before them.
        return newest_first[: math.ceil(2 * new_share * len(events))]
    return newest_first


@compiled
def move_to_basket_edges(
    offsets: np.ndarray, times: np.ndarray, users: np.ndarray, cuts: np.ndarray, should_move: np.ndarray
) -> None:
    """Move some cuts to the start of their basket, or to its end if it is the user's first.

    A basket is a user's events that share a time. In a history of one basket, the cut stays where it is.

    Args:
        offsets: `[users + 1]`, where each user's events start in `times`.
        times: `[events]`, the time of each user's first event with each item.
        users: `[batch]`, the user of each cut.
        cuts: `[batch]`, changed in place.
        should_move: `[batch]`, whether to move each cut.
    """
    for row, user in enumerate(users):
        if not should_move[row]:
            continue
        user_times = times[offsets[user] : offsets[user + 1]]
        edge = np.searchsorted(user_times, user_times[cuts[row]])
        if edge == 0:
            edge = np.searchsorted(user_times, user_times[0], side="right")
        if edge < len(user_times):
            cuts[row] = edge


def splits_basket(firsts: Histories, users: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """`[batch]`: whether the events on both sides of a cut share a time. `users` and `cuts` are from `Cuts.draw`."""
    next_events = firsts.offsets[users] + cuts
    return firsts.times[next_events] == firsts.times[next_events - 1]
