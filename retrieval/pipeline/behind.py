"""The items behind each interest of a batch, with their ids and titles, for names, reasons and headings.

A history's *window* is those of its events that the encoder reads. Only those events are in interests, and here an
event's number is its position in the window.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, dot, kernel
from retrieval.kernels.ward import units_of
from retrieval.kernels.window import Clusters, newest_events
from retrieval.pipeline.batch import Batch

# Items whose nearness to their interest's centre differs by less than this tie, so that rounding does not choose.
_TIE = 1e-4


class Behind(NamedTuple):
    """Interest `i` has the distinct items at the *places* `offsets[i]:offsets[i + 1]`, newest first.

    The items of events that are in no interest, as under the option `about`, come after the last interest's items.
    """

    offsets: list[int]
    rows: np.ndarray
    """By place, the item's row in the catalogue. `ids` and `titles` go by place too."""
    ids: list[str]
    titles: list[str | None]
    typical: list[int]
    """For each interest, the place of the item that is nearest to its centre."""
    of_events: np.ndarray
    """`[queries, window]`: the place of each event's item, and -1 for padding."""
    units: np.ndarray
    """`[queries, window, dim]`: the vectors of the events' items at unit length."""

    @classmethod
    def of(cls, batch: Batch) -> "Behind":
        """Gather the items behind every interest of the `batch`."""
        bundle = batch.snapshot.bundle
        clusters = batch.interests.clusters
        offsets, rows, typical, of_events, units = _items_behind(clusters, bundle.index.vectors, bundle.spec.dim)
        ids = bundle.catalogue.ids.take(rows)
        titles = bundle.catalogue.titles.take(rows)
        return cls(offsets.tolist(), rows, ids, titles, typical.tolist(), of_events, units)

    def places(self, interest: int) -> range:
        """The places of the items behind the interest with this number in the batch."""
        return range(self.offsets[interest], self.offsets[interest + 1])

    def titles_of(self, interest: int) -> list[str | None]:
        """The titles of the items behind an interest."""
        return self.titles[self.offsets[interest] : self.offsets[interest + 1]]

    def example(self, interest: int) -> int:
        """The place of an interest's most typical item, or of its newest with a title if that one has none."""
        typical = self.typical[interest]
        if self.titles[typical] is None:
            for place in self.places(interest):
                if self.titles[place] is not None:
                    return place
        return typical


@kernel
def _items_behind(clusters: Clusters, vectors: Array, dim: int) -> tuple[Array, Array, Array, Array, Array]:
    """The fields `offsets`, `rows`, `typical`, `of_events` and `units` of `Behind`.

    `clusters` has each query's window of items, and a mask of the window for each interest. `vectors` has all the
    items' vectors, of which the first `dim` columns count.
    """
    membership = clusters.membership
    windows = clusters.windows
    units = units_of(vectors, windows.ravel(), dim).reshape(len(windows), windows.shape[1], dim)
    offsets = np.zeros(len(membership) + 1, np.int64)
    rows = np.empty(membership.size + windows.size, np.int64)
    typical = np.empty(len(membership), np.int64)
    of_events = np.full(windows.shape, -1, np.int64)
    count = 0
    for query, window in enumerate(windows):
        # For each event, the newest event that has the same item.
        newest = newest_events(window)
        # The place that each item was last given, kept under the number of the item's newest event.
        latest_places = np.full(len(window), -1, np.int64)
        for interest in range(clusters.offsets[query], clusters.offsets[query + 1]):
            events = _newest_first(membership[interest])
            for event in events:
                is_new_to_interest = latest_places[newest[event]] < offsets[interest]
                if is_new_to_interest:
                    latest_places[newest[event]] = count
                    rows[count] = window[event]
                    count += 1
                of_events[query, event] = latest_places[newest[event]]
            offsets[interest + 1] = count
            typical[interest] = of_events[query, _most_typical(units[query], events)]
    for query, window in enumerate(windows):
        for event, item in enumerate(window):
            is_in_no_interest = of_events[query, event] < 0
            if is_in_no_interest and item >= 0:  # Padding has the item -1.
                of_events[query, event] = count
                rows[count] = item
                count += 1
    return offsets, rows[:count], typical, of_events, units


@kernel
def _newest_first(members: Array) -> Array:
    """The numbers of the events in the mask `members`, newest first."""
    events = np.empty(len(members), np.int64)
    count = 0
    for event in range(len(members) - 1, -1, -1):
        events[count] = event  # It is overwritten unless it is a member, which saves a branch.
        count += members[event] > 0
    return events[:count]


@kernel
def _most_typical(units: Array, events: Array) -> int:
    """The one of these `events` that is nearest to their centre. In a tie, it is the first."""
    centre = np.zeros((1, units.shape[1]), np.float32)
    for event in events:
        for column in range(units.shape[1]):
            centre[0, column] += units[event, column]
    typical = events[0]
    best = -np.inf
    for event in events:
        nearness = dot(units, event, centre, 0)
        if nearness > best + _TIE:
            typical = event
            best = nearness
    return typical
