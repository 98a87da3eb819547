"""The interests that the networks gave, without padding, and weighed as each query asks."""

from typing import NamedTuple

import numpy as np

from retrieval.index import Scopes
from retrieval.kernels import DAY, at_events, heaviest_first, window_events
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Taxonomy
from retrieval.model.networks import Tensors
from retrieval.pipeline.cluster import SUBTOPIC, TOPIC, USER
from retrieval.pipeline.history import HistoryBatch


class Tree(NamedTuple):
    """Of each of HieRec's interests: its level, and the subtopic and the topic of one of its events.

    Each has a scope. A subtopic's is its own items, a topic's the rest of its items, and the user's all that remain.
    So every item has one interest, whose vector gives its score under Eq. 4 exactly.
    """

    levels: np.ndarray
    subtopics: np.ndarray
    topics: np.ndarray
    scopes: Scopes


class InterestBatch(NamedTuple):
    """Query `q` has the interests `offsets[q]:offsets[q + 1]`, heaviest first. An empty history has none."""

    offsets: np.ndarray
    vectors: np.ndarray
    shifts: np.ndarray
    """By itself, interest `i` scores an item `vectors[i] @ item + shifts[i]`."""
    weights: np.ndarray
    """Each query's sum to 1."""
    membership: np.ndarray
    """`[interests, window]`"""
    tree: Tree | None
    windows: np.ndarray
    """`[queries, window]`: the events' catalogue rows, padded on the left with -1."""

    def span(self, query: int) -> slice:
        return slice(self.offsets.item(query), self.offsets.item(query + 1))


def read_interests(bundle: Bundle, histories: HistoryBatch, tensors: Tensors) -> InterestBatch:
    members, learned = tensors["membership"], tensors["weights"]
    weights, events = learned.copy(), window_events(histories.items.offsets, bundle.spec.window, bundle.spec.older)
    by_size = np.zeros(len(weights))
    for row, query in enumerate(histories.queries):
        if events[row, -1] < 0:
            continue
        if query.weights == "equal":
            weights[row] = members[row].max(axis=1)
        elif query.weights == "decay":
            times = histories.times[events[row, events[row] >= 0]]
            fading = np.exp(bundle.plan.decay_per_day / DAY * (times - times[-1]))
            weights[row] = members[row, :, -len(times) :] @ fading
        elif bundle.plan.combine == "mixture":
            # At a strength of 2, an interest's share of the events counts as much as its learned weight.
            by_size[row] = bundle.plan.calibration_for(query) / 2
    if bundle.spec.hierarchical:  # Each level keeps the share of the budget that the model gives it.
        levels, own = (tensors["levels"] + 3 * np.arange(len(weights))[:, None]).ravel(), weights.ravel().clip(1e-30)
        weights.ravel()[:] = own * np.bincount(levels, learned.ravel())[levels] / np.bincount(levels, own)[levels]
    offsets, places, vectors, shifts, shares, own_events = heaviest_first(
        tensors["interests"], tensors["offsets"], weights, members, by_size
    )
    tree, taxonomy = None, bundle.catalogue.taxonomy
    if bundle.spec.hierarchical and taxonomy is not None:
        queries, firsts = places // members.shape[1], own_events.argmax(axis=1)
        subtopics, topics = (tensors[name][queries, firsts] for name in ("subtopics", "topics"))
        branches = tensors["levels"].take(places), subtopics, topics
        tree = Tree(*branches, _scopes(taxonomy, len(members), queries, *branches))
    return InterestBatch(offsets, vectors, shifts, shares, own_events, tree, at_events(histories.items.values, events))


def _scopes(taxonomy: Taxonomy, count: int, queries: np.ndarray, *branches: np.ndarray) -> Scopes:
    (levels, subtopics, topics), by_topic = branches, np.full((count, len(taxonomy.topic_names)), -1)
    user, topic, subtopic = (np.flatnonzero(levels == level) for level in (USER, TOPIC, SUBTOPIC))
    by_topic[queries[user]] = user[:, None]
    by_topic[queries[topic], topics[topic]] = topic
    owners = by_topic.take(taxonomy.parents, axis=1)
    owners[queries[subtopic], subtopics[subtopic]] = subtopic
    return Scopes(owners, taxonomy.subtopics, taxonomy.members)
