"""The lift with which items that were added after training reach answers as often as the average item does."""

from __future__ import annotations

from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.signals.protocol import Candidates, Signal

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch


@dataclass(frozen=True)
class Newcomers(Signal):
    """The signal that adds a lift to the items that came after training.

    Export measures the lift, as a bias. The index holds new items with that bias, so that a search finds them.
    """

    name = "newcomers"
    fixed_gains = MappingProxyType({"lift": 1.0})

    @classmethod
    def count(cls, bundle: Bundle) -> Self:
        return cls()

    @property
    def columns(self) -> tuple[str, ...]:
        return ("lift",)

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray | None:
        bundle = batch.snapshot.bundle
        if bundle.intake is None or not bundle.has_newcomers:
            return None
        rows = candidates.rows
        # The rows from `intake.trained` on were added after training.
        is_lifted = (rows.values >= bundle.intake.trained) & batch.histories.options.has_history[rows.owners()]
        # A bias is a part of the network's score, so it takes the network's gain.
        lift = bundle.intake.lift * bundle.plan.gains.of_network
        return np.where(is_lifted, lift, 0).astype(np.float32)[:, None]
