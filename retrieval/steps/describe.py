"""From catalogue rows to an answer in the user's own ids and titles."""

from itertools import count

import numpy as np

from retrieval.answer import Answer, Interest, Recommendation
from retrieval.steps.lookup import Subject
from retrieval.steps.retrieve import Slate
from retrieval.storage.bundle import Bundle
from retrieval.storage.catalogue import Catalogue


def describe(bundle: Bundle, subject: Subject, slate: Slate) -> Answer:
    items = recommendations(bundle.catalogue, slate.rows, slate.scores, slate.owners)
    notes = list(subject.notes)
    if slate.interests is None:
        notes.append("There is no known history, so these are the most popular items.")
        interests = [Interest("popular", 1.0, len(items), [], [])]
    else:
        newest_first = subject.items[: -bundle.spec.window - 1 : -1]
        ids = bundle.catalogue.ids.take(newest_first)
        titles = dict(zip(ids, bundle.catalogue.titles.take(newest_first), strict=True))
        weights = slate.interests.weights.tolist()
        budgets = np.bincount(slate.owners, minlength=len(weights)).tolist()
        interests = []
        for weight, budget, members in zip(weights, budgets, slate.interests.membership[:, ::-1], strict=True):
            history = list(dict.fromkeys([ids[event] for event in members.nonzero()[0].tolist()]))
            interests.append(Interest("interest", weight, budget, history, [titles[item] for item in history]))
    if len(items) < subject.query.k:
        notes.append(f"Only {len(items)} items are eligible.")
    return Answer(subject.query.user, items, interests, slate.interests is None, notes, bundle.id)


def recommendations(
    catalogue: Catalogue, rows: np.ndarray, scores: np.ndarray, owners: np.ndarray
) -> list[Recommendation]:
    ids, titles = catalogue.ids.take(rows), catalogue.titles.take(rows)
    return list(map(Recommendation, ids, titles, count(1), scores.tolist(), owners.tolist()))
