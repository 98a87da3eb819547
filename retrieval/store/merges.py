"""Which ids are one person's, since a guest was merged into a user.

A merge moves no event, because some of a guest's may be in a bundle or in the log. It is a mark that leads from the
guest's id to the user's, and whoever reads events joins them. The id at the end of those marks is the *account*.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from rpds import HashTrieMap, HashTrieSet

from retrieval.store.backend import Change

_NOBODY: HashTrieSet[str] = HashTrieSet()


@dataclass(frozen=True)
class Merges:
    """Which guests were merged into which users, with all ids in their plain form, 53.0 as 53. It never changes."""

    targets: HashTrieMap[str, str] = field(default_factory=HashTrieMap)
    """The id that each guest was merged into."""
    guests: HashTrieMap[str, HashTrieSet[str]] = field(default_factory=HashTrieMap)
    """For each id, the guests that were merged directly into it."""

    def with_marks(self, marks: Iterable[Change]) -> Merges:
        """The merges after these `marks`, which must be newer than those taken in. Other kinds are passed over."""
        targets = self.targets
        guests = self.guests
        for mark in marks:
            if mark.kind != "merged":
                continue
            # A mark's key is the guest. Its value is the id that they were merged into, or is empty to undo the merge.
            earlier_target = targets.get(mark.key)
            if earlier_target is not None:
                targets = targets.remove(mark.key)
                guests = guests.insert(earlier_target, guests[earlier_target].discard(mark.key))
            if mark.value:
                targets = targets.insert(mark.key, mark.value)
                guests = guests.insert(mark.value, guests.get(mark.value, _NOBODY).insert(mark.key))
        return Merges(targets, guests)

    def way_from(self, user: str) -> list[str]:
        """The ids from a `user` to their account, both included."""
        return way_from(user, self.targets.get)

    def account_of(self, user: str) -> str:
        """The id that a `user` goes by now, which is their own unless they were merged."""
        return self.way_from(user)[-1] if user in self.targets else user

    def ids_of(self, user: str) -> tuple[str, ...]:
        """All the ids of the person who has the id `user`. Their account comes first."""
        if user not in self.targets and user not in self.guests:
            return (user,)
        return self.with_guests(self.account_of(user))

    def with_guests(self, user: str) -> tuple[str, ...]:
        """The id `user`, the ids that were merged into it, those that were merged into them, and so on."""
        ids = [user]
        for target in ids:  # The list grows as it is read.
            # Each guest has one target, so only `user` could be reached twice, by a loop of merges.
            ids += sorted(self.guests.get(target, _NOBODY).discard(user))
        return tuple(ids)


def way_from(user: str, target_of: Callable[[str], str | None]) -> list[str]:
    """The ids from a `user` to their account, both included. `target_of` gives the id that one was merged into."""
    way = [user]
    target = target_of(user)
    while target and target not in way:
        way.append(target)
        target = target_of(target)
    if not target:
        return way
    # Two writers have merged two ids into each other at the same moment. The least id in the loop is the account.
    account = min(way[way.index(target) :])
    return way[: way.index(account) + 1]
