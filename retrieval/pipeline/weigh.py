"""The interests that the networks gave, without padding, and weighed as each query asks.

A history's *window* is those of its events that the encoder reads.
"""

from typing import NamedTuple

import numpy as np

from retrieval.index import Scopes
from retrieval.kernels.weights import Weighing, heaviest_first
from retrieval.kernels.window import DAY, Clusters
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Taxonomy
from retrieval.model.networks import Tensors
from retrieval.pipeline.cluster import SUBTOPIC, TOPIC, USER
from retrieval.pipeline.favours import Favours, favours_of
from retrieval.pipeline.history import HistoryBatch

_NO_LEVELS = np.zeros((0, 0), np.int32)


class Tree(NamedTuple):
    """Where each of HieRec's interests is in the tree: its level, and the subtopic and topic of one of its events.

    Each interest has a *scope*, which is the items that it may list. A subtopic's is its own items, a topic's the rest
    of its items, and the user's all that remain. So every item has one interest, whose vector gives its score under Eq.
    4 of the HieRec paper exactly.
    """

    levels: np.ndarray
    """`[interests]`: `SUBTOPIC`, `TOPIC` or `USER`."""
    subtopics: np.ndarray
    topics: np.ndarray
    scopes: Scopes
    """For each query and subtopic, the interest whose scope it is in."""


class InterestBatch(NamedTuple):
    """Query `q` has the interests `offsets[q]:offsets[q + 1]`, heaviest first. An empty history has none."""

    offsets: np.ndarray
    vectors: np.ndarray
    """`[interests, dim]`"""
    shifts: np.ndarray
    """By itself, interest `i` scores an item `vectors[i] @ item + shifts[i]`."""
    weights: np.ndarray
    """`[interests]`. The weights of one query's interests sum to 1."""
    clusters: Clusters
    """Which events each interest has."""
    favours: Favours
    """The traits that calibration has each interest favour, and by how much."""
    tree: Tree | None
    """The interests' places in HieRec's tree, or None for any other model."""

    def span(self, query: int) -> slice:
        """The places of one query's interests."""
        return slice(self.offsets.item(query), self.offsets.item(query + 1))

    def count_of(self, query: int) -> int:
        """How many interests one query has."""
        return self.offsets.item(query + 1) - self.offsets.item(query)


def read_interests(bundle: Bundle, histories: HistoryBatch, tensors: Tensors) -> InterestBatch:
    """Weigh the interests that have events, and put each query's heaviest first.

    `tensors` holds what the weight network gave, which is `interests` `[batch, interests, dim]` with their `weights`
    and `offsets` `[batch, interests]`, and what `cluster` gave. Those `offsets` become the `shifts` here.
    """
    plan = bundle.plan
    options = histories.options
    # Only a mixture of interests has any calibration.
    calibrations = options.calibration_or(plan.calibration) if plan.combine == "mixture" else np.zeros(len(options.k))
    # `places` says where each kept interest was in the flattened tensors. `windows` has the items of each query's
    # window, and `membership` a mask of that window for each interest.
    offsets, places, vectors, shifts, weights, membership, windows = heaviest_first(
        tensors["interests"],
        tensors["offsets"],
        tensors["weights"],
        tensors["membership"],
        tensors.get("levels", _NO_LEVELS),
        Weighing(options.weightings, calibrations, plan.decay_per_day / DAY),
        histories.items.offsets,
        histories.items.values,
        histories.times,
        bundle.spec.older,
    )
    clusters = Clusters(offsets, weights, membership, windows, calibrations)
    taxonomy = bundle.catalogue.taxonomy
    tree = None
    if taxonomy is not None and bundle.spec.hierarchical:
        tree = _tree(taxonomy, tensors, places, membership)
    return InterestBatch(offsets, vectors, shifts, weights, clusters, favours_of(bundle, clusters), tree)


def _tree(taxonomy: Taxonomy, tensors: Tensors, places: np.ndarray, membership: np.ndarray) -> Tree:
    """Make the `Tree` of the interests at these `places` in the flattened `tensors`.

    `membership` `[interests, window]` says which events each of them has.
    """
    batch, interests_per_query = tensors["levels"].shape
    queries = places // interests_per_query
    first_events = membership.argmax(axis=1)
    levels = tensors["levels"].take(places)
    subtopics = tensors["subtopics"][queries, first_events]
    topics = tensors["topics"][queries, first_events]

    # The user's interest owns everything at first. Then each narrower interest takes its branch from the wider one.
    user_interests = np.flatnonzero(levels == USER)
    topic_interests = np.flatnonzero(levels == TOPIC)
    subtopic_interests = np.flatnonzero(levels == SUBTOPIC)
    topic_owners = np.full((batch, len(taxonomy.topic_names)), -1)
    topic_owners[queries[user_interests]] = user_interests[:, None]
    topic_owners[queries[topic_interests], topics[topic_interests]] = topic_interests
    # `parents` has each subtopic's topic.
    subtopic_owners = topic_owners.take(taxonomy.parents, axis=1)
    subtopic_owners[queries[subtopic_interests], subtopics[subtopic_interests]] = subtopic_interests

    scopes = Scopes(subtopic_owners, taxonomy.subtopics, taxonomy.members)
    return Tree(levels, subtopics, topics, scopes)
