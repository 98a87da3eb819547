"""One user's interests, as the networks gave them, and how they score an item together."""

from dataclasses import dataclass

import numpy as np

from retrieval.networks import Tensors
from retrieval.query import Weighting
from retrieval.storage.bundle import Spec

# PinnerSage's rate, which the MIP paper uses for its decayed weights (section 4.3).
DECAY_PER_DAY = 0.01


@dataclass(frozen=True, slots=True)
class Interests:
    """Heaviest first. An item's affinity to interest i is `vectors[i] @ item + offsets[i]`."""

    vectors: np.ndarray
    """`[interests, dim]`"""
    offsets: np.ndarray
    weights: np.ndarray
    """`[interests]`, summing to 1."""
    membership: np.ndarray
    """`[interests, window]`"""

    def affinities(self, items: np.ndarray) -> np.ndarray:
        """`[interests, items]` for item vectors `[items, dim]`."""
        return self.vectors @ items.T + self.offsets[:, None]


def read_interests(tensors: Tensors, row: int, weighting: Weighting) -> Interests:
    membership = tensors["membership"][row]
    used = np.flatnonzero(membership.any(axis=1))
    if weighting == "learned":
        weights = tensors["weights"][row, used].astype(np.float64)
    elif weighting == "equal":
        weights = np.ones(len(used))
    else:
        weights = membership[used] @ np.exp(-DECAY_PER_DAY * tensors["ages"][row].clip(0), dtype=np.float64)
    weights = np.maximum(weights, 1e-30)
    order = np.argsort(-weights, kind="stable")
    used = used[order]
    return Interests(
        tensors["interests"][row, used], tensors["offsets"][row, used], weights[order] / weights.sum(), membership[used]
    )


def combine(spec: Spec, weights: np.ndarray, affinities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's overall score, and the interest that adds most to it. No item affects another's."""
    if spec.scoring == "max":
        parts = weights[:, None] * affinities  # MIP's Eq. 9
        return parts.max(axis=0), parts.argmax(axis=0)
    parts = np.log(weights)[:, None] + affinities  # Affinities are log p(item | interest).
    top = parts.max(axis=0)
    return top + np.log(np.exp(parts - top).sum(axis=0)), parts.argmax(axis=0)
