"""Everything that a model learns from."""

from dataclasses import dataclass

import numpy as np

from retrieval.storage.catalogue import Catalogue
from retrieval.storage.histories import Histories
from training.settings import Profile


@dataclass(frozen=True)
class Dataset:
    catalogue: Catalogue
    histories: Histories
    features: np.ndarray | None = None
    """Given item vectors `[items, width]`."""

    def profile(self) -> Profile:
        counts = np.bincount(self.histories.owners()[self.histories.firsts()])
        return Profile(float(np.median(counts[counts > 0])))

    def arrays(self) -> list[np.ndarray]:
        """What a fit depends on."""
        histories = self.histories
        given = [] if self.features is None else [self.features]
        return [histories.offsets, histories.items, histories.times, *given]
