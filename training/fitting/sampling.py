"""Training examples: histories cut at a random event."""

import numpy as np
from numba import njit

from retrieval.steps.lookup import UNKNOWN_AGE
from retrieval.storage.histories import DAY, Histories
from training.models.base import Batch

# So that a history which comes without times is familiar to the model.
_HIDE_TIMES = 0.1


class Sampler:
    def __init__(self, histories: Histories, item_count: int, window: int, targets: int, whole: float = 0) -> None:
        """`whole` is the share of cuts that move to the edge of their basket, where it has one inside the history."""
        self._histories, self._window, self._targets, self._whole = histories, window, targets, whole
        self._marks = np.zeros(item_count, bool)
        self._firsts = histories.select(histories.firsts())
        self._distinct = self._firsts.lengths()
        # Between counting each user once, as recall does, and counting each event once.
        self._cumulative = np.sqrt((self._distinct - 1).clip(0)).cumsum()

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        histories = self._histories
        users = self._cumulative[:-1].searchsorted(random.random(size) * self._cumulative[-1], side="right")
        cuts = random.integers(1, self._distinct[users])
        split = None
        if self._whole and histories.timed:
            split = _keep_baskets(
                self._firsts.offsets, self._firsts.times, users, cuts, random.random(size) < self._whole
            )
        window = np.full((size, self._window), -1)
        ages = np.full(window.shape, UNKNOWN_AGE, np.float32)
        targets = np.full((size, self._targets), -1)
        offsets = np.append(0, cuts.cumsum())
        seen = np.empty(offsets[-1], np.int64)
        for row, user in enumerate(users):
            items, times = histories[user]
            if histories.timed:
                # The order of events that share a time means nothing, so each draw sees another.
                items = _shuffle_ties(items, times, random.random(len(items)))
            end = _cut(items, self._marks, seen[offsets[row] : offsets[row + 1]], targets[row])
            recent = slice(max(end - self._window, 0), end)
            window[row, recent.start - end :] = items[recent]
            if histories.timed:
                ages[row, recent.start - end :] = (times[end - 1] - times[recent]) / DAY
        ages[random.random(size) < _HIDE_TIMES] = UNKNOWN_AGE
        return Batch(window, ages, seen, offsets, targets, split=split)


@njit(cache=True)
def _keep_baskets(
    offsets: np.ndarray, times: np.ndarray, users: np.ndarray, cuts: np.ndarray, moved: np.ndarray
) -> np.ndarray:
    """Move some cuts to the start of their basket, or the end of a first one, and mark those that split one."""
    split = np.zeros(len(users), np.float32)
    for row, user in enumerate(users):
        own = times[offsets[user] : offsets[user + 1]]
        edge = np.searchsorted(own, own[cuts[row]]) or np.searchsorted(own, own[0], side="right")
        if moved[row] and edge < len(own):
            cuts[row] = edge
        split[row] = own[cuts[row]] == own[cuts[row] - 1]
    return split


@njit(cache=True)
def _shuffle_ties(items: np.ndarray, times: np.ndarray, noise: np.ndarray) -> np.ndarray:
    items = items.copy()
    first = 0
    for event in range(len(items)):
        if times[event] != times[first]:
            first = event
        other = first + int(noise[event] * (event - first + 1))
        items[event], items[other] = items[other], items[event]
    return items


@njit(cache=True)
def _cut(items: np.ndarray, marks: np.ndarray, seen: np.ndarray, targets: np.ndarray) -> int:
    """Fill `seen` and then `targets` with the distinct items in order. Returns the first target's event."""
    found, end = 0, 0
    for event, item in enumerate(items):
        if marks[item]:
            continue
        marks[item] = True
        if found < len(seen):
            seen[found] = item
        elif found - len(seen) < len(targets):
            targets[found - len(seen)] = item
        if found == len(seen):
            end = event
        found += 1
    marks[items] = False
    return end
