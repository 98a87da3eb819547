"""What a signal is, and what it is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np

from retrieval.kernels import Gate
from retrieval.model.catalogue import ItemSet, Lists

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

NO_PAIRS = np.empty(0, np.int64)


class Candidates(NamedTuple):
    """The items to be scored for a batch of queries. The arrays have an entry for each of `rows.values`."""

    rows: Lists
    """Each query's catalogue rows. A new item lies past the rows that were counted, in a history too.

    An unknown item is -1, and whatever values it gets are ignored.
    """
    vectors: np.ndarray
    """`[candidates, width]`: the items' vectors, as the model gives them."""
    log_probabilities: np.ndarray
    """The network's log-probability of each candidate, for its query's user."""


class Wanted(NamedTuple):
    """What some of a batch's queries may be offered."""

    items: ItemSet
    """The items that pass these queries' filters, before each query's own exclusions."""
    gate: Gate
    """What a kernel asks whether a query may have a row: it admits those `items` that the query does not exclude."""
    depths: np.ndarray
    """For each query of the batch, the length of list to fetch candidates for, or 0 if it wants nothing now."""


class Proposal(NamedTuple):
    """Candidates as pairs `query << 32 | row`, in any order."""

    pairs: np.ndarray
    claimed: np.ndarray = NO_PAIRS
    """The pairs that an answer lists under the signal's `group`, and not under an interest."""


NOTHING = Proposal(NO_PAIRS)


class Arrivals(NamedTuple):
    """Events that the store has recorded, and that count towards trends.

    Times are in epoch milliseconds of *active time*, which follows the clock only as fast as events arrive.
    """

    rows: np.ndarray
    """`[events]`: the events' items, in the order of arrival."""
    counted_at: np.ndarray
    """The time from which each event fades. It is before `arrived_at` for an event that was recorded late."""
    arrived_at: np.ndarray
    """The time at which each event arrived."""
    now: int
    """The time after all of them."""


@dataclass(frozen=True)
class Signal:
    """Something that is known of an item and a user, as a few columns of numbers. Each column has a learned gain.

    A subclass is a frozen dataclass, whose fields are its state. It needs a `name`, `count` and `values`.
    """

    name: ClassVar[str]
    stored_as: ClassVar[str | None] = None
    """If this is set, a fit does the counting, and keeps each field, which must be an array, in a file of this name.

    No other signal may have the name, nor any other array of a bundle, such as `items`, `events` or `traits`.
    If it is None, the signal is counted whenever a bundle is opened.
    """
    fixed_gains: ClassVar[Mapping[str, float] | None] = None
    """The gains by column, for a signal whose gains cannot be learned from held-out events."""
    never_negative: ClassVar[Sequence[str]] = ()
    """The columns whose gains must not be below 0."""
    group: ClassVar[str | None] = None
    """The kind of interest under which an answer lists the candidates that this signal claims."""
    needs_history: ClassVar[bool] = True
    """False if it has something to say to a user without any event, so that it gets gains for those too."""
    needs_events: ClassVar[bool] = True
    """False if it goes by an item's title or attributes, so that it counts when the lift of new items is measured."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        """The signal's state after the events in `bundle.histories`, or None if it has nothing to say of this log."""
        raise NotImplementedError

    @property
    def columns(self) -> Sequence[str]:
        """The names of its values."""
        return ("value",)

    @property
    def is_live(self) -> bool:
        """Whether its values depend on everyone's recorded events, so that a query must catch up with those."""
        return False

    def update(self, arrivals: Arrivals) -> Self:
        """Return the state of a live signal after these further events. It must not change `self`."""
        return self

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        """Candidates that the other signals might miss. Every one must pass `wanted.gate`."""
        return NOTHING

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray | None:
        """`[candidates, columns]` as float32, or None where all would be 0. No candidate may affect another's."""
        raise NotImplementedError
