"""What goes with the items of a query's `about`, such as a product page's product or a basket."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels import NO_TIME, directions, leading, read_only
from retrieval.model.catalogue import Lists
from retrieval.signals.followers import Followers
from retrieval.signals.protocol import NOTHING, Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch


@dataclass(frozen=True)
class About(Signal):
    """Its columns are an item's cosine to the nearest of `about`, how it follows them, and its cosine to the user's."""

    name = "about"
    fixed_gains = MappingProxyType({"likeness": 6.0, "followers": 12.0, "taste": 6.0})

    followers: Followers | None

    @classmethod
    def count(cls, bundle: Bundle) -> Self:
        followers = bundle.stored.get(Followers.name)
        return cls(followers if isinstance(followers, Followers) else None)

    @property
    def columns(self) -> tuple[str, ...]:
        return "likeness", "followers", "taste"

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        if self.followers is None or not batch.histories.options.about:
            return NOTHING
        pairs = [NOTHING.pairs]
        for query, about in about_rows(batch).items():
            if wanted.depths[query]:
                rows = self.followers.rows[about[about < len(self.followers.rows)]].ravel()
                rows = read_only(rows[rows >= 0], np.int64)
                pairs.append(query << 32 | leading(wanted.gate, query, rows, len(rows)))
        return Proposal(np.concatenate(pairs))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray | None:
        if not batch.histories.options.about:
            return None
        bundle = batch.snapshot.bundle
        values = np.zeros((len(candidates.vectors), len(self.columns)), np.float32)
        for query, about in about_rows(batch).items():
            span = slice(candidates.rows.offsets[query], candidates.rows.offsets[query + 1])
            units = directions(candidates.vectors[span], bundle.spec.dim)
            # The items of `about` are the history's newest events.
            events = batch.histories.items[query][-bundle.spec.window - len(about) :]
            event_units = directions(bundle.index.vectors.take(events, axis=0), bundle.spec.dim)
            earlier_units = event_units[: -len(about)]
            values[span, 0] = (event_units[-len(about) :] @ units.T).max(axis=0)
            if self.followers is not None:
                rows = Lists.of([candidates.rows[query]])
                times = np.full(len(about), NO_TIME)
                values[span, 1] = self.followers.pointed_at(rows, Lists.of([about], np.int32), times, False)[:, 1]
            if len(earlier_units):
                values[span, 2] = units @ earlier_units.mean(axis=0)
        return values


def about_rows(batch: Batch) -> dict[int, np.ndarray]:
    """For each query that names a known item in `about`, the rows of those."""
    ids = batch.snapshot.bundle.catalogue.ids
    histories = batch.histories
    found = {query: ids.find(histories.queries[query].about) for query in histories.options.about}
    return {query: rows[rows >= 0] for query, rows in found.items() if (rows >= 0).any()}
