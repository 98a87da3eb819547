"""Whether an item has appeared since the user was last here. They have had their chance to choose an older one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels.basics import Array, kernel
from retrieval.kernels.events import appeared_after
from retrieval.signals.protocol import Candidates, Signal

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch


@dataclass(frozen=True)
class Novelty(Signal):
    """The signal that is 1 for an item whose first event came after the user's last event.

    It is used only with trends, whose hold-out is in time. Under any other, a user's own held-out events would date the
    items.
    """

    name = "novelty"

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        return cls() if bundle.plan.trending else None

    @property
    def columns(self) -> tuple[str, ...]:
        return ("since_last_event",)

    @property
    def is_live(self) -> bool:
        """Always true, since the snapshot's clock dates a new item by its first recorded event."""
        return True

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        histories = batch.histories
        rows = candidates.rows
        first_seen = batch.snapshot.clock.first_seen
        return _since_last_event(first_seen, histories.items.offsets, histories.times, rows.offsets, rows.values)


@kernel
def _since_last_event(
    first_seen: Array, offsets: Array, times: Array, candidate_offsets: Array, candidates: Array
) -> Array:
    """`[candidates, 1]`: 1 where the item's first event, in `first_seen`, came after its query's last event.

    Query `q` has events at `times[offsets[q]:offsets[q + 1]]`, and `candidate_offsets` part the `candidates` alike.
    """
    values = np.zeros((len(candidates), 1), np.float32)
    for query in range(len(offsets) - 1):
        if offsets[query] == offsets[query + 1]:
            continue
        last_time = times[offsets[query + 1] - 1]
        for candidate in range(candidate_offsets[query], candidate_offsets[query + 1]):
            values[candidate, 0] = appeared_after(first_seen, candidates[candidate], last_time)
    return values
