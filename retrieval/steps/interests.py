"""One user's interests, as the networks gave them, and how they score an item together."""

from dataclasses import dataclass

import numpy as np

from retrieval.networks import Tensors
from retrieval.query import Weighting
from retrieval.steps.hierarchy import Tree, read_tree, within_levels
from retrieval.storage.bundle import Bundle

# PinnerSage's rate, which the MIP paper uses for its decayed weights (section 4.3).
DECAY_PER_DAY = 0.01
# Of two items that suit an interest alike, the one that suits the user's other interests too is the likelier.
# So under the mixture, this much of an item's affinity to an interest is its overall score.
_OVERALL = 2 / 3


@dataclass(frozen=True, slots=True)
class Interests:
    """Heaviest first. By itself, interest i scores an item `vectors[i] @ item + offsets[i]`."""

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
    own = interests.vectors @ vectors.T + interests.offsets[:, None]
    if bundle.spec.scoring == "max":
        parts = interests.weights[:, None] * own  # MIP's Eq. 9
        owners = parts.argmax(axis=0)
        return parts.max(axis=0), owners, own[owners, np.arange(len(rows))]
    overall = _mixture(own, interests.weights)
    owners = (np.log(interests.weights)[:, None] + own).argmax(axis=0)
    return overall, owners, _affinity(overall, own[owners, np.arange(len(rows))])


def rescored(
    interests: Interests, table: np.ndarray, candidates: np.ndarray, products: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each interest's candidates `[interests, depth]` in order of their affinity under the mixture, with it."""
    own = interests.vectors @ table.take(candidates.ravel(), axis=0).T + interests.offsets[:, None]
    overall = _mixture(own, interests.weights).reshape(candidates.shape)
    affinities = _affinity(overall, products + interests.offsets[:, None])
    order = np.arange(len(candidates))[:, None], np.argsort(-affinities, axis=1, kind="stable")
    return candidates[order], affinities[order]


def _affinity(overall: np.ndarray, own: np.ndarray) -> np.ndarray:
    return _OVERALL * overall + (1 - _OVERALL) * own


def _mixture(own: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`log p(item)`, from each `log p(item | interest)`."""
    top = own.max(axis=0)
    return top + np.log(weights @ np.exp(own - top))
