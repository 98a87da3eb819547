"""Training examples: histories cut at a random event."""

import numpy as np
from numba import njit

from retrieval.steps.lookup import UNKNOWN_AGE
from retrieval.storage.histories import DAY, Histories
from training.models.base import Batch

# So that a history which comes without times is familiar to the model.
_HIDE_TIMES = 0.1


class Sampler:
    def __init__(self, histories: Histories, item_count: int, window: int, targets: int) -> None:
        self._histories, self._window, self._targets = histories, window, targets
        self._marks = np.zeros(item_count, bool)
        self._distinct = np.bincount(histories.owners()[histories.firsts()], minlength=len(histories))
        # Between counting each user once, as recall does, and counting each event once.
        self._cumulative = np.sqrt((self._distinct - 1).clip(0)).cumsum()

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        histories = self._histories
        users = self._cumulative[:-1].searchsorted(random.random(size) * self._cumulative[-1], side="right")
        cuts = random.integers(1, self._distinct[users])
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
        return Batch(window, ages, seen, offsets, targets)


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
