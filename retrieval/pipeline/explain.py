"""The last step: from catalogue rows to the user's own ids and titles, as answers or as the columns of a table."""

from collections.abc import Iterable
from itertools import count, repeat

import numpy as np
from msgspec import structs

from retrieval.answer import Answer, Interest, Recommendation, Recommendations, table_of, tabled, text_columns
from retrieval.kernels import nearest_events
from retrieval.model.catalogue import Catalogue
from retrieval.pipeline.cluster import SUBTOPIC, USER
from retrieval.pipeline.names import names_of
from retrieval.pipeline.ranker import GROUPS
from retrieval.pipeline.select import Results
from retrieval.query import Query

_Kind = tuple[str, str | None, str | None, str]
"""An interest's kind, topic, subtopic and name."""
_GROUP_NAMES = {"popular": "Popular items", "trending": "Trending", "repeat": "Again"}


def explain(results: Results, number: int) -> Answer:
    """The answer to one query of a batch."""
    (snapshot, histories, _), own = results.batch, slice(*results.rows.offsets[number : number + 2].tolist())
    bundle, history, query = snapshot.bundle, histories.each[number], histories.queries[number]
    notes, owners = [*history.notes, *results.notes.get(number, ())], results.owners[own]
    rows, because = results.rows.values[own], None
    if len(history.items):
        interests, owners, because = _interests(results, number, rows, owners)
    else:
        kind = "trending" if bundle.plan.trending else "popular"
        interests = [Interest(kind, 1.0, len(owners), [], [], name=_GROUP_NAMES[kind])]
        notes.append(f"There is no known history, so these are the {kind} items.")
    items = recommendations(bundle.catalogue, rows, results.scores[own], owners, query.offset or 0, because)
    if query.show:
        shown = _shown(bundle.catalogue, query, rows)
        items = [
            structs.replace(item, attributes=dict(zip(shown, own, strict=True)))
            for item, *own in zip(items, *shown.values(), strict=True)
        ]
    if query.filter:
        notes += bundle.catalogue.searchable.notes(query.filter)
    if bundle.spec.hierarchical and (query.interests or query.clustering != "ward"):
        notes.append("HieRec's interests are its topics, so `interests` and `clustering` have no effect.")
    if len(items) < query.k:
        past = query.offset and not items
        notes.append(
            "The list ends before this offset."
            if past
            else f"Only {(query.offset or 0) + len(items)} items are eligible."
        )
    if snapshot.fault:
        notes.append(f"Degraded: this answer is from the bundle and the last known withdrawals. {snapshot.fault}")
    return Answer(query.user, items, interests, not len(history.items), notes, bundle.id, snapshot.fault is not None)


def tabulate(results: Results, titles: bool) -> Recommendations:
    """Rows go straight to columns, with no object for each item but for reasons. Queries differ in users alone."""
    if (query := results.batch.histories.queries[0]).reasons:
        return tabled([explain(results, number) for number in range(len(results.rows))], query, titles)
    (snapshot, histories, interests), rows, owners = results.batch, results.rows, results.owners
    catalogue, known = snapshot.bundle.catalogue, histories.items.lengths() > 0
    if snapshot.bundle.plan.ranker is not None:
        owners = owners.copy()
        for number in np.flatnonzero(known).tolist():
            own = owners[rows.offsets[number] : rows.offsets[number + 1]]
            own[:] = np.argsort(_with_groups(interests.weights[interests.span(number)], own)[1])[own]
    users = [query.user for query in histories.queries]
    # An item is in many of the lists, and its text is made once.
    distinct, places = np.unique(rows.values, return_inverse=True)
    columns = {
        "item": np.array(catalogue.ids.take(distinct), object)[places],
        "score": results.scores,
        "interest": owners,
    }
    shown = _shown(catalogue, query, distinct)
    for name in text_columns(titles, query):
        columns[name] = np.array(shown[name] if name in shown else catalogue.titles.take(distinct), object)[places]
    return table_of(users, rows.lengths(), columns, int(np.sum(~known)), snapshot.fault, query.offset or 0)


