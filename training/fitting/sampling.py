"""Training examples: histories cut at a random event, into a window for the encoder and the targets that follow.

Here an *event* is a place in the arrays of `Histories`, and an *item* is a row of the catalogue.

A *cut* is the count of distinct items before it. The *window* is the events before the cut that the encoder reads,
which are mostly the latest. An example's *contrasts* are its hard negatives: items that its user rejected, or that
others chose at the same time.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels import DAY, UNKNOWN_AGE
from retrieval.kernels.caching import compiled
from retrieval.model.catalogue import Histories, Lists
from training.fitting.contrasts import Contrasts
from training.fitting.cuts import Cuts, move_to_basket_edges, splits_basket
from training.models.base import Batch
from training.settings import Aims

# This share of the examples has its times hidden, so that a history without times is familiar to the model.
_UNTIMED_SHARE = 0.1
# Where only some types are targets, this share of the examples asks for any event. Purchases alone are few.
_ANY_EVENT_SHARE = 0.5


class _Log(NamedTuple):
    """The log as the kernels take it. User `u` has the events `offsets[u]:offsets[u + 1]`, and the rest go by event."""

    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray
    is_liked: np.ndarray
    """Whether the event's type is not negative."""
    is_accepted: np.ndarray
    """Whether its user has not rejected its item, which goes by their last event with it."""
    leads_to_target: np.ndarray
    """Whether its item is, sooner or later, a target of its user. If all likings are, it is `is_accepted`."""


