"""Repeats and trends, as groups beside the interests. One learned score orders the candidates of them all."""

from dataclasses import dataclass

import numpy as np

from retrieval.choosing.budget import fill_budget
from retrieval.choosing.interests import Interests, combine
from retrieval.search.selection import distinct, top_k
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle

INTEREST, REPEAT, TRENDING = range(3)
GROUPS = ("repeat", "trending")
# This many times k trending items are candidates, so that interests can lift those that not everyone is shown.
_TRENDING_DEPTH = 4
# The interests split their slots among this many times as many items.
_SHORTLIST = 1.25


@dataclass(frozen=True, slots=True)
class Candidates:
    rows: np.ndarray
    groups: np.ndarray
    owners: np.ndarray
    """The interest that adds most to each one's score."""
    signals: np.ndarray
    """`[rows, signals]`: the network's score, the item's bias in it, its log popularity, forecast and taste.

    With repeats, those five stand once for new items and once for own ones, and the repeat signals follow.
    """


def trending(bundle: Bundle, subject: Subject, depth: int, eligible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eligible items that are trending most, and their forecasts, best first."""
    count = min(_TRENDING_DEPTH * depth, int(np.count_nonzero(eligible)))
    rows = top_k(subject.trends(bundle).heat, eligible, count)[0][0]
    forecasts = subject.forecast(bundle, rows)
    order = np.argsort(-forecasts, kind="stable")
    return rows[order], forecasts[order]


def gather(
    bundle: Bundle, subject: Subject, interests: Interests, found: np.ndarray, depth: int, eligible: np.ndarray
) -> Candidates:
    """The items that the interests `found`, with the user's own and the trending ones."""
    own = subject.items[eligible[subject.items]] if bundle.repeats else found[:0]
    hot = trending(bundle, subject, depth, eligible)[0] if bundle.trending else found[:0]
    rows = distinct(np.concatenate([own, hot, found]))
    candidates = described(bundle, subject, interests, rows, bundle.index.vectors[rows])
    candidates.groups[(candidates.groups == INTEREST) & np.isin(rows, hot[:depth])] = TRENDING
    return candidates


def described(
    bundle: Bundle, subject: Subject, interests: Interests, rows: np.ndarray, vectors: np.ndarray
) -> Candidates:
    overall, owners, _ = combine(bundle, subject, interests, rows, vectors)
    bias, fame = vectors[:, bundle.spec.dim :].sum(axis=1), np.log1p(bundle.popularity[rows])
    taste = tastes.signal(subject.items, rows) if (tastes := bundle.signals.tastes) else np.zeros(len(rows))
    signals = np.column_stack([overall, bias, fame, subject.forecast(bundle, rows), taste])
    groups = np.full(len(rows), INTEREST)
    if bundle.repeats is not None:
        own, habits = bundle.repeats.signals(subject.items, subject.times, subject.types, subject.now(bundle))
        order = np.argsort(own)
        places = order.take(own.searchsorted(rows, sorter=order), mode="clip")
        is_own = (own[places] == rows)[:, None]
        signals = np.hstack([signals * ~is_own, signals * is_own, habits[places] * is_own])
        groups[is_own[:, 0]] = REPEAT
    return Candidates(rows, groups, owners, signals)


def choose(
    candidates: Candidates, scores: np.ndarray, weights: np.ndarray, k: int, depth: int, by_budget: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The places of the answer's items, and their owners, where the two groups follow the interests.

    Each slot goes to the group of the next likeliest item. The interests then split their slots by weight.
    """
    order = np.argsort(-scores, kind="stable")
    groups, places = candidates.groups[order], order[:k].copy()
    slots = np.flatnonzero(groups[:k] == INTEREST)
    if by_budget and len(slots):
        shortlist = order[groups == INTEREST][: int(_SHORTLIST * np.count_nonzero(groups[:depth] == INTEREST))]
        theirs = candidates.owners[shortlist] == np.arange(len(weights))[:, None]
        lists = np.full(theirs.shape, -1)
        lists[theirs.nonzero()[0], theirs.cumsum(axis=1)[theirs] - 1] = shortlist[theirs.nonzero()[1]]
        places[slots] = lists[fill_budget(lists, weights, len(slots), np.ones(len(scores), bool))]
    return places, np.where(groups[:k] == INTEREST, candidates.owners[places], len(weights) + groups[:k] - REPEAT)
