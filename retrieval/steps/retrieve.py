"""The retrieve step: from interests to min(k, eligible) distinct items."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from retrieval.index import top_k
from retrieval.networks import Tensors
from retrieval.steps.budget import fill_budget
from retrieval.steps.interests import Interests, combine, read_interests, rescored
from retrieval.steps.lookup import Subject
from retrieval.storage.bundle import Bundle

# Each interest offers at least this many candidates for rescoring, so a shorter answer is a prefix of this one.
_DEPTH = 50
# HieRec splits a budget among this many times as many items, the best under Eq. 4.
_SHORTLIST = 1.25


@dataclass(frozen=True, slots=True)
class Slate:
    """An answer as catalogue rows, with each one's interest. `interests` is None for the popular items."""

    rows: np.ndarray
    scores: np.ndarray
    owners: np.ndarray
    interests: Interests | None


def retrieve(bundle: Bundle, subjects: Sequence[Subject], tensors: Tensors) -> list[Slate]:
    slates = []
    for row, subject in enumerate(subjects):
        eligible = _eligible(bundle, subject)
        if len(subject.items):
            interests = read_interests(bundle, tensors, row, subject.query.weights)
            slates.append(_personal(bundle, subject, interests, eligible))
        else:
            slates.append(_popular(bundle, subject.query.k, eligible))
    return slates


def score_candidates(bundle: Bundle, subject: Subject, tensors: Tensors, row: int, items: np.ndarray) -> np.ndarray:
    """The overall score of each of the given catalogue rows. An unknown item, at -1, scores least."""
    vectors = bundle.plain_vectors(items)
    if len(subject.items):
        scores, _, _ = combine(bundle, read_interests(bundle, tensors, row, subject.query.weights), items, vectors)
    elif bundle.spec.hierarchical and vectors.shape[1] > bundle.spec.dim:
        scores = vectors[:, -1]  # The bias is all that is left of Eq. 4, and new items have one too.
    else:
        scores = bundle.popularity[items]
    return np.where(items >= 0, scores, -np.inf)


def _eligible(bundle: Bundle, subject: Subject) -> np.ndarray:
    query, ids = subject.query, bundle.catalogue.ids
    # The spare last entry absorbs unknown ids, whose row is -1.
    eligible = np.full(len(ids) + 1, query.allow is None)
    if query.allow:
        eligible[ids.find(query.allow)] = True
    if query.exclude:
        eligible[ids.find(query.exclude)] = False
    if not query.include_seen:
        eligible[subject.items] = False
    return eligible[:-1]


def _personal(bundle: Bundle, subject: Subject, interests: Interests, eligible: np.ndarray) -> Slate:
    k, depth = subject.query.k, max(subject.query.k, _DEPTH)
    if interests.tree is not None and bundle.catalogue.taxonomy is not None:
        scopes = np.where(eligible, interests.tree.owners(bundle.catalogue.taxonomy), -1)
        candidates, products = bundle.index.search_within(interests.vectors, depth, scopes)
    else:
        candidates, products = bundle.index.search(interests.vectors, depth, eligible)
    if (subject.query.order or bundle.spec.order) == "budget":
        if bundle.spec.scoring == "mixture":
            candidates, products = rescored(interests, bundle.index.vectors, candidates, products)
        elif bundle.spec.hierarchical:
            candidates = _shortlisted(candidates, products, int(_SHORTLIST * depth))
        owners, places = fill_budget(candidates, interests.weights, k, eligible)
        return Slate(candidates[owners, places], products[owners, places], owners, interests)
    rows = np.unique(candidates[candidates >= 0])
    overall, owners, affinities = combine(bundle, interests, rows, bundle.index.vectors[rows])
    best = np.argsort(-overall, kind="stable")[:k]
    return Slate(rows[best], affinities[best], owners[best], interests)


def _shortlisted(candidates: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Only the best of all the lists' items. A scope can be tiny, and its best item a poor one."""
    real = scores[candidates >= 0]
    return candidates if len(real) <= count else np.where(scores >= np.partition(real, -count)[-count], candidates, -1)


def _popular(bundle: Bundle, k: int, eligible: np.ndarray) -> Slate:
    shares = bundle.popularity[None] / np.float32(len(bundle.histories))
    rows, scores = top_k(shares, eligible, min(k, int(np.count_nonzero(eligible))))
    return Slate(rows[0], scores[0], np.zeros(rows.shape[1], np.int64), None)
