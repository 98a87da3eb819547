"""Removing what a store no longer needs, beside a service that is using it.

An event or an update can go once a fit has taken it in. If the fit's own files lacked it, the fit's run then has the
only copy, and it has been *handed over*. The store's `pruned` mark says when that fit read the store.

An event's *key* is a digest by which the store knows a retry of it. An *account* is the id that a person goes by, after
any merges. `hidden` has the store's marks.
"""

import time
from collections.abc import Sequence

import msgspec
import numpy as np

from retrieval.errors import StoreError
from retrieval.kernels import DAY
from retrieval.live.edits import says_nothing_new
from retrieval.live.naming import Naming
from retrieval.live.user_events import held_as_merged, place
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import UNTYPED, EventTypes
from retrieval.store.backend import PAGE, Backend, Change, Event, Versions, pages, wall_clock
from retrieval.store.backups import Moved
from retrieval.store.changing import handed_over_at, mark_pruned, recount_names
from retrieval.store.hidden import Hidden, read_hidden

# For this long after an event was erased, a retry of it is still recognised as one.
_KEYS_KEPT = 90 * DAY
# Few enough that Redis, which does nothing else meanwhile, holds no query up for more than a few milliseconds.
_ERASED_AT_ONCE = 500


def prune(
    store: Backend, bundle: Bundle | None, *, in_bundle: bool, older_than: int | None, kept: Sequence[Bundle] = ()
) -> Moved:
    """Remove what the bundle has, if `in_bundle`, and the events that are `older_than` so many milliseconds.

    A rollback may bring back one of the `kept` bundles, so what any of those lacks does not count as in the bundle.
    All of a user's events on an item stay if one of them is negative.
    """
    hidden = read_hidden(store)
    now = wall_clock()
    bundles = [] if bundle is None else [bundle, *kept]
    rejected = _rejected_pairs(store, bundle, hidden)
    eraser = _Eraser(store, _handed_over(store, bundles))
    for events in pages(store, _ERASED_AT_ONCE):
        removable = np.zeros(len(events), bool)
        if older_than is not None:
            removable |= np.array([event.time for event in events]) < now - older_than
        if bundles and in_bundle:
            removable |= np.all([_is_in_bundle(each, events, hidden) for each in bundles], axis=0)
        removable &= np.array([(hidden.merges.account_of(event.user), event.item) not in rejected for event in events])
        eraser.erase([events[at] for at in np.flatnonzero(removable).tolist()], now)
    if bundles and in_bundle:
        updates = store.changes(Versions(), ["item"]).changes
        for each in bundles:
            updates = _updates_in_bundle(each, updates)
        eraser.drop(updates)
    # Old keys go a page at a time. A store without an id has never been written to, and must not be created here.
    while hidden.versions.id and store.drop_keys(now - _KEYS_KEPT) == PAGE:
        pass
    return eraser.finish()


class _Eraser:
    """Removes events and updates from a store, and counts them.

    It marks the store as pruned before anything goes, in case this process is killed, and again at the end.
    """

    def __init__(self, store: Backend, handed_over: int) -> None:
        self._store = store
        self._handed_over = handed_over
        self._events = 0
        self._items = 0

    def erase(self, events: Sequence[Event], now: int) -> None:
        if events:
            self._begin()
            started = time.monotonic()
            self._store.erase(events, now)
            self._events += len(events)
            time.sleep(time.monotonic() - started)  # Other writers get half of the store's time.

    def drop(self, updates: Sequence[Change]) -> None:
        for start in range(0, len(updates), _ERASED_AT_ONCE):
            some = updates[start : start + _ERASED_AT_ONCE]
            self._begin()
            self._store.drop_items(some)
            self._items += len(some)

    def finish(self) -> Moved:
        if self._items:
            recount_names(self._store)
        if self._events or self._items:
            mark_pruned(self._store, self._handed_over)
        return Moved(self._events, self._items)

    def _begin(self) -> None:
        if not self._events and not self._items:
            mark_pruned(self._store, self._handed_over)


def _handed_over(store: Backend, bundles: Sequence[Bundle]) -> int:
    """The time of handing over that the `pruned` mark is to hold after a prune against these bundles.

    That is when the oldest of their fits read the store, if its run keeps something that its files lacked, and else 0.
    The present value stays if it is later than that read, if there is no bundle, or if a fit read no store.
    """
    before = handed_over_at(store) or 0
    reads = [bundle.histories.store_read for bundle in bundles]
    if not reads or None in reads:
        return before
    oldest = min(read for read in reads if read is not None)
    if oldest.time < before:
        return before
    return oldest.time if oldest.run_keeps_some else 0


def _rejected_pairs(store: Backend, bundle: Bundle | None, hidden: Hidden) -> set[tuple[str, str]]:
    """The pairs of an account and an item that have a negative event.

    All their events must stay, since those before and after a rejection decide whether it still holds.
    """
    # The event types of the bundle that the store is served with, as JSON, if they have been noted in the store.
    noted = store.event_types()
    if bundle is not None:
        types = bundle.histories.meanings
    else:
        types = msgspec.json.decode(noted or "null", type=EventTypes | None) or UNTYPED
    pairs = set()
    for events in pages(store):
        for event in events:
            if bundle is None and noted is None and not types.knows(event.type):
                raise StoreError(
                    f"Only the bundle can tell whether {event.type!r:.40} is negative. Name it with --bundle."
                )
            if types.code_of(event.type, event.quantity) >= types.first_negative:
                pairs.add((hidden.merges.account_of(event.user), event.item))
    return pairs


def _is_in_bundle(bundle: Bundle, events: Sequence[Event], hidden: Hidden) -> np.ndarray:
    """`[events]`: whether the bundle serves each of these stored events, so that the store's copy can go."""
    # A forgotten user's history in the bundle is hidden, so the store's copy is the one that is served.
    forgotten = np.array([hidden.hides("forgotten", event.user) for event in events])
    in_bundle = place(bundle, events).in_bundle & ~forgotten
    in_bundle |= held_as_merged(bundle, events, hidden)
    read = bundle.histories.store_read
    if read is not None:  # An event that arrived after the fit may only look like one that the bundle has.
        in_bundle &= np.array([event.arrived for event in events]) <= read.time
    return in_bundle


def _updates_in_bundle(bundle: Bundle, updates: Sequence[Change]) -> list[Change]:
    """The updates that the bundle no longer needs: its fit had them, or its items file has overtaken them.

    An update that only export has folded in is still needed, since no run has it.
    """
    naming = Naming(bundle.catalogue)
    read = bundle.histories.store_read
    # `written` is when the bundle's items file was written.
    fitted_until = max(0 if read is None else read.time, bundle.catalogue.columns.written)
    rows = bundle.catalogue.ids.find([update.key for update in updates]).tolist()
    return [
        update
        for update, row in zip(updates, rows, strict=True)
        if update.time < fitted_until and says_nothing_new(naming, update, row)
    ]
