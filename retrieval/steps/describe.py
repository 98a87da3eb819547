"""From catalogue rows to an answer in the user's own ids and titles."""

from itertools import count

import numpy as np
from msgspec import structs

from retrieval.answer import Answer, Interest, Recommendation
from retrieval.choosing.blend import GROUPS
from retrieval.choosing.interests import Interests
from retrieval.steps.hierarchy import LEVELS, SUBTOPIC, USER
from retrieval.steps.retrieve import Slate
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle
from retrieval.storage.catalogue import Catalogue
from retrieval.storage.taxonomy import Taxonomy


def describe(bundle: Bundle, subject: Subject, slate: Slate) -> Answer:
    notes, owners = list(subject.notes), slate.owners
    if slate.interests is None:
        kind = "trending" if bundle.trending else "popular"
        notes.append(f"There is no known history, so these are the {kind} items.")
        interests = [Interest(kind, 1.0, len(owners), [], [])]
    else:
        interests = _interests(bundle, subject, slate.interests, owners)
        if bundle.blend is not None:
            interests, owners = _with_groups(interests, owners), numbered_owners(bundle, slate)
    items = recommendations(bundle.catalogue, slate.rows, slate.scores, owners)
    if subject.query.filter:
        notes += bundle.catalogue.searchable.notes(subject.query.filter)
    if bundle.spec.hierarchical and (subject.query.interests or subject.query.clustering != "ward"):
        notes.append("HieRec's interests are its topics, so `interests` and `clustering` have no effect.")
    if len(items) < subject.query.k:
        notes.append(f"Only {len(items)} items are eligible.")
    if fault := subject.present.fault:
        notes.append(f"Degraded: this answer is from the bundle and the last known withdrawals. {fault}")
    return Answer(subject.query.user, items, interests, slate.interests is None, notes, bundle.id, fault is not None)


def recommendations(
    catalogue: Catalogue, rows: np.ndarray, scores: np.ndarray, owners: np.ndarray
) -> list[Recommendation]:
    ids, titles = catalogue.ids.take(rows), catalogue.titles.take(rows)
    return list(map(Recommendation, ids, titles, count(1), scores.tolist(), owners.tolist()))


def _interests(bundle: Bundle, subject: Subject, found: Interests, owners: np.ndarray) -> list[Interest]:
    window = subject.items[-bundle.spec.window :]
    ids, titles = bundle.catalogue.ids.take(window), bundle.catalogue.titles.take(window)
    weights = found.weights.tolist()
    histories: list[dict[str, str | None]] = [{} for _ in weights]
    interests, events = found.membership[:, -len(ids) :].nonzero()
    for interest, event in zip(interests.tolist()[::-1], events.tolist()[::-1], strict=True):
        histories[interest][ids[event]] = titles[event]
    budgets = np.bincount(owners, minlength=len(weights))[: len(weights)].tolist()
    places = _places(bundle.catalogue.taxonomy, found)
    return [
        Interest(kind, weight, budget, list(history), list(history.values()), topic, subtopic)
        for weight, budget, history, (kind, topic, subtopic) in zip(weights, budgets, histories, places, strict=True)
    ]


def numbered_owners(bundle: Bundle, slate: Slate) -> np.ndarray:
    """Each item's position in `Answer.interests`."""
    if bundle.blend is None or slate.interests is None:
        return slate.owners
    return np.argsort(_weighed(slate.interests.weights, slate.owners)[2])[slate.owners]


def _weighed(weights: np.ndarray, owners: np.ndarray) -> tuple[list[float], list[int], np.ndarray]:
    """The weights and budgets of the interests and then the groups, and their order, heaviest first.

    A group weighs its share of the slots, and the interests share the rest.
    """
    budgets = np.bincount(owners, minlength=len(weights) + len(GROUPS))
    shares = budgets[len(weights) :] / max(len(owners), 1)
    every = np.append(weights * max(1 - shares.sum(), 0), shares)
    return every.tolist(), budgets.tolist(), np.argsort(-every, kind="stable")


def _with_groups(interests: list[Interest], owners: np.ndarray) -> list[Interest]:
    """A group without slots is left out."""
    weights, budgets, order = _weighed(np.array([own.weight for own in interests]), owners)
    every = [*interests, *(Interest(kind, 0, 0, [], []) for kind in GROUPS)]
    kept = [n for n in order.tolist() if n < len(interests) or budgets[n]]
    return [structs.replace(every[n], weight=weights[n], budget=budgets[n]) for n in kept]


def _places(taxonomy: Taxonomy | None, found: Interests) -> list[tuple[str, str | None, str | None]]:
    """Each interest's kind, topic and subtopic."""
    if taxonomy is None or found.tree is None:
        return [("interest", None, None)] * len(found.weights)
    names = taxonomy.topic_names.take(found.tree.topics), taxonomy.subtopic_names.take(found.tree.subtopics)
    return [
        (LEVELS[level], topic if level != USER else None, subtopic if level == SUBTOPIC else None)
        for level, topic, subtopic in zip(found.tree.levels.tolist(), *names, strict=True)
    ]
