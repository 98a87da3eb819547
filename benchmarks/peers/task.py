"""What each peer is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

K = 50


@dataclass(frozen=True)
class Task:
    """Events in order of user and then time. Users and items are rows, and times are epoch milliseconds."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    settings: dict[str, Any]
    seconds: float
    """Training stops here, where the package can stop."""


class Fitted(Protocol):
    epochs: float | None

    def recommend(self, users: np.ndarray) -> np.ndarray:
        """`[users, K]`: the best unseen items, padded with -1."""
