"""One user's interests, as the networks gave them, and how they score an item together."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from retrieval.choosing.mixture import lifts, mix
from retrieval.networks import Tensors
from retrieval.query import Weighting
from retrieval.steps.hierarchy import Tree, read_tree, within_levels
from retrieval.steps.subject import Subject
from retrieval.storage.arrays import read_only
from retrieval.storage.bundle import Bundle

# PinnerSage's rate, which the MIP paper uses for its decayed weights (section 4.3).
DECAY_PER_DAY = 0.01
_LEAST = 1e-30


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
    membership, learned = tensors["membership"][row], tensors["weights"][row]
    if weighting == "learned":
        weights = learned
    elif weighting == "equal":
        weights = membership.max(axis=1)
    else:
        weights = membership @ np.exp(-DECAY_PER_DAY * tensors["ages"][row].clip(0))
    if bundle.spec.hierarchical:
        weights = within_levels(np.maximum(weights, _LEAST), learned, tensors["levels"][row])
    given = tensors["interests"][row], tensors["offsets"][row], weights, membership
    used, vectors, offsets, weights, membership = _heaviest_first(*(read_only(array, np.float32) for array in given))
    tree = read_tree(tensors, row, used) if bundle.spec.hierarchical else None
    return Interests(vectors, offsets, weights, membership, tree)


@njit(cache=True, nogil=True)
def _heaviest_first(
    vectors: np.ndarray, offsets: np.ndarray, weights: np.ndarray, membership: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have events, and those rows of each argument. The weights then sum to 1."""
    used = np.flatnonzero(membership.sum(axis=1))
    used = used[np.argsort(-weights[used], kind="mergesort")]
    shares = np.maximum(weights[used].astype(np.float64), _LEAST)
    return used, vectors[used], offsets[used], shares / shares.sum(), membership[used]


def combine(
    bundle: Bundle, subject: Subject, interests: Interests, rows: np.ndarray, vectors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's overall score, the interest that adds most to it, and its affinity to that one.

    No item affects another's.
    """
    if interests.tree is not None and bundle.catalogue.taxonomy is not None:
        owners = interests.tree.owners(bundle.catalogue.taxonomy, rows)
        scores = np.einsum("id,id->i", interests.vectors[owners], vectors)  # HieRec's Eq. 4
        return scores, owners, scores
    if bundle.spec.scoring == "max":
        own = interests.vectors @ vectors.T + interests.offsets[:, None]
        parts = interests.weights[:, None] * own  # MIP's Eq. 9
        overall, owners = parts.max(axis=0), parts.argmax(axis=0)
    else:
        lifted = lifts(bundle, subject, rows)
        overall, owners, own = mix(interests.vectors, interests.offsets, interests.weights, vectors, lifted)
    return overall, owners, own[owners, np.arange(len(rows))]
