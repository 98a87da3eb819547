"""What each peer is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

K = 50


@dataclass(frozen=True)
class Task:
    """What a peer is fitted on.

    The events are in order of user and then time. Users and items are rows, and times are epoch milliseconds.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    settings: dict[str, Any]
    seconds: float
    """Training stops here, where the package can stop."""


class Fitted(Protocol):
    """A fitted peer. Its `epochs` is None where training does not go by epochs."""

    epochs: float | None

    def recommend(self, users: np.ndarray) -> np.ndarray:
        """Return each user's best unseen items, as `[users, K]` padded with -1."""
