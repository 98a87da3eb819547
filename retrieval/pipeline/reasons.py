"""Where the items of a list came from: its interests and groups, and the events behind each item."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from retrieval.answer import Interest
from retrieval.kernels import nearest_events
from retrieval.pipeline.batch import GROUPS, Batch, Results
from retrieval.pipeline.cluster import SUBTOPIC, USER
from retrieval.pipeline.names import names_of

_GROUP_NAMES = {"popular": "Popular items", "trending": "Trending", "repeat": "Again"}


class Reasons(NamedTuple):
    interests: list[Interest]
    """Heaviest first. A group without slots is left out."""
    places: np.ndarray
    """Of each item's interest among those."""
    because: list[tuple[str, ...]] | None
    """For each item, the one or two events of its interest that are most like it."""


def reasons_for(batch: Batch, query: int, rows: np.ndarray, owners: np.ndarray) -> Reasons:
    """For the `query` at this place in the batch, whose list has these `rows` from these `owners`."""
    bundle = batch.snapshot.bundle
    event_count = len(batch.histories.each[query].items)
    if not event_count:
        kind = "trending" if bundle.plan.trending else "popular"
        return Reasons([Interest(kind, 1.0, len(rows), [], [], name=_GROUP_NAMES[kind])], owners, None)

    span = batch.interests.span(query)
    weights = batch.interests.weights[span]
    membership = batch.interests.membership[span]
    window = batch.interests.windows[query]
    # The window is padded on the left, and so are these.
    padding = max(len(window) - event_count, 0)
    ids = [""] * padding + bundle.catalogue.ids.take(window[padding:])
    titles = [None] * padding + bundle.catalogue.titles.take(window[padding:])

    typical, nearest = nearest_events(bundle.index.vectors, bundle.spec.dim, window, membership, rows, owners)
    firsts, seconds = nearest.T.tolist()
    because: list[tuple[str, ...]] = [
        (ids[first], ids[second]) if second >= 0 else (ids[first],) if first >= 0 else ()
        for first, second in zip(firsts, seconds, strict=True)
    ]
    behind = _items_behind(membership, ids, titles)
    examples = [titles[event] or ids[event] for event in typical.tolist()]
    budgets = np.bincount(owners, minlength=len(weights) + len(GROUPS)).tolist()
    interests = [
        Interest(kind, weight, budget, list(items), list(items.values()), topic, subtopic, name)
        for (kind, topic, subtopic, name), weight, budget, items in zip(
            _kinds(batch, query, examples, behind), weights.tolist(), budgets, behind, strict=False
        )
    ]
    reasons = Reasons(interests, owners, because)
    return _with_groups(batch, reasons, rows) if any(budgets[len(weights) :]) else reasons


def interest_places(results: Results) -> np.ndarray:
    """What `reasons_for` gives as `places`, for a whole batch."""
    interests = results.batch.interests
    interest_counts = np.diff(interests.offsets)
    queries = results.rows.owners()
    is_groups = (results.owners >= interest_counts[queries]) & (interest_counts[queries] > 0)
    if not is_groups.any():
        return results.owners
    # A line for each query, of its interests and then the groups.
    shape = len(interest_counts), interest_counts.max() + len(GROUPS)
    weights = np.zeros(shape)
    weights[np.arange(shape[1]) < interest_counts[:, None]] = interests.weights
    group_slots = np.zeros(shape)
    np.add.at(group_slots, (queries[is_groups], results.owners[is_groups]), 1)
    shares = _shares(weights, group_slots, results.rows.lengths()[:, None])
    places = np.argsort(-shares, kind="stable").argsort()
    return places[queries, results.owners]


def _shares(weights: np.ndarray, group_slots: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A group weighs its share of the slots, and the interests share the rest by their `weights`."""
    lengths = lengths.clip(1)
    return weights * (1 - group_slots.sum(axis=-1, keepdims=True) / lengths) + group_slots / lengths


def _with_groups(batch: Batch, reasons: Reasons, rows: np.ndarray) -> Reasons:
    """The same, with the groups that have slots among the interests."""
    interest_count = len(reasons.interests)
    owners = reasons.places
    slots = np.bincount(owners, minlength=interest_count + len(GROUPS))
    groups = [
        Interest(group, 0.0, budget, [], [], name=_GROUP_NAMES.get(group, group.capitalize()))
        for group, budget in zip(GROUPS, slots[interest_count:].tolist(), strict=True)
    ]
    sources = [*reasons.interests, *groups]
    group_slots = np.where(np.arange(len(slots)) < interest_count, 0, slots)
    shares = _shares(np.array([source.weight for source in sources]), group_slots, np.array([len(rows)]))
    order = np.argsort(-shares, kind="stable")
    kept = [number for number in order.tolist() if number < interest_count or slots[number]]
    interests = [structs.replace(sources[number], weight=shares.item(number)) for number in kept]

    because = list(reasons.because or ())
    (repeats,) = (owners == interest_count + GROUPS.index("repeat")).nonzero()
    for place, item in zip(repeats.tolist(), batch.snapshot.bundle.catalogue.ids.take(rows[repeats]), strict=True):
        because[place] = (item,)
    return Reasons(interests, order.argsort()[owners], because)


def _items_behind(membership: np.ndarray, ids: list[str], titles: list[str | None]) -> list[dict[str, str | None]]:
    """For each interest, the titles of its events' items by their ids, newest first."""
    behind: list[dict[str, str | None]] = [{} for _ in range(len(membership))]
    # numpy finds the places in a flat mask several times as quickly as in a table of floats.
    (places,) = (membership.ravel() > 0).nonzero()
    for place in reversed(places.tolist()):
        interest, event = divmod(place, len(ids))
        behind[interest][ids[event]] = titles[event]
    return behind


def _kinds(
    batch: Batch, query: int, examples: list[str], behind: list[dict[str, str | None]]
) -> list[tuple[str, str | None, str | None, str]]:
    """Each interest's kind, topic, subtopic and name. `examples` has the title of each one's most typical item."""
    bundle = batch.snapshot.bundle
    interests = batch.interests
    span = interests.span(query)
    taxonomy = bundle.catalogue.taxonomy
    if interests.tree is None or taxonomy is None:
        titles = [items.values() for items in behind]
        names = names_of(bundle.traits, interests.membership[span], interests.windows[query], examples, titles)
        return [("interest", None, None, name) for name in names]
    topics = taxonomy.topic_names.take(interests.tree.topics[span])
    subtopics = taxonomy.subtopic_names.take(interests.tree.subtopics[span])
    return list(map(_branch, interests.tree.levels[span].tolist(), topics, subtopics))


def _branch(level: int, topic: str | None, subtopic: str | None) -> tuple[str, str | None, str | None, str]:
    if level == USER:
        return "user", None, None, "Other topics"
    if level == SUBTOPIC:
        return "subtopic", topic, subtopic, subtopic or topic or "No topic"
    return "topic", topic, None, topic or "No topic"
