"""The events that the model read for one query, with their ids and titles, for names, reasons and headings."""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, dot, kernel
from retrieval.kernels.ward import units_of
from retrieval.pipeline.batch import Batch

# Two items are equally typical of their interest, and rounding should not choose between them.
_TIE = 1e-4


class Window(NamedTuple):
    """An *event* here is a place in the window, which is padded on the left."""

    rows: np.ndarray
    """`[window]`: catalogue rows, and -1 for padding."""
    membership: np.ndarray
    """`[interests, window]`"""
    units: np.ndarray
    """`[window, dim]`: the items' vectors at unit length."""
    ids: list[str]
    titles: list[str | None]
    behind: list[dict[str, str | None]]
    """For each interest, the titles of its events' items by their ids, newest first."""
    typical: list[int]
    """For each interest, the event that is nearest to its centre."""

    @classmethod
    def of(cls, batch: Batch, query: int) -> "Window":
        """Of the `query` at this place in the `batch`. It must have a history."""
        bundle = batch.snapshot.bundle
        rows = batch.interests.windows[query]
        membership = batch.interests.membership[batch.interests.span(query)]
        padding = max(len(rows) - len(batch.histories.each[query].items), 0)
        ids = [""] * padding + bundle.catalogue.ids.take(rows[padding:])
        titles = [None] * padding + bundle.catalogue.titles.take(rows[padding:])
        units = units_of(bundle.index.vectors, rows, bundle.spec.dim)
        behind = _items_behind(membership, ids, titles)
        return cls(rows, membership, units, ids, titles, behind, _most_typical(units, membership).tolist())

    def example(self, interest: int) -> int:
        """An interest's most typical event, or its newest with a title if that one has none."""
        event = self.typical[interest]
        if self.titles[event] is not None:
            return event
        (members,) = self.membership[interest].nonzero()
        return next((other for other in members[::-1].tolist() if self.titles[other] is not None), event)


def _items_behind(membership: np.ndarray, ids: list[str], titles: list[str | None]) -> list[dict[str, str | None]]:
    behind: list[dict[str, str | None]] = [{} for _ in range(len(membership))]
    # numpy finds the places in a flat mask several times as quickly as in a table of floats.
    (places,) = (membership.ravel() > 0).nonzero()
    for place in reversed(places.tolist()):
        interest, event = divmod(place, len(ids))
        behind[interest][ids[event]] = titles[event]
    return behind


@kernel
def _most_typical(units: Array, membership: Array) -> Array:
    """`[interests]`: of each one's events, the newest of those nearest to its centre."""
    centres = np.zeros((len(membership), units.shape[1]), np.float32)
    typical = np.zeros(len(membership), np.int64)
    for interest, members in enumerate(membership):
        for event in range(len(members)):
            if members[event] > 0:
                for column in range(units.shape[1]):
                    centres[interest, column] += units[event, column]
        best = -np.inf
        for event in range(len(members) - 1, -1, -1):
            if members[event] > 0:
                nearness = dot(units, event, centres, interest)
                if nearness > best + _TIE:
                    typical[interest] = event
                    best = nearness
    return typical