class Sampler:
    """Draws batches of examples from a log."""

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
        """Find where the histories can be cut, or raise a `DataError` if none can.

        Args:
            histories: The events to learn from.
            item_count: The size of the catalogue.
            window: How many events before a cut the encoder reads.
            targets: How many new items after a cut an example asks for.
            whole: The share of cuts that move to the edge of their basket, where it has one inside the history.
            aims: Whether the log has trends.
            newest: The share of the events that an earlier run lacks. Half of the cuts then lean to the newest events.
            older: How many places of a long history's window are spread over its earlier events.
        """
        self._histories = histories
        self._window_length = window
        self._target_count = targets
        self._whole_basket_share = whole
        self._older_count = older
        # `[items]`: scratch space for the kernels, which is all False between calls.
        self._item_marks = np.zeros(item_count, bool)

        # Each mask is `[events]`. An event is liked unless its type is negative.
        event_types = histories.event_types
        # Negative types have the highest codes. In a log without types, every event has the code 0.
        self._is_liked = histories.types < (event_types.first_negative if event_types else 1)
        # Only the choice of targets uses this mask. An item that is rejected after a cut stays in that cut's past.
        self._is_accepted = ~histories.rejected()
        is_first = histories.firsts(self._is_liked)
        self._firsts = histories.select(is_first)

        self._cuts_for_any_event = Cuts(self._firsts, self._is_accepted[is_first], aims, newest)
        self._cuts_for_targets = self._cuts_for_any_event
        self._leads_to_target = self._is_accepted
        if event_types is not None and event_types.has_context:  # Some type is neither a target nor negative.
            self._leads_to_target = _leads_to_target(histories)
            self._cuts_for_targets = Cuts(self._firsts, self._leads_to_target[is_first], aims, newest)
        self._contrasts = Contrasts(histories, timeline=self._firsts if aims.trending else None)

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        """Draw a batch of `size` examples from the generator `random`.

        Now and then it is a few rows short, where an event's type leaves a cut without targets or without a past.
        It is never empty.
        """
        while True:
            batch = self._draw_unchecked(size, random)
            has_target = batch.targets[:, 0] >= 0  # Targets are padded with -1 on the right, and windows on the left.
            has_past = batch.window[:, -1] >= 0
            is_usable = has_target & has_past
            if is_usable.any():
                return batch if is_usable.all() else batch.only(is_usable)

    def _draw_unchecked(self, size: int, random: np.random.Generator) -> Batch:
        users, cuts, asks_for_any = self._draw_cuts(size, random)
        split = None
        if self._whole_basket_share and self._histories.timed:
            should_move = random.random(size) < self._whole_basket_share
            move_to_basket_edges(self._firsts.offsets, self._firsts.times, users, cuts, should_move)
            split = splits_basket(self._firsts, users, cuts).astype(np.float32)

        window_events, target_events, seen_items = self._cut_histories(users, cuts, asks_for_any, random)
        ages = self._ages(window_events)
        ages[random.random(size) < _UNTIMED_SHARE] = UNKNOWN_AGE
        contrasts = self._contrasts.draw(users, self._histories.times, target_events, random)
        return Batch(
            window=self._items_of(window_events),
            ages=ages,
            seen=seen_items.values,
            seen_offsets=seen_items.offsets,
            targets=self._items_of(target_events),
            split=split,
            types=self._type_codes(window_events, asks_for_any),
            against=contrasts,
        )

    def _draw_cuts(self, size: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each example's user, its cut, and whether it asks for any event and not only for targets. All `[size]`."""
        users, cuts = self._cuts_for_targets.draw(size, random)
        asks_for_any = np.zeros(size, bool)
        if self._cuts_for_targets is not self._cuts_for_any_event:
            asks_for_any = random.random(size) < _ANY_EVENT_SHARE
            other_users, other_cuts = self._cuts_for_any_event.draw(int(asks_for_any.sum()), random)
            users[asks_for_any] = other_users
            cuts[asks_for_any] = other_cuts
        return users, cuts, asks_for_any

    def _cut_histories(
        self, users: np.ndarray, cuts: np.ndarray, asks_for_any: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, Lists]:
        """Cut each user's history in two.

        Returns:
            The window's events `[batch, window]`, padded on the left with -1. The target events `[batch, targets]`,
            padded on the right with -1. For each example, the distinct items before its cut.
        """
        histories = self._histories
        log = _Log(
            histories.offsets,
            histories.items,
            histories.times,
            self._is_liked,
            self._is_accepted,
            self._leads_to_target,
        )
        window_events = np.full((len(users), self._window_length), -1)
        target_events = np.full((len(users), self._target_count), -1)
        # For each place of the window that goes to an older event, where in its stretch of the past that is taken.
        phases = random.random((len(users), self._older_count))
        event_count = int((histories.offsets[users + 1] - histories.offsets[users]).sum())
        # The order of events that share a time means nothing, so each draw sees another.
        noise = random.random(event_count if histories.timed else 0)
        seen_offsets, seen_items = _cut_all(
            log, users, cuts, asks_for_any, phases, noise, self._item_marks, window_events, target_events
        )
        return window_events, target_events, Lists(seen_offsets, seen_items)

    def _items_of(self, events: np.ndarray) -> np.ndarray:
        """The item of each event. Padding stays -1."""
        return np.where(events >= 0, self._histories.items[events], -1).astype(np.int64)

    def _ages(self, window_events: np.ndarray) -> np.ndarray:
        """`[batch, window]`: the days from each event to the last of its window."""
        if not self._histories.timed:
            return np.full(window_events.shape, UNKNOWN_AGE, np.float32)
        times = self._histories.times[window_events]
        days = (times[:, -1:] - times) / DAY
        return np.where(window_events >= 0, days, UNKNOWN_AGE).astype(np.float32)

    def _type_codes(self, window_events: np.ndarray, asks_for_any: np.ndarray) -> np.ndarray | None:
        """`[batch, window]`: each event's type, or None if the log has no types."""
        event_types = self._histories.event_types
        if event_types is None:
            return None
        codes = np.where(window_events >= 0, self._histories.types[window_events], 0).astype(np.int32)
        # A second set of codes tells the encoder that it is asked for any event.
        codes[asks_for_any] += event_types.first_negative
        return codes


def _leads_to_target(histories: Histories) -> np.ndarray:
    """`[events]`: whether the event's item is, sooner or later, a target of its user."""
    pairs = histories.pairs()
    return np.isin(pairs, pairs[histories.is_target()])


@compiled
def _cut_all(
    log: _Log,
    users: np.ndarray,
    cuts: np.ndarray,
    asks_for_any: np.ndarray,
    phases: np.ndarray,
    noise: np.ndarray,
    item_marks: np.ndarray,
    window_events: np.ndarray,
    target_events: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill `window_events` and `target_events`, as `Sampler._cut_histories` returns them.

    `noise` has a number for each event of the `users` in turn, or none if the log has no times.

    Returns:
        The offsets and the values of the lists of distinct items before each cut.
    """
    seen_offsets = np.zeros(len(users) + 1, np.int64)
    seen_items = np.empty(cuts.sum(), np.int64)
    noise_used = 0
    for row, user in enumerate(users):
        events = np.arange(log.offsets[user], log.offsets[user + 1])
        times = log.times[events]
        if len(noise):  # The log has times.
            _shuffle_ties(events, times, log.is_liked, noise[noise_used : noise_used + len(events)])
            noise_used += len(events)
        items = log.items[events]
        is_liked = log.is_liked[events]
        is_wanted = log.is_accepted[events] if asks_for_any[row] else log.leads_to_target[events]
        past_length = _fill_targets(target_events[row], events, items, is_liked, is_wanted, cuts[row], item_marks)
        past = slice(past_length)
        kept_events, kept_items = _without_rejected(events[past], items[past], is_liked[past], item_marks)
        _fill_window(window_events[row], kept_events, phases[row])
        seen_offsets[row + 1] = seen_offsets[row] + len(kept_items)
        for place, item in enumerate(kept_items):
            seen_items[seen_offsets[row] + place] = item
    return seen_offsets, seen_items[: seen_offsets[-1]]


@compiled
def _shuffle_ties(events: np.ndarray, times: np.ndarray, is_liked: np.ndarray, noise: np.ndarray) -> None:
    """Shuffle, in place, each run of one user's `events` that share a time.

    No event passes a negative one, since the last event with an item decides whether it is rejected. `times` and the
    uniform `noise` go with `events`, and `is_liked` covers the whole log.
    """
    run_start = 0
    for place in range(len(events)):
        same_time = times[place] == times[run_start]
        both_liked = is_liked[events[place]] and is_liked[events[run_start]]
        if not (same_time and both_liked):
            run_start = place
        # A Fisher-Yates shuffle: each event swaps with a random one of its run so far, itself included.
        other = run_start + int(noise[place] * (place - run_start + 1))
        events[place], events[other] = events[other], events[place]


@compiled
def _fill_targets(
    targets: np.ndarray,
    events: np.ndarray,
    items: np.ndarray,
    is_liked: np.ndarray,
    is_wanted: np.ndarray,
    cut: int,
    item_marks: np.ndarray,
) -> int:
    """Fill `targets` with the wanted events that bring a new item after the cut.

    `items`, `is_liked` and `is_wanted` go with one user's `events`.

    Returns:
        How many events are before the cut: all those up to the first new item after `cut` distinct ones.
    """
    distinct_count = 0
    past_length = 0
    target_count = 0
    for place, item in enumerate(items):
        if item_marks[item] or not is_liked[place]:
            continue
        item_marks[item] = True
        if distinct_count == cut:
            past_length = place
        if distinct_count >= cut and target_count < len(targets) and is_wanted[place]:
            targets[target_count] = events[place]
            target_count += 1
        distinct_count += 1
    item_marks[items] = False
    return past_length


@compiled
def _without_rejected(
    events: np.ndarray, items: np.ndarray, is_liked: np.ndarray, item_marks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A past as serving would have had it: without negative events, and without items whose last event is negative.

    `items` and `is_liked` go with one user's `events`.

    Returns:
        The events that are left, and their distinct items.
    """
    for place, item in enumerate(items):
        # An item's last event sets its mark last, so the marks end up on the items that are not rejected.
        item_marks[item] = is_liked[place]
    kept_events = events[is_liked & item_marks[items]]

    distinct_items = np.empty(len(kept_events), np.int64)
    distinct_count = 0
    for item in items:
        if item_marks[item]:
            item_marks[item] = False
            distinct_items[distinct_count] = item
            distinct_count += 1
    return kept_events, distinct_items[:distinct_count]


@compiled
def _fill_window(window: np.ndarray, past_events: np.ndarray, phases: np.ndarray) -> None:
    """Fill the end of `window` with the latest of `past_events`.

    If they do not all fit, the window's first `len(phases)` places go to the earlier events. Those are divided into
    equal stretches, and each stretch gives one event. Serving takes the middle one. This takes the one at the
    stretch's phase, from 0 to 1.
    """
    count = min(len(past_events), len(window))
    window[len(window) - count :] = past_events[len(past_events) - count :]
    if len(past_events) > count:
        earlier_count = len(past_events) - count + len(phases)
        for stretch, phase in enumerate(phases):
            window[stretch] = past_events[int((stretch + phase) * earlier_count / len(phases))]
