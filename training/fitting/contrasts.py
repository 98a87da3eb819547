"""Items that an example's targets should beat, beyond a sample of the catalogue."""

import numpy as np

from retrieval.model.catalogue import Histories

_COUNT = 48
# An event's contemporaries are this share of the log on either side of it.
_NEARBY, _FEWEST_NEARBY = 0.002, 100


class Contrasts:
    """The items that a user rejected, and, given `timeline`, those that others chose at about a target's time.

    Against the whole catalogue, a news model would learn when an article ran, which the trends know better. Against
    its contemporaries it has to learn whom the article suits.

    A rejection counts as much as a liking, so a user with one to every five likings meets them in a fifth of their
    examples. In every example, they would push the model away from the taste that led the user to those items.
    """

    def __init__(self, histories: Histories, timeline: Histories | None) -> None:
        rejected = histories.rejected()
        self._rejected = None
        if rejected.any():
            self._rejected = histories.select(histories.firsts(rejected))
            self._likings = histories.select(histories.firsts(~rejected)).lengths()
        order = None if timeline is None else np.argsort(timeline.times, kind="stable")
        self._timeline = None if timeline is None else (timeline.items[order], timeline.times[order])

    def draw(
        self, users: np.ndarray, times: np.ndarray, targets: np.ndarray, random: np.random.Generator
    ) -> np.ndarray | None:
        """`[users, count]` of items and -1. `targets` are places in `times`, padded with -1."""
        if self._timeline is None and self._rejected is None:
            return None
        drawn = np.full((len(users), _COUNT), -1)
        if self._timeline is not None:
            items, moments = self._timeline
            slots = (random.random(drawn.shape) * (targets >= 0).sum(axis=1, keepdims=True)).astype(int)
            middles = moments.searchsorted(times[np.take_along_axis(targets, slots, 1)])
            reach = max(int(_NEARBY * len(items)), _FEWEST_NEARBY)
            drawn[:] = items[random.integers((middles - reach).clip(0), (middles + reach).clip(max=len(items)))]
        if self._rejected is not None:
            starts = self._rejected.offsets[users, None]
            counts = self._rejected.offsets[users + 1, None] - starts
            some = drawn[:, :: 1 if self._timeline is None else 2]
            places = starts + (random.random(some.shape) * counts).astype(int)
            met = random.random(counts.shape) * self._likings[users, None] < counts
            np.copyto(some, self._rejected.items.take(places, mode="clip"), where=met)
        return drawn
