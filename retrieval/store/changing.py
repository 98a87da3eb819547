"""Writing changes: withdrawals, forgotten users, merged guests and updates of items.

A change is dated after the one that it follows, whatever the writers' clocks say.

A `Change` has a kind, a key, a time and a value. The key is the id of the item or the user. In a mark, the value `1`
hides it, a merged guest has the id that they were merged into, and empty text undoes either. The *journal* is a file in
which this machine notes the marks too, so that they outlast a loss of the store.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec

from retrieval.errors import DataError
from retrieval.store import journal
from retrieval.store.backend import (
    Assumed,
    Backend,
    Change,
    Field,
    Versions,
    events_of,
    fields_of,
    item_update,
    wall_clock,
)
from retrieval.store.merges import Merges, way_from

MAX_NAMES = 500
"""How many names the fields of all the items in a store may have between them."""
NAMES = "names"
"""The key under which the store lists the names of its items' fields, as JSON."""


def set_withdrawn(store: Backend, items: Sequence[str], withdrawn: bool) -> int:
    """Withdraw these distinct items, or restore them. Returns for how many of them that is a change."""
    value = "1" if withdrawn else ""
    before = store.changes_to("withdrawn", items)
    was_withdrawn = {item for item, mark in before.items() if mark.value}
    now = wall_clock()
    # Even an item that this store never withdrew is restored, since it may have lost the withdrawal.
    changing = [item for item in items if item not in before or before[item].value != value]
    write_marks(store, [Change("withdrawn", item, _after(before.get(item), now), value) for item in changing])
    return len(items) - len(was_withdrawn) if withdrawn else len(was_withdrawn)


def forget(store: Backend, user: str) -> int:
    """Erase a user's events, and mark them as forgotten. Returns how many events that erased.

    The guests who were merged into them are forgotten too, and none of these ids stays merged.
    """
    merge_marks = {mark.key: mark for mark in store.changes(Versions(), ["merged"]).changes if mark.value}
    ids = Merges().with_marks(merge_marks.values()).with_guests(user)
    before = store.changes_to("forgotten", ids)
    now = wall_clock()
    marks = []
    for name in ids:
        time = _after(before.get(name), now)
        # The mark erases the events that arrived by its time, and another writer's clock may be ahead of this one's.
        for event in events_of(store, name):
            time = max(time, event.arrived)
        marks.append(Change("forgotten", name, time, "1"))
        if name in merge_marks:
            marks.append(Change("merged", name, _after(merge_marks[name], now), ""))
    return write_marks(store, marks)


def merge(store: Backend, source: str, into: str) -> bool:
    """Mark the guest `source` as the user `into`. Returns False if the two ids were one person's already."""

    def target_of(user: str) -> str | None:
        mark = store.changes_to("merged", [user]).get(user)
        return None if mark is None else mark.value

    # Merges lead from id to id, and the last one is the account that the person goes by.
    source_account = way_from(source, target_of)[-1]
    into_account = way_from(into, target_of)[-1]
    if source_account == into_account:
        return False
    before = store.changes_to("merged", [source]).get(source)
    if before is not None and before.value:
        raise DataError(
            f"{source!r:.60} was merged into another user, so nothing was changed. "
            "Give a visitor a new guest id when they sign out.",
            field="source",
        )
    write_marks(store, [Change("merged", source, _after(before, wall_clock()), into)])
    return True


def mark_pruned(store: Backend, handed_over: int) -> None:
    """Tell readers that events or updates are gone.

    `handed_over` is the time at which a fit read the store, if that fit's run has the only copy of them, and else 0.
    """
    before = store.changes_to("pruned", [""]).get("")
    write_marks(store, [Change("pruned", "", _after(before, wall_clock()), str(handed_over))])


def handed_over_at(store: Backend) -> int | None:
    """The time at which a fit read the store, if that fit's run now has the only copy of what was pruned.

    It is 0 if no run has such a copy, and None if the store has never been pruned.
    """
    mark = store.changes_to("pruned", [""]).get("")
    return None if mark is None else int(mark.value)


def write_marks(store: Backend, marks: Sequence[Change]) -> int:
    """Write marks to the store, and to this machine's journal of it. Returns how many events that erased."""
    versions, erased = store.change(marks)
    journal.append(store.journal, marks, versions)
    return erased


def update_items(store: Backend, items: Mapping[str, Mapping[str, str]]) -> tuple[int, Versions]:
    """Lay these fields over each item's earlier ones. Returns how many items that changed, and the new versions.

    A value that is sent again is dated anew, so that it goes over an items file that was written in between.
    """
    _claim_names(store, {name for texts in items.values() for name in texts})
    before = store.changes_to("item", list(items))
    now = wall_clock()
    updates = []
    changed = 0
    for item, texts in items.items():
        stored = before.get(item)
        time = _after(stored, now)
        updates.append(item_update(item, [Field(name, text, time) for name, text in texts.items()], time))
        if stored is None or not texts.items() <= texts_of(stored).items():
            changed += 1
    versions, _ = store.change(updates)
    return changed, versions


def texts_of(update: Change) -> dict[str, str]:
    """An updated item's text for each name, the newest last."""
    return {field.name: field.text for field in fields_of(update)}


def names_in(updates: Iterable[Change]) -> str:
    """The value of the key `NAMES`, for a store with these updates."""
    return _encoded({field.name for update in updates for field in fields_of(update)})


def recount_names(store: Backend) -> None:
    """Bring the key `NAMES` into line with the updates that the store has, after pruning or restoring."""
    before = store.values_of([NAMES]).get(NAMES, "")
    names = names_in(store.changes(Versions(), ["item"]).changes)
    # This adds no event, and sets the key only if no other writer has changed it meanwhile.
    store.append([], {NAMES: names}, Assumed({NAMES: before}, {}))


def _claim_names(store: Backend, names: set[str]) -> None:
    """Add these names of fields to the store's list, or raise if that would make more than `MAX_NAMES`.

    There is a limit because each name becomes a column in every reader and in every fit.
    """
    while True:
        before = store.values_of([NAMES]).get(NAMES, "")
        taken = set(msgspec.json.decode(before or "[]"))
        if names <= taken:
            return
        if len(taken | names) > MAX_NAMES:
            example = min(names - taken)
            raise DataError(
                f"The store's items may have {MAX_NAMES} attribute names between them, and with `{example:.40}` and "
                f"the other new ones they would have {len(taken | names):,}. Nothing was changed.",
                field=example,
            )
        # The write is refused if another writer has changed the key meanwhile, and the names are then checked again.
        if store.append([], {NAMES: _encoded(taken | names)}, Assumed({NAMES: before}, {})):
            return


def _encoded(names: Collection[str]) -> str:
    return msgspec.json.encode(sorted(names)).decode()


def _after(earlier: Change | None, now: int) -> int:
    """The time for a change that follows an `earlier` one: `now`, or just after that one if it is no earlier."""
    return now if earlier is None else max(now, earlier.time + 1)
