"""Everything that a model learns from."""

from dataclasses import dataclass

import numpy as np

from retrieval.storage.catalogue import Catalogue
from retrieval.storage.histories import Histories


@dataclass(frozen=True)
class Dataset:
    catalogue: Catalogue
    histories: Histories
    features: np.ndarray | None = None
    """Given item vectors `[items, width]`."""

    def typical_history(self) -> float:
        """The median number of distinct items among the users who have any."""
        counts = np.bincount(self.histories.owners()[self.histories.firsts()])
        return float(np.median(counts[counts > 0]))

    def arrays(self) -> list[np.ndarray]:
        """What a fit depends on."""
        histories = self.histories
        given = [] if self.features is None else [self.features]
        return [histories.offsets, histories.items, histories.times, *given]
