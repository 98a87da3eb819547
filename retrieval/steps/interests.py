"""One user's interests, as the networks gave them, and how they score an item together."""

from dataclasses import dataclass

import numpy as np

from retrieval.networks import Tensors
from retrieval.query import Weighting
from retrieval.steps.hierarchy import Tree, read_tree, within_levels
from retrieval.storage.bundle import Bundle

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
    tree: Tree | None
    """For HieRec."""


def read_interests(bundle: Bundle, tensors: Tensors, row: int, weighting: Weighting) -> Interests:
    membership = tensors["membership"][row]
    used = np.flatnonzero(membership.any(axis=1))
    if weighting == "learned":
        weights = tensors["weights"][row, used].astype(np.float64)
    elif weighting == "equal":
        weights = np.ones(len(used))
    else:
        weights = membership[used] @ np.exp(-DECAY_PER_DAY * tensors["ages"][row].clip(0), dtype=np.float64)
    weights = np.maximum(weights, 1e-30)
    if bundle.spec.hierarchical:
        weights = within_levels(weights, tensors["weights"][row, used], tensors["levels"][row, used])
    order = np.argsort(-weights, kind="stable")
    used = used[order]
    return Interests(
        tensors["interests"][row, used],
        tensors["offsets"][row, used],
        weights[order] / weights.sum(),
        membership[used],
        read_tree(tensors, row, used) if bundle.spec.hierarchical else None,
    )


def combine(
    bundle: Bundle, interests: Interests, rows: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's overall score, the interest that adds most to it, and its affinity to that one.

    No item affects another's.
    """
    if interests.tree is not None and bundle.catalogue.taxonomy is not None:
        owners = interests.tree.owners(bundle.catalogue.taxonomy, rows)
        scores = np.einsum("id,id->i", interests.vectors[owners], vectors)  # HieRec's Eq. 4
        return scores, owners, scores
    affinities = interests.vectors @ vectors.T + interests.offsets[:, None]
    if bundle.spec.scoring == "max":
        parts = interests.weights[:, None] * affinities  # MIP's Eq. 9
        overall = parts.max(axis=0)
    else:
        parts = np.log(interests.weights)[:, None] + affinities  # Affinities are log p(item | interest).
        top = parts.max(axis=0)
        overall = top + np.log(np.exp(parts - top).sum(axis=0))
    owners = parts.argmax(axis=0)
    return overall, owners, affinities[owners, np.arange(len(rows))]
