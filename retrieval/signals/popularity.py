"""How many users have had an item."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels.proposals import leading_pairs
from retrieval.signals.protocol import NOTHING, Candidates, Proposal, Signal, Wanted

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch


@dataclass(frozen=True)
class Popularity(Signal):
    """The signal that favours the items which many users have had."""

    name = "popularity"
    needs_history = False

    log_users: np.ndarray
    """`[items + 1]`: the log of one more than each item's users. The last, 0, is for items added since."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self:
        log_users = np.log1p(np.append(bundle.popularity, 0))
        return cls(log_users.astype(np.float32))

    @property
    def columns(self) -> tuple[str, ...]:
        return ("log_users",)

    def propose(self, batch: Batch, wanted: Wanted) -> Proposal:
        """The most popular items, for the queries without a history. With `--trending`, the trends propose instead."""
        bundle = batch.snapshot.bundle
        options = batch.histories.options
        if bundle.plan.trending or options.all_have_history:
            return NOTHING
        counts = np.where(options.has_history, 0, wanted.depths)
        # Query `q` gets the first `counts[q]` of the items that it may be given.
        return Proposal(leading_pairs(wanted.gate, bundle.counts.by_popularity, counts))

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        # A new item's row is clipped to the last entry.
        return self.log_users.take(candidates.rows.values, mode="clip").reshape(-1, 1)
