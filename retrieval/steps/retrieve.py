"""The retrieve step: from interests to min(k, eligible) distinct items."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from retrieval.choosing import blend
from retrieval.choosing.budget import fill_budget
from retrieval.choosing.eligibility import eligible_items
from retrieval.choosing.interests import Interests, combine, read_interests
from retrieval.choosing.mixture import lifts, mix
from retrieval.networks import Tensors
from retrieval.search.selection import top_k
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle

# Candidates are fetched for an answer this long at least, so that a shorter one is its prefix.
_DEPTH = 50
# Under the mixture, an interest fetches this many times its share of the budget.
_DEPTH_BY_WEIGHT = 4
# HieRec splits a budget among this many times as many items, the best under Eq. 4.
_SHORTLIST = 1.25


@dataclass(frozen=True, slots=True)
class Slate:
    """An answer as catalogue rows, with each one's interest. `interests` is None where there is no history.

    Owners past the interests are the groups of `blend.GROUPS`.
    """

    rows: np.ndarray
    scores: np.ndarray
    owners: np.ndarray
    interests: Interests | None


def retrieve(bundle: Bundle, subjects: Sequence[Subject], tensors: Tensors) -> list[Slate]:
    slates = []
    for row, subject in enumerate(subjects):
        eligible = eligible_items(bundle, subject)
        if len(subject.items):
            interests = read_interests(bundle, tensors, row, subject.query.weights)
            slates.append(_personal(bundle, subject, interests, eligible))
        else:
            slates.append(_impersonal(bundle, subject, eligible))
    return slates


def score_candidates(bundle: Bundle, subject: Subject, tensors: Tensors, row: int, items: np.ndarray) -> np.ndarray:
    """The overall score of each of the given catalogue rows. An unknown item, at -1, scores least."""
    vectors = bundle.plain_vectors(items)
    if len(subject.items):
        interests = read_interests(bundle, tensors, row, subject.query.weights)
        if bundle.blend is None:
            scores, _, _ = combine(bundle, subject, interests, items, vectors)
        else:
            scores = blend.described(bundle, subject, interests, items, vectors).signals @ bundle.blend.gains
    elif bundle.trending:
        scores = subject.forecast(bundle, items)
    elif bundle.spec.hierarchical and vectors.shape[1] > bundle.spec.dim:
        scores = vectors[:, -1]  # The bias is all that is left of Eq. 4, and new items have one too.
    else:
        scores = bundle.popularity[items]
    return np.where(items >= 0, scores, -np.inf)


def candidates_of(bundle: Bundle, subject: Subject, interests: Interests, eligible: np.ndarray) -> blend.Candidates:
    """Everything that a bundle with repeats or trends chooses from."""
    depth = max(subject.query.k, _DEPTH)
    return blend.gather(bundle, subject, interests, _pool(bundle, interests, depth, eligible), depth, eligible)


def _personal(bundle: Bundle, subject: Subject, interests: Interests, eligible: np.ndarray) -> Slate:
    k, depth = subject.query.k, max(subject.query.k, _DEPTH)
    by_budget = (subject.query.order or bundle.spec.order) == "budget"
    if bundle.blend is not None:
        found = candidates_of(bundle, subject, interests, eligible)
        scores = found.signals @ bundle.blend.gains
        places, owners = blend.choose(found, scores, interests.weights, k, depth, by_budget)
        return Slate(found.rows[places], scores[places], owners, interests)
    if not by_budget:
        return _by_score(bundle, subject, interests, _pool(bundle, interests, depth, eligible))
    if bundle.spec.scoring == "mixture":
        candidates, scores = _rescored(bundle, subject, interests, _pool(bundle, interests, depth, eligible))
    else:
        candidates, scores = _lists(bundle, interests, depth, eligible)
        if bundle.spec.hierarchical:
            candidates = _shortlisted(candidates, scores, int(_SHORTLIST * depth))
    owners, places = fill_budget(candidates, interests.weights, k, eligible)
    return Slate(candidates[owners, places], scores[owners, places], owners, interests)


def _pool(bundle: Bundle, interests: Interests, depth: int, eligible: np.ndarray) -> np.ndarray:
    """The distinct items that the interests find."""
    if bundle.spec.scoring == "mixture":
        return bundle.index.pool(interests.vectors, _depths(interests.weights, depth), depth, eligible)
    candidates, _ = _lists(bundle, interests, depth, eligible)
    return np.unique(candidates[candidates >= 0])


def _lists(bundle: Bundle, interests: Interests, depth: int, eligible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if interests.tree is None or bundle.catalogue.taxonomy is None:
        return bundle.index.search(interests.vectors, depth, eligible)
    scopes = np.where(eligible, interests.tree.owners(bundle.catalogue.taxonomy), -1)
    return bundle.index.search_within(interests.vectors, depth, scopes)


def _by_score(bundle: Bundle, subject: Subject, interests: Interests, rows: np.ndarray) -> Slate:
    overall, owners, affinities = combine(bundle, subject, interests, rows, bundle.index.vectors[rows])
    best = np.argsort(-overall, kind="stable")[: subject.query.k]
    return Slate(rows[best], affinities[best], owners[best], interests)


@njit(cache=True, nogil=True)
def _depths(weights: np.ndarray, k: int) -> np.ndarray:
    """How many candidates each interest fetches for rescoring. The heaviest alone could fill the answer."""
    depths = (weights * (_DEPTH_BY_WEIGHT * k) + k / 5).astype(np.int64)
    depths[0] = max(depths[0], 2 * k)
    return depths


def _rescored(
    bundle: Bundle, subject: Subject, interests: Interests, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each interest's k best among the candidates of them all, by affinity, and those affinities."""
    vectors, lifted = bundle.index.vectors.take(rows, axis=0), lifts(bundle, subject, rows)
    _, _, affinities = mix(interests.vectors, interests.offsets, interests.weights, vectors, lifted)
    places, best = top_k(affinities, np.ones(len(rows), bool), min(subject.query.k, len(rows)))
    return rows.take(places), best


def _shortlisted(candidates: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Only the best of all the lists' items. A scope can be tiny, and its best item a poor one."""
    real = scores[candidates >= 0]
    return candidates if len(real) <= count else np.where(scores >= np.partition(real, -count)[-count], candidates, -1)


def _impersonal(bundle: Bundle, subject: Subject, eligible: np.ndarray) -> Slate:
    k = subject.query.k
    if bundle.trending:
        rows, scores = blend.trending(bundle, subject, max(k, _DEPTH), eligible)
        return Slate(rows[:k], scores[:k], np.zeros_like(rows[:k]), None)
    shares = bundle.popularity[None] / np.float32(len(bundle.histories))
    rows, scores = top_k(shares, eligible, min(k, int(np.count_nonzero(eligible))))
    return Slate(rows[0], scores[0], np.zeros(rows.shape[1], np.int64), None)
