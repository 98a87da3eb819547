"""The interests that the networks gave, without padding, and weighed as each query asks."""

from typing import NamedTuple

import numpy as np

from retrieval.index import Scopes
from retrieval.kernels import DAY, at_events, heaviest_first, reweigh, window_events
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Taxonomy
from retrieval.model.networks import Tensors
from retrieval.pipeline.cluster import SUBTOPIC, TOPIC, USER
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.kinds import Kinds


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
    """`[interests, dim]`"""
    shifts: np.ndarray
    """By itself, interest `i` scores an item `vectors[i] @ item + shifts[i]`."""
    weights: np.ndarray
    """Each query's sum to 1."""
    membership: np.ndarray
    """`[interests, window]`"""
    tree: Tree | None
    """Only HieRec has one."""
    windows: np.ndarray
    """`[queries, window]`: the events' catalogue rows, padded on the left with -1."""
    kinds: Kinds | None = None
    """Only a mixture of interests has them, where items have traits."""

    def span(self, query: int) -> slice:
        """The places of one query's interests."""
        return slice(self.offsets.item(query), self.offsets.item(query + 1))


def read_interests(bundle: Bundle, histories: HistoryBatch, tensors: Tensors) -> InterestBatch:
    """Weigh the interests that have events, and put each query's heaviest first.

    `tensors` holds what the weight network gave, which is `interests` `[batch, interests, dim]` with their `weights`
    and `offsets` `[batch, interests]`, and what `cluster` gave.
    """
    spec = bundle.spec
    events = window_events(histories.items.offsets, spec.window, spec.older)
    weights, by_size = _weights_as_asked(bundle, histories, tensors, events)
    if spec.hierarchical:
        _keep_level_shares(weights, tensors["weights"], tensors["levels"])
    offsets, places, vectors, shifts, shares, membership = heaviest_first(
        tensors["interests"], tensors["offsets"], weights, tensors["membership"], by_size
    )
    tree = None
    taxonomy = bundle.catalogue.taxonomy
    if spec.hierarchical and taxonomy is not None:
        tree = _tree(taxonomy, tensors, places, membership)
    windows = at_events(histories.items.values, events)
    kinds = None
    if bundle.traits is not None and bundle.plan.combine == "mixture":
        kinds = Kinds.of(bundle.traits, bundle.traits.usual, offsets, membership, windows)
    return InterestBatch(offsets, vectors, shifts, shares, membership, tree, windows, kinds)


def _weights_as_asked(
    bundle: Bundle, histories: HistoryBatch, tensors: Tensors, events: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `weights` and `by_size` of `heaviest_first`, under the options `weights` and `calibration`."""
    plan = bundle.plan
    options = histories.options
    is_mixture = plan.combine == "mixture"
    calibrations = options.calibration_or(plan.calibration) if is_mixture else np.zeros(len(events))
    learned = tensors["weights"]
    membership = tensors["membership"]
    decay_rate = plan.decay_per_day / DAY
    return reweigh(learned, membership, events, histories.times, options.weightings, decay_rate, calibrations)


def _keep_level_shares(weights: np.ndarray, learned: np.ndarray, levels: np.ndarray) -> None:
    """Scale `weights` in place, so that each of HieRec's levels keeps the share of the budget that the model gives it.

    All three are `[batch, interests]`.
    """
    queries = np.arange(len(weights))[:, None]
    groups = (3 * queries + levels).ravel()  # One for each level of each query.
    asked = weights.ravel().clip(1e-30)
    learned_totals = np.bincount(groups, learned.ravel())
    asked_totals = np.bincount(groups, asked)
    scaled = asked * learned_totals[groups] / asked_totals[groups]
    weights[:] = scaled.reshape(weights.shape)


def _tree(taxonomy: Taxonomy, tensors: Tensors, places: np.ndarray, membership: np.ndarray) -> Tree:
    """Of the interests at these `places` in the flattened tensors, with their `membership` `[interests, window]`."""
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
    subtopic_owners = topic_owners.take(taxonomy.parents, axis=1)
    subtopic_owners[queries[subtopic_interests], subtopics[subtopic_interests]] = subtopic_interests

    scopes = Scopes(subtopic_owners, taxonomy.subtopics, taxonomy.members)
    return Tree(levels, subtopics, topics, scopes)
