"""What the later steps hand to one another. Each type holds a whole batch, and one query is a batch of one."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import Lists
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.weigh import InterestBatch
from retrieval.signals import SIGNALS

GROUPS = tuple(sorted(kind.group for kind in SIGNALS if kind.group is not None))
"""What lists items beside the interests: `repeat` and `trending`. A query with n interests numbers these from n."""


class Batch(NamedTuple):
    """Some queries, once the networks have run."""

    snapshot: Snapshot
    """The bundle with the store laid over it, which all the queries read."""
    histories: HistoryBatch
    """The queries, with their events and options."""
    interests: InterestBatch
    """Each query's interests, with their vectors and weights."""


class Pool(NamedTuple):
    """Each query's candidates."""

    rows: Lists
    """Each query's catalogue rows, which are distinct and in ascending order."""
    claims: Mapping[str, np.ndarray] = {}
    """For each of `GROUPS`, the candidates to be listed under it, each packed as `query << 32 | row`."""


class Scored(NamedTuple):
    """Each query's scored candidates. The arrays have an entry for each of `rows.values`."""

    rows: Lists
    """Each query's candidates, as catalogue rows."""
    scores: np.ndarray
    """The sum of the signals' terms and any boosts. It has no leaning in it."""
    owners: np.ndarray
    """For each candidate, the number within its query of the interest that suits it best, or of its group."""
    leanings: np.ndarray
    """`[candidates, interests]`: what is added to a candidate's score if that interest takes it.

    It has no columns where a candidate can be taken only by its owner, as in HieRec.
    """
    values: dict[str, np.ndarray]
    """Each signal's values `[candidates, columns]`, by the signal's name."""
    followed: np.ndarray
    """What the signal `followers` has added to each score. Reasons share that out between the events."""
    cases: np.ndarray
    """Which gains each candidate was scored with: `USUAL`, `OWN` or `NO_HISTORY`, from `kernels.sums`."""

    @property
    def has_leanings(self) -> bool:
        """Whether any interest may take any candidate, as in MIP."""
        return self.leanings.shape[1] > 0


class Results(NamedTuple):
    """Each query's list of distinct rows, with the interest or group that supplied each item.

    An item's score here includes its leaning towards that interest. Such a score is also called an *affinity*.
    """

    batch: Batch
    rows: Lists
    scores: np.ndarray
    """Each listed item's affinity, beside `rows.values`."""
    owners: np.ndarray
    """For each listed item, the number within its query of the interest or group that lists it."""
    followed: np.ndarray
    """What the signal `followers` has added to each score."""
    notes: Mapping[int, list[str]] = {}
    """By the query's number, sentences to add to its answer's notes."""

    def slots(self, query: int) -> "Slots":
        """One query's list."""
        span = slice(self.rows.offsets.item(query), self.rows.offsets.item(query + 1))
        return Slots(self.rows.values[span], self.scores[span], self.owners[span], self.followed[span])


class Slots(NamedTuple):
    """A part of one query's list. A *slot* is one position in it, and the fields are as in `Results`."""

    rows: np.ndarray
    scores: np.ndarray
    owners: np.ndarray
    followed: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Slots"]) -> "Slots":
        """These `parts`, end to end."""
        if len(parts) == 1:
            return parts[0]
        # Field by field. `_NO_SLOTS` gives each field its type even where there are no parts.
        return cls._make(map(np.concatenate, zip(_NO_SLOTS, *parts, strict=True)))

    def at(self, places: np.ndarray) -> "Slots":
        """The slots at these `places`."""
        return Slots(self.rows[places], self.scores[places], self.owners[places], self.followed[places])


_NO_SLOTS = Slots(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.float32))


def results_of(batch: Batch, lists: Sequence[Slots], notes: Mapping[int, list[str]]) -> Results:
    """Join `lists`, one for each query of the `batch`, into `Results`. `notes` are by the query's number."""
    slots = Slots.joined(lists)
    offsets = np.array([0, *accumulate(len(query_slots.rows) for query_slots in lists)])
    return Results(batch, Lists(offsets, slots.rows), slots.scores, slots.owners, slots.followed, notes)
