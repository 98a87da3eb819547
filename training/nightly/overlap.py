"""Which events tonight's log shares with an earlier run or bundle."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retrieval.model.catalogue import Catalogue, Histories
from retrieval.store.hidden import Hidden
from retrieval.support.plain import plain_id
from training.data.dataset import Dataset


@dataclass(frozen=True)
class Overlap:
    """Masks of what is new in tonight's log, and of what it still has of some earlier histories."""

    is_new: np.ndarray
    """`[tonight's events]`: whether the earlier histories lack each."""
    is_kept: np.ndarray
    """`[earlier events]`: whether tonight's log still has each."""
    is_forgotten: np.ndarray
    """`[earlier events]`: whether its user has been forgotten."""

    @classmethod
    def of(cls, tonight: Dataset, catalogue: Catalogue, earlier: Histories, hidden: Hidden) -> Self:
        """Match tonight's events with earlier ones.

        Args:
            tonight: Tonight's log.
            catalogue: The items that the earlier events refer to.
            earlier: The histories of the earlier run or bundle.
            hidden: The users that the store has forgotten or merged.
        """
        histories = tonight.histories
        ids, senders = _senders(earlier)
        is_forgotten = np.array([hidden.hides("forgotten", user) for user in ids], bool)[senders]
        # The earlier events by tonight's rows. A guest who has since been merged has their account's row.
        users = histories.users.find([hidden.id_in_fit(user) for user in ids])[senders]
        items = tonight.catalogue.ids.find(catalogue.ids.take())[earlier.items]
        is_kept = histories.holds(users, items, earlier.times, earlier.types)

        # To look tonight's events up among the shared ones, those are made into histories, by user and then by time.
        order = np.flatnonzero(is_kept)
        order = order[np.lexsort((earlier.times[order], users[order]))]
        shared = Histories.of(histories.users, users[order], items[order], earlier.times[order], earlier.types[order])
        is_new = ~shared.holds(histories.owners(), histories.items, histories.times, histories.types)
        return cls(is_new, is_kept, is_forgotten)


def _senders(histories: Histories) -> tuple[list[str], np.ndarray]:
    """Return the plain ids of the users and their guests, and `[events]`: which of those ids each event came with.

    A plain id is as the store spells it, such as `12` for a log's `12.0`.
    """
    ids = [plain_id(user) for user in histories.users.take()]
    guests = histories.guests
    if guests is None:
        return ids, histories.owners()
    return ids + guests.ids.take(), np.where(guests.rows < 0, histories.owners(), len(ids) + guests.rows)


def after_all_seen(histories: Histories, is_new: np.ndarray) -> np.ndarray:
    """Return a mask of the events that follow all of their user's old events, which are those outside `is_new`.

    Only these are a future that a model could be asked to find.
    """
    owners = histories.owners()
    places = histories.places()
    last_seen = np.full(len(histories), -1)
    np.maximum.at(last_seen, owners[~is_new], places[~is_new])
    return places > last_seen[owners]
