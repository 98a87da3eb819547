"""Telling a return that leaves its user some of an item, which is no event, from one that rejects the item."""

from typing import NamedTuple

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Histories

_SAME_MILLISECONDS = 1000
_NOTHING_LEFT = 1e-6


class _Move(NamedTuple):
    time: int
    units: float
    place: int = -1
    """Among the later events. A move of the log has none."""


def partial_returns(
    histories: Histories, user: int, items: np.ndarray, times: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Which of a user's events since training are partial returns.

    `user` is their row in the `histories`, or -1. The events' `units` are as `EventTypes.units_of` gives them.
    """
    partial = np.zeros(len(items), bool)
    for item in np.unique(items[(units < 0) & np.isfinite(units)]).tolist():
        moves = _moves_in_log(histories, user, item)
        for place in np.flatnonzero((items == item) & (units != 0)).tolist():
            _add(moves, _Move(int(times[place]), float(units[place]), place))
        if histories.timed:  # A purchase goes before a return at the same time.
            moves.sort(key=lambda move: (move.time, move.units < 0))
        kept = 0.0
        for move in moves:
            # A return of what was bought before the log began is no debt on later purchases.
            kept = max(kept + move.units, 0)
            if move.place >= 0 and move.units < 0:
                partial[move.place] = kept > _NOTHING_LEFT
    return partial


def _moves_in_log(histories: Histories, user: int, item: int) -> list[_Move]:
    if user < 0:
        return []
    purchases = histories.purchases
    if purchases is None:
        items, times, types = histories.events(user)
        bought = (items == item) & (types < histories.meanings.targets)
        return [_Move(time, 1.0) for time in times[bought].tolist()]
    start, end = purchases.users.searchsorted([user, user + 1])
    places = start + np.flatnonzero(purchases.items[start:end] == item)
    return list(map(_Move, purchases.times[places].tolist(), purchases.units[places].tolist()))


def _add(moves: list[_Move], move: _Move) -> None:
    """After a refit the log has the store's moves too, and each counts once."""
    for earlier in moves:
        same_time = NO_TIME in (earlier.time, move.time) or abs(earlier.time - move.time) < _SAME_MILLISECONDS
        if earlier.place < 0 and same_time and earlier.units == move.units:
            moves.remove(earlier)
            break
    moves.append(move)
