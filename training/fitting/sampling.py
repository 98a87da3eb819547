"""Training examples: histories cut at a random event."""

import math

import numpy as np

from retrieval.errors import DataError
from retrieval.kernels import DAY, UNKNOWN_AGE
from retrieval.kernels.caching import compiled
from retrieval.model.catalogue import Histories
from training.fitting.contrasts import Contrasts
from training.models.base import Batch
from training.settings import Aims

# So that a history which comes without times is familiar to the model.
_HIDE_TIMES = 0.1
# Where only some types are targets, this share of the examples asks for any event. Purchases alone are few.
_ANY_EVENT = 0.5
# With trends, this share of the cuts leans to the end of the log, whose items are the ones that will be served.
_RECENT = 0.5


class _Cuts:
    """Where histories can be cut so that a wanted item follows. A cut counts the distinct items before it."""

    def __init__(self, firsts: Histories, wanted: np.ndarray, aims: Aims, newest: float) -> None:
        owners, last = firsts.owners(), np.full(len(firsts), -1)
        np.maximum.at(last, owners[wanted], np.flatnonzero(wanted))
        # Whether a cut can come after each event.
        usable = np.arange(len(owners)) < last[owners]
        if aims.gap:
            usable &= firsts.times <= firsts.times[last[owners]] - aims.gap
        if not usable.any():
            way_out = "Give a shorter --gap." if aims.gap else "Name more types with --target."
            raise DataError(f"No history is followed by a new target item, so there is nothing to learn. {way_out}")
        self._offsets, self._counts = firsts.offsets, np.bincount(owners[usable], minlength=len(firsts))
        # Between counting each user once, as recall does, and counting each event once.
        self._cumulative = np.sqrt(self._counts).cumsum()
        events = np.flatnonzero(usable & (aims.trending or (newest > 0 and firsts.timed)))
        self._newest = events[np.argsort(-firsts.times[events + 1], kind="stable")]
        if newest:
            self._newest = self._newest[: math.ceil(2 * newest * len(events))]

    def draw(self, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        users = self._cumulative[:-1].searchsorted(random.random(size) * self._cumulative[-1], side="right")
        cuts = random.integers(1, self._counts[users] + 1)
        if len(self._newest):
            recent = random.random(size) < _RECENT
            events = self._newest[(random.random(recent.sum()) ** 2 * len(self._newest)).astype(int)]
            users[recent] = self._offsets.searchsorted(events, side="right") - 1
            cuts[recent] = events + 1 - self._offsets[users[recent]]
        return users, cuts


class Sampler:
    def __init__(
        self,
        histories: Histories,
        item_count: int,
        window: int,
        targets: int,
        whole: float = 0,
        aims: Aims = Aims(),
        newest: float = 0,
        older: int = 0,
    ) -> None:
        """`whole` is the share of cuts that move to the edge of their basket, where it has one inside the history.

        `newest` is the share of the events that an earlier run lacks, to which half of the cuts then lean.
        `older` places of a long history's window are spread over its earlier events.
        """
        self._histories, known = histories, histories.event_types
        self._window, self._targets, self._whole, self._gap = window, targets, whole, aims.gap
        self._older = older
        self._marks = np.zeros(item_count, bool)
        self._liked = histories.types < (known.liked if known else 1)
        is_first = histories.firsts(self._liked)
        self._firsts = histories.select(is_first)
        # Only targets may go by what came after a cut: an item that is rejected later is in the history until then.
        self._kept = self._leads = ~histories.rejected()
        self._any = self._aimed = _Cuts(self._firsts, self._kept[is_first], aims, newest)
        if known is not None and known.has_context:
            # Whether each event's item is, sooner or later, a target of its user.
            self._leads = np.isin(histories.pairs(), histories.pairs()[histories.is_target()])
            self._aimed = _Cuts(self._firsts, self._leads[is_first], aims, newest)
        self._contrasts = Contrasts(histories, self._firsts if aims.trending else None)

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        """A few rows short of `size`, now and then, where a gap or a type leaves a cut without targets or history."""
        while True:
            batch = self._draw(size, random)
            if (usable := (batch.targets[:, 0] >= 0) & (batch.window[:, -1] >= 0)).any():
                return batch if usable.all() else batch.only(usable)

    def _draw(self, size: int, random: np.random.Generator) -> Batch:
        histories, known = self._histories, self._histories.event_types
        (users, cuts), aimed = self._aimed.draw(size, random), np.ones(size, bool)
        if self._aimed is not self._any:
            aimed = random.random(size) >= _ANY_EVENT
            users[~aimed], cuts[~aimed] = self._any.draw(int(np.sum(~aimed)), random)
        split = None
        if self._whole and histories.timed:
            moved = random.random(size) < self._whole
            split = _keep_baskets(self._firsts.offsets, self._firsts.times, users, cuts, moved)
        # These two hold events, and -1.
        window, targets = np.full((size, self._window), -1), np.full((size, self._targets), -1)
        seen, timed, phases = [], histories.timed, random.random((size, self._older))
        for row, user in enumerate(users):
            events = np.arange(histories.offsets[user], histories.offsets[user + 1])
            times = histories.times[events]
            if timed:
                # The order of events that share a time means nothing, so each draw sees another.
                _shuffle_ties(events, times, self._liked, random.random(len(events)))
            items, liked = histories.items[events], self._liked[events]
            wanted = (self._leads if aimed[row] else self._kept)[events]
            end = _cut(events, items, times, liked, wanted, cuts[row], self._gap, self._marks, targets[row])
            seen.append(_before(events[:end], items[:end], liked[:end], self._marks, phases[row], window[row]))
        offsets = np.append(0, np.cumsum([len(own) for own in seen]))

        times = histories.times[window]
        ages = np.where((window >= 0) & timed, (times[:, -1:] - times) / DAY, UNKNOWN_AGE).astype(np.float32)
        ages[random.random(size) < _HIDE_TIMES] = UNKNOWN_AGE
        rows = [np.where(events >= 0, histories.items[events], -1).astype(np.int64) for events in (window, targets)]
        # A second set of codes tells the encoder that it is asked for any event.
        types = None
        if known is not None:
            types = (histories.types[window] * (window >= 0) + known.liked * ~aimed[:, None]).astype(np.int32)
        against = self._contrasts.draw(users, histories.times, targets, random)
        return Batch(rows[0], ages, np.concatenate(seen), offsets, rows[1], split=split, types=types, against=against)


@compiled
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


@compiled
def _shuffle_ties(events: np.ndarray, times: np.ndarray, liked: np.ndarray, noise: np.ndarray) -> None:
    """No event passes a negative one, since the last event with an item decides whether it is rejected."""
    first = 0
    for place in range(len(events)):
        if times[place] != times[first] or not (liked[events[place]] and liked[events[first]]):
            first = place
        other = first + int(noise[place] * (place - first + 1))
        events[place], events[other] = events[other], events[place]


@compiled
def _cut(
    events: np.ndarray,
    items: np.ndarray,
    times: np.ndarray,
    liked: np.ndarray,
    wanted: np.ndarray,
    cut: int,
    gap: int,
    marks: np.ndarray,
    targets: np.ndarray,
) -> int:
    """The place of the first new item after `cut` distinct ones. `targets` is filled from there on."""
    found, end, filled = 0, 0, 0
    for place, item in enumerate(items):
        if marks[item] or not liked[place]:
            continue
        marks[item] = True
        if found >= cut:
            end = end or place
            if filled < len(targets) and wanted[place] and times[place] - times[end - 1] >= gap:
                targets[filled] = events[place]
                filled += 1
        found += 1
    marks[items] = False
    return end


@compiled
def _before(
    events: np.ndarray, items: np.ndarray, liked: np.ndarray, marks: np.ndarray, phases: np.ndarray, window: np.ndarray
) -> np.ndarray:
    """Fill `window` from the history as serving would have had it after these events, and return its distinct items.

    Where serving takes the middle event of each earlier stretch, this takes the one at its phase.
    """
    for place, item in enumerate(items):
        marks[item] = liked[place]
    kept = events[liked & marks[items]]
    count = min(len(kept), len(window))
    window[len(window) - count :] = kept[len(kept) - count :]
    for place, phase in enumerate(phases[: len(phases) * (len(kept) > count)]):
        window[place] = kept[int((place + phase) * (len(kept) - count + len(phases)) / len(phases))]
    seen, found = np.empty(len(kept), np.int64), 0
    for item in items:
        if marks[item]:
            seen[found], marks[item] = item, False
            found += 1
    return seen[:found]
