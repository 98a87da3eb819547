"""What a store hides, kept so that it stays hidden when the store is out of reach or has lost it.

Marks come from two places, the store and this machine's journal of it, and for each key the newest holds. A mark
that only the journal has is one that the store has lost.

The *journal* is a file to which this machine's writers and readers add the marks and the versions that they see. A
store's `Versions` have its `id`, which is empty until the first write, its counts of changes and events, a random
`stamp` from the last write of changes, and its *era*, which each restore raises. A mark with an empty value undoes an
earlier one, and a mark whose time is `NEVER` comes from a journal of format 1, which had no times.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from rpds import HashTrieMap

from retrieval.errors import StoreError
from retrieval.store import journal
from retrieval.store.backend import MARKS, NEVER, Backend, Change, Changes, Kind, Versions
from retrieval.store.merges import Merges

Key: TypeAlias = tuple[Kind, str]
"""A mark's kind, and the id of its item or user. The one mark of the kind `pruned` has an empty id."""
# A journal is rewritten when it has this many entries more than twice what it needs.
_SPARE_ENTRIES = 1000


@dataclass(frozen=True)
class Hidden:
    """A store's marks as one reader knows them, and whether the store has lost writes.

    It never changes. `caught_up` gives the next one, which shares all that has stayed the same.
    """

    marks: HashTrieMap[Key, Change] = field(default_factory=HashTrieMap)
    """The newest mark of each kind and key."""
    unconfirmed: dict[Key, Change] = field(default_factory=dict)
    """The marks that are known here, from the journal or an earlier read, and that the store has not shown."""
    versions: Versions = field(default_factory=Versions)
    """The store's versions when its marks were last read."""
    furthest: Versions = field(default_factory=Versions)
    """How far the store is known to have come."""
    went_back: bool = False
    """Whether the store has been seen at versions behind `furthest`, since it was last restored."""
    position: journal.Position | None = None
    """How far the journal has been read. None before the first read."""
    whole_reads: int = 0
    """How often the store had to be read from its start again, after the first time."""
    merges: Merges = field(default_factory=Merges)
    """Which ids are one person's, by the marks of merged guests."""

    def hides(self, kind: Kind, key: str) -> bool:
        """Whether this item is withdrawn, or this user forgotten."""
        mark = self.marks.get((kind, key))
        return mark is not None and mark.value != ""

    def forgotten_at(self, user: str) -> int:
        """When this user was last forgotten, or `NEVER`."""
        mark = self.marks.get(("forgotten", user))
        return NEVER if mark is None else mark.time

    def ids_in_bundle(self, user: str) -> list[str]:
        """The ids whose histories in a bundle are this user's: theirs and their guests', but for the forgotten."""
        return [name for name in self.merges.ids_of(user) if not self.hides("forgotten", name)]

    def id_in_fit(self, user: str) -> str:
        """The id under which a fit has this user's events.

        That is their account, the id at the end of their merges, unless either id was once forgotten. Every bundle
        hides what it has from such an id.
        """
        account = self.merges.account_of(user)
        is_hidden = self.hides("forgotten", user) or self.hides("forgotten", account)
        return user if is_hidden else account

    def all_of(self, kind: Kind) -> list[str]:
        """The ids of all the withdrawn items, or of all the forgotten users."""
        return [mark.key for mark in self.marks.values() if mark.kind == kind and mark.value]

    @property
    def hides_anything(self) -> bool:
        """Whether the store has ever withdrawn an item, or forgotten or merged a user."""
        pruning_marks = 1 if ("pruned", "") in self.marks else 0
        return len(self.marks) > pruning_marks

    @property
    def edition(self) -> tuple[int, int]:
        """A value that changes when events or updates that were read earlier may be gone, as after a prune."""
        pruned = self.marks.get(("pruned", ""))
        return self.whole_reads, 0 if pruned is None else pruned.time

    def loss(self, store: Backend) -> str | None:
        """What to say if the store has come back empty or older. None if it has not."""
        if not self.unconfirmed and not self.went_back:
            return None
        return (
            f"The store at {store.name} has lost writes: it is empty or older than it was. "
            f"What it hid stays hidden here, by {store.journal}. "
            "Run `retrieval-client store restore`, with a backup if there is one."
        )

    def is_current(self, store: Backend, versions: Versions | None) -> bool:
        """Whether neither the store nor the journal has a new mark. `versions` is None for a store out of reach."""
        if versions is not None and versions.stamp != self.versions.stamp:
            return False
        return journal.end_of(store.journal) == self.position

    def caught_up(self, store: Backend, *, reachable: bool = True) -> tuple[Hidden, list[Change]]:
        """Read what is new in the journal and, if it is `reachable`, in the store.

        Returns the next `Hidden`, and the marks that have changed.

        The journal is read first, so that it is ahead of the store only if the store has lost something.
        """
        notes = journal.read(store.journal, self.position or journal.Position())
        hidden, noted = self._with_notes(notes)
        if not reachable:
            return hidden, noted
        hidden, stored = hidden._with_changes(store.changes(self.versions, MARKS))
        journal_is_empty = not notes.position.length
        is_new_era = hidden.furthest.era > self.furthest.era
        if hidden.versions.id and (stored or journal_is_empty or is_new_era):
            journal.append(store.journal, [mark for mark in stored if mark.time != NEVER], hidden.furthest)
        entries = len(notes.marks) + len(notes.versions)
        is_first_read = self.position is None  # Only then do the notes cover the whole journal.
        if is_first_read and entries > 2 * len(hidden.marks) + _SPARE_ENTRIES:
            journal.rewrite(store.journal, list(hidden.marks.values()), hidden.furthest)
        return hidden, noted + stored

    def _with_notes(self, notes: journal.Notes) -> tuple[Hidden, list[Change]]:
        """Take in the journal's notes, whose new marks are unconfirmed. Returns the next `Hidden`, and those marks."""
        newer = self._newer(notes.marks)
        furthest = self.furthest
        for versions in notes.versions:
            furthest = _further(furthest, versions)
        hidden = replace(
            self,
            marks=self.marks.update(newer),
            merges=self.merges.with_marks(newer.values()),
            unconfirmed=self.unconfirmed | newer,
            furthest=furthest,
            position=notes.position,
        )
        return hidden, list(newer.values())

    def _with_changes(self, latest: Changes) -> tuple[Hidden, list[Change]]:
        """Take in the store's marks, which confirm known ones. Returns the next `Hidden`, and the changed marks."""
        versions = latest.versions
        # A read from the store's start has all its marks, so it must confirm every known one anew.
        unconfirmed = dict(self.marks.items()) if latest.whole else self.unconfirmed.copy()
        for mark in latest.changes:
            doubted = unconfirmed.get((mark.kind, mark.key))
            if doubted is not None and mark.time >= doubted.time:
                del unconfirmed[mark.kind, mark.key]
        newer = self._newer(latest.changes)
        if versions.id:
            # A journal of format 1 has no times to tell a stale mark by, so a store that has any content overrules it.
            newer |= {key: mark._replace(value="") for key, mark in unconfirmed.items() if mark.time == NEVER}
        was_restored = versions.era > self.versions.era
        hidden = replace(
            self,
            marks=self.marks.update(newer),
            merges=self.merges.with_marks(newer.values()),
            # A mark with an empty value hides nothing, so its absence from the store is not reported as a loss.
            unconfirmed={key: mark for key, mark in unconfirmed.items() if mark.value and key not in newer},
            versions=versions,
            furthest=_further(self.furthest, versions),
            went_back=falls_short(versions, self.furthest) or (self.went_back and not was_restored),
            whole_reads=self.whole_reads + (1 if latest.whole and self.versions.id else 0),
        )
        return hidden, list(newer.values())

    def _newer(self, marks: Iterable[Change]) -> dict[Key, Change]:
        """Those of these marks that are later than what is known of their keys."""
        newer: dict[Key, Change] = {}
        for mark in marks:
            key = mark.kind, mark.key
            known = newer.get(key) or self.marks.get(key)
            if known is None or mark.time > known.time:
                newer[key] = mark
        return newer


def read_hidden(store: Backend, *, insist: bool = True) -> Hidden:
    """All that a store hides now. With `insist`, a store that has lost writes is refused."""
    hidden, _ = Hidden().caught_up(store)
    loss = hidden.loss(store)
    if insist and loss is not None:
        raise StoreError(loss)
    return hidden


def falls_short(versions: Versions, earlier: Versions) -> bool:
    """Whether a store at these versions must have lost something that it had at the `earlier` ones."""
    if not earlier.id or versions.era > earlier.era:
        return False
    is_another = versions.era < earlier.era or versions.id != earlier.id
    return is_another or versions.changes < earlier.changes or versions.events < earlier.events


def _further(one: Versions, other: Versions) -> Versions:
    """The further of two versions: the one of the later era, or within one era the greater of each count.

    If `other` is of the same era but has another store's id, it is passed over.
    """
    if other.era > one.era or not one.id:
        return other
    if other.era < one.era or other.id != one.id:
        return one
    return one._replace(changes=max(one.changes, other.changes), events=max(one.events, other.events))
