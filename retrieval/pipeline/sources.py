"""Where the items of a list came from: its interests and groups, with their names and weights."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from retrieval.answer import Interest
from retrieval.pipeline.batch import GROUPS, Batch, Results
from retrieval.pipeline.cluster import SUBTOPIC, USER
from retrieval.pipeline.names import Name, branch_name, named_by_example, names_of
from retrieval.pipeline.window import Window

GROUP_NAMES = {"popular": "Popular items", "trending": "Trending", "repeat": "Again"}


class Sources(NamedTuple):
    interests: list[Interest]
    """Heaviest first. A group without slots is left out."""
    places: np.ndarray
    """Of each item's interest among those."""


class Branch(NamedTuple):
    """An interest's kind, and for HieRec its place in the tree."""

    kind: str
    topic: str | None = None
    subtopic: str | None = None


def sources_of(batch: Batch, query: int, window: Window, rows: np.ndarray, owners: np.ndarray) -> Sources:
    """For the `query` at this place in the batch, with this `window`, whose list has these `rows` and `owners`."""
    bundle = batch.snapshot.bundle
    weights = batch.interests.weights[batch.interests.span(query)].tolist()
    branches = branches_of(batch, query)
    if branches is None:
        branches = [Branch("interest")] * len(weights)
        names = names_of(bundle, window, rows, owners)
    else:
        names = [_name_in_tree(batch, window, interest, branch) for interest, branch in enumerate(branches)]
    budgets = np.bincount(owners, minlength=len(weights) + len(GROUPS)).tolist()
    interests = [
        Interest(kind, weight, budget, list(items), list(items.values()), topic, subtopic, name.text, name.parts)
        for (kind, topic, subtopic), name, weight, budget, items in zip(
            branches, names, weights, budgets, window.behind, strict=False
        )
    ]
    sources = Sources(interests, owners)
    return _with_groups(sources) if any(budgets[len(weights) :]) else sources


def fallback_kind(batch: Batch) -> str:
    """The group that supplies a user without a history."""
    return "trending" if batch.snapshot.bundle.plan.trending else "popular"


def branches_of(batch: Batch, query: int) -> list[Branch] | None:
    """Of each of one query's interests, or None if the model has no tree."""
    tree = batch.interests.tree
    taxonomy = batch.snapshot.bundle.catalogue.taxonomy
    if tree is None or taxonomy is None:
        return None
    span = batch.interests.span(query)
    topics = taxonomy.topic_names.take(tree.topics[span])
    subtopics = taxonomy.subtopic_names.take(tree.subtopics[span])
    return list(map(_branch, tree.levels[span].tolist(), topics, subtopics))


def interest_places(results: Results) -> np.ndarray:
    """What `sources_of` gives as `places`, for a whole batch."""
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


def _with_groups(sources: Sources) -> Sources:
    """The same, with the groups that have slots among the interests."""
    interest_count = len(sources.interests)
    owners = sources.places
    slots = np.bincount(owners, minlength=interest_count + len(GROUPS))
    groups = [
        Interest(group, 0.0, budget, [], [], name=GROUP_NAMES.get(group, group.capitalize()))
        for group, budget in zip(GROUPS, slots[interest_count:].tolist(), strict=True)
    ]
    everything = [*sources.interests, *groups]
    group_slots = np.where(np.arange(len(slots)) < interest_count, 0, slots)
    shares = _shares(np.array([source.weight for source in everything]), group_slots, np.array([len(owners)]))
    order = np.argsort(-shares, kind="stable")
    kept = [number for number in order.tolist() if number < interest_count or slots[number]]
    interests = [structs.replace(everything[number], weight=shares.item(number)) for number in kept]
    return Sources(interests, order.argsort()[owners])


def _branch(level: int, topic: str | None, subtopic: str | None) -> Branch:
    if level == USER:
        return Branch("user")
    if level == SUBTOPIC:
        return Branch("subtopic", topic, subtopic)
    return Branch("topic", topic)


def _name_in_tree(batch: Batch, window: Window, interest: int, branch: Branch) -> Name:
    if branch.kind == "user":
        return Name("Other topics")
    name = branch_name(batch.snapshot.bundle.catalogue, branch.topic, branch.subtopic)
    return name or named_by_example(window, interest)
