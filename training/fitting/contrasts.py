"""Hard negatives: items that an example's targets should beat, beyond a sample of the catalogue.

Those items are the example's *contrasts*. An *example* is one history that is cut in two, and its *targets* are the
events after the cut. A target's *contemporaries* are the items that anyone chose at about its time.
"""

import numpy as np

from retrieval.model.catalogue import Histories

_CONTRASTS_PER_EXAMPLE = 48
# An event's contemporaries are this share of the log on either side of it, and at least this many events.
_NEARBY_SHARE = 0.002
_FEWEST_NEARBY = 100


class Contrasts:
    """The items that a user rejected, and those that other users chose at about a target's time."""

    def __init__(self, histories: Histories, timeline: Histories | None) -> None:
        """Index the events that contrasts are drawn from.

        Args:
            histories: The training events, which hold the rejections.
            timeline: The events that can be a target's contemporaries. None draws no contemporaries.
        """
        is_rejected = histories.rejected()
        self._rejections = _Rejections(histories, is_rejected) if is_rejected.any() else None
        self._contemporaries = None if timeline is None else _Contemporaries(timeline)

    def draw(
        self, users: np.ndarray, times: np.ndarray, targets: np.ndarray, random: np.random.Generator
    ) -> np.ndarray | None:
        """Draw the contrasts of a batch.

        Args:
            users: `[batch]`, each example's user.
            times: `[events]`, the time of every training event.
            targets: `[batch, targets]`, each example's target events as places in `times`, padded with -1.
            random: The step's generator.

        Returns:
            `[batch, 48]` of catalogue rows, with -1 where nothing was drawn. None if the log has neither kind.
        """
        if self._contemporaries is None and self._rejections is None:
            return None
        contrasts = np.full((len(users), _CONTRASTS_PER_EXAMPLE), -1)
        open_to_rejections = contrasts
        if self._contemporaries is not None:
            self._contemporaries.fill(contrasts, times, targets, random)
            open_to_rejections = contrasts[:, ::2]  # A view, so rejections overwrite every other contemporary.
        if self._rejections is not None:
            self._rejections.fill(open_to_rejections, users, random)
        return contrasts


class _Contemporaries:
    """The items that were chosen at about the time of a target.

    Against the whole catalogue, a news model would learn when an article ran, which the trends know better. Against
    its contemporaries it has to learn whom the article suits.
    """

    def __init__(self, timeline: Histories) -> None:
        by_time = np.argsort(timeline.times, kind="stable")
        self._items = timeline.items[by_time]
        self._times = timeline.times[by_time]
        self._reach = max(int(_NEARBY_SHARE * len(by_time)), _FEWEST_NEARBY)

    def fill(self, contrasts: np.ndarray, times: np.ndarray, targets: np.ndarray, random: np.random.Generator) -> None:
        """Fill each place of `contrasts` `[batch, n]` with a contemporary of one of its example's targets."""
        # Targets are padded on the right, so an example's real ones are its first.
        target_counts = (targets >= 0).sum(axis=1, keepdims=True)
        target_slots = (random.random(contrasts.shape) * target_counts).astype(int)
        target_events = np.take_along_axis(targets, target_slots, axis=1)
        middles = self._times.searchsorted(times[target_events])
        starts = (middles - self._reach).clip(0)
        ends = (middles + self._reach).clip(max=len(self._items))
        contrasts[:] = self._items[random.integers(starts, ends)]


class _Rejections:
    """The items that each user rejected.

    A rejection counts as much as a liking. So if a user has one to every five likings, a fifth of their examples get
    rejected items as contrasts. If all did, that would push the model away from the taste that led to those items.
    """

    def __init__(self, histories: Histories, is_rejected: np.ndarray) -> None:
        self._rejected = histories.select(histories.firsts(is_rejected))
        self._liking_counts = histories.select(histories.firsts(~is_rejected)).lengths()

    def fill(self, contrasts: np.ndarray, users: np.ndarray, random: np.random.Generator) -> None:
        """Overwrite some rows of `contrasts` `[batch, n]` with items that the row's user rejected."""
        starts = self._rejected.offsets[users, None]
        rejection_counts = self._rejected.offsets[users + 1, None] - starts
        places = starts + (random.random(contrasts.shape) * rejection_counts).astype(int)
        # A user without rejections may point past the end, but never meets what is read there.
        rejected_items = self._rejected.items.take(places, mode="clip")
        liking_counts = self._liking_counts[users, None]
        # This holds with the chance `rejections / likings`, written without a division.
        meets_rejections = random.random(rejection_counts.shape) * liking_counts < rejection_counts
        np.copyto(contrasts, rejected_items, where=meets_rejections)
