"""How strongly the events of one interest point at an item, by the followers that the fit has counted.

The signal `followers` hears the whole history, in which a light interest's events are few and may be old. An
interest's *pull* on an item hears that interest's events alone, the newest most.
"""

import numpy as np

from retrieval.kernels.basics import Array, inner, kernel, slot_of, table_of
from retrieval.model.bundle import Bundle
from retrieval.signals.followers import Followers

# What a pull of 1 adds to an affinity, at a calibration of 1 and for an interest of no weight.
_GAIN = 20.0
# An event this many places back counts half.
_HALF_PLACES = 2.0


def followers_of(bundle: Bundle) -> Followers | None:
    """The bundle's followers, if they are part of its score."""
    followers = bundle.signals.get(Followers.name)
    return followers if isinstance(followers, Followers) else None


@kernel
def add_pulls(
    followers: Array, strengths: Array, windows: Array, interest_offsets: Array, membership: Array, weights: Array,
    calibrations: Array, offsets: Array, rows: Array, leanings: Array,
) -> None:  # fmt: skip
    """Add each interest's pull on each candidate to `leanings` `[candidates, most interests of a query]`.

    Args:
        followers, strengths: The fields of `Followers`.
        windows, interest_offsets, membership, weights: The fields of an `InterestBatch`.
        calibrations: `[batch]`.
        offsets, rows: Query `q` has the candidates `rows[offsets[q]:offsets[q + 1]]`.
    """
    for query, window in enumerate(windows):
        first = interest_offsets[query]
        count = interest_offsets[query + 1] - first
        if count < 2 or calibrations[query] == 0:
            continue
        candidates = rows[offsets[query] : offsets[query + 1]]
        table = table_of(candidates)
        totals = np.zeros((count, len(candidates)), np.float32)
        for interest in range(count):
            recencies = _recencies(membership[first + interest])
            for event, item in enumerate(window):
                if recencies[event] > 0:
                    _point(followers, strengths, item, recencies[event], table, candidates, totals, interest)
            gain = _gain(calibrations[query], weights[first + interest])
            for place in range(len(candidates)):
                leanings[offsets[query] + place, interest] += gain * np.sqrt(totals[interest, place])


@kernel
def pulls_by_event(
    followers: Array, strengths: Array, window: Array, membership: Array, weights: Array, calibration: float,
    rows: Array, owners: Array, terms: Array,
) -> Array:  # fmt: skip
    """`[rows, window]`: about how much each listed item's score would lose, by its followers, without each event.

    Args:
        window, membership, weights, calibration: Of one query.
        rows, owners: Its list. An owner past the interests is a group, which has no pull.
        terms: `[rows]`, what the signal `followers` has added to each score.
    """
    table = table_of(rows)
    pointing = np.zeros((len(window), len(rows)), np.float32)
    for event, item in enumerate(window):
        _point(followers, strengths, item, np.float32(1), table, rows, pointing, event)
    recencies = np.empty((len(membership) + 1, len(window)), np.float32)
    for interest in range(len(membership)):
        recencies[interest] = _recencies(membership[interest])
    overall = len(membership)
    recencies[overall] = _recencies((window >= 0).astype(np.float32))

    losses = np.zeros((len(rows), len(window)), np.float32)
    for place, owner in enumerate(owners):
        _share_out(max(terms[place], 0), pointing, place, recencies, overall, losses)
        if owner < len(membership):
            pull = np.sqrt(_total(pointing, place, recencies, owner))
            _share_out(_gain(calibration, weights[owner]) * pull, pointing, place, recencies, owner, losses)
    return losses


@inner
def _gain(calibration: float, weight: float) -> float:
    """The heavier an interest, the more of its pull is in the signal already. A sole interest's is all there."""
    return _GAIN * calibration * (1 - weight) ** 2


@kernel
def _recencies(members: Array) -> Array:
    """`[window]`: how much each of these members counts. Their squares sum to 1."""
    recencies = np.zeros(len(members), np.float32)
    places_back = 0
    squares = 1e-30
    for event in range(len(members) - 1, -1, -1):
        if members[event] > 0:
            recencies[event] = 1 / (1 + places_back / _HALF_PLACES) ** 2
            squares += recencies[event] ** 2
            places_back += 1
    recencies *= np.float32(1 / np.sqrt(squares))
    return recencies


@inner
def _point(
    followers: Array, strengths: Array, item: int, scale: float, table: Array, rows: Array, totals: Array, line: int
) -> None:
    """Add to `totals[line]` how strongly each of `rows`, which have this hash `table`, follows an `item`."""
    if not 0 <= item < len(followers):
        return
    for rank in range(followers.shape[1]):
        place = table[slot_of(table, rows, np.int64(followers[item, rank]))]
        if place >= 0:
            totals[line, place] += scale * strengths[item, rank]


@inner
def _total(pointing: Array, place: int, recencies: Array, line: int) -> float:
    total = np.float32(0)
    for event in range(len(pointing)):
        total += pointing[event, place] * recencies[line, event]
    return total


@inner
def _share_out(term: float, pointing: Array, place: int, recencies: Array, line: int, losses: Array) -> None:
    """Add to `losses[place]` what a `term` that grows as the root of the events' total loses without each."""
    total = _total(pointing, place, recencies, line)
    for event in range(len(pointing)):
        part = pointing[event, place] * recencies[line, event]
        if part > 0:
            losses[place, event] += term * (1 - np.sqrt(max(1 - part / total, 0)))
