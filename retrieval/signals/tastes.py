"""A few directions of taste, counted from which items the same users come back for on other visits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from retrieval.storage.arrays import load_arrays, save_arrays


@dataclass(frozen=True)
class Tastes:
    """`[items + 1, directions]`. The last line is zero, and stands for the items that were added since."""

    vectors: np.ndarray

    def signal(self, items: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """How well each candidate suits a history."""
        own = self.vectors.take(items, axis=0, mode="clip").sum(axis=0) / np.sqrt(max(len(items), 1))
        return self.vectors.take(candidates, axis=0, mode="clip") @ own

    def save(self, folder: Path) -> None:
        save_arrays(folder, "tastes", vectors=self.vectors)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*load_arrays(folder, "tastes", "vectors"))