def _shown(catalogue: Catalogue, query: Query, rows: np.ndarray) -> dict[str, list[str | None]]:
    return {name: catalogue.attributes[catalogue.searchable.checked(name, "show")].take(rows) for name in query.show}


def recommendations(
    catalogue: Catalogue,
    rows: np.ndarray,
    scores: np.ndarray,
    owners: np.ndarray,
    offset: int = 0,
    because: Iterable[tuple[str, ...]] | None = None,
) -> list[Recommendation]:
    ids, titles, ranks = catalogue.ids.take(rows), catalogue.titles.take(rows), count(offset + 1)
    return list(map(Recommendation, ids, titles, ranks, scores.tolist(), owners.tolist(), because or repeat(())))


def _interests(
    results: Results, number: int, rows: np.ndarray, owners: np.ndarray
) -> tuple[list[Interest], np.ndarray, list[tuple[str, ...]]]:
    """Heaviest first, and each item's position among them and its reasons. A group without slots is left out."""
    snapshot, histories, found = results.batch
    bundle, span, padded = snapshot.bundle, found.span(number), found.windows[number]
    window, weights, members = padded[-len(histories.each[number].items) :], found.weights[span], found.membership[span]
    ids, titles = bundle.catalogue.ids.take(window), bundle.catalogue.titles.take(window)
    behind: list[dict[str, str | None]] = [{} for _ in range(len(weights))]
    interests, events = members[:, -len(ids) :].nonzero()
    for interest, event in zip(interests.tolist()[::-1], events.tolist()[::-1], strict=True):
        behind[interest][ids[event]] = titles[event]

    typical, nearest = nearest_events(bundle.index.vectors, bundle.spec.dim, padded, members, rows, owners)
    # Counted from the end, a place is the same in the window with padding and without.
    examples = [titles[event - len(padded)] or ids[event - len(padded)] for event in typical.tolist()]
    labels = [""] * (len(padded) - len(ids)) + ids
    because = [(labels[a], labels[b]) if b >= 0 else (labels[a],) * (a >= 0) for a, b in nearest.tolist()]

    kinds: list[_Kind]
    if (tree := found.tree) is not None and (taxonomy := bundle.catalogue.taxonomy) is not None:
        names = taxonomy.topic_names.take(tree.topics[span]), taxonomy.subtopic_names.take(tree.subtopics[span])
        kinds = list(map(_branch, tree.levels[span].tolist(), *names))
    else:
        named = names_of(bundle.signals.traits, members, padded, examples, [own.values() for own in behind])
        kinds = [("interest", None, None, name) for name in named]
    budgets, order = np.bincount(owners, minlength=len(weights) + len(GROUPS)).tolist(), list(range(len(weights)))
    if bundle.plan.ranker is not None:
        again = np.flatnonzero(owners == len(kinds) + GROUPS.index("repeat"))
        for place, item in zip(again.tolist(), bundle.catalogue.ids.take(rows[again]), strict=True):
            because[place] = (item,)
        weights, by_weight = _with_groups(weights, owners)
        order, owners = [n for n in by_weight.tolist() if n < len(kinds) or budgets[n]], np.argsort(by_weight)[owners]
        kinds, behind = [*kinds, *((kind, None, None, _GROUP_NAMES[kind]) for kind in GROUPS)], [*behind, {}, {}]
    shares = weights.tolist()
    described = [
        Interest(kinds[n][0], shares[n], budgets[n], list(behind[n]), list(behind[n].values()), *kinds[n][1:])
        for n in order
    ]
    return described, owners, because


def _branch(level: int, topic: str | None, subtopic: str | None) -> _Kind:
    if level == USER:
        return "user", None, None, "Other topics"
    if level == SUBTOPIC:
        return "subtopic", topic, subtopic, subtopic or topic or "No topic"
    return "topic", topic, None, topic or "No topic"


def _with_groups(weights: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the interests and then the groups, and their order. A group weighs its share of the slots."""
    shares = np.bincount(owners, minlength=len(weights) + len(GROUPS))[len(weights) :] / max(len(owners), 1)
    every = np.append(weights * max(1 - shares.sum(), 0), shares)
    return every, np.argsort(-every, kind="stable")
