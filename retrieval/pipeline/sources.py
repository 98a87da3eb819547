"""Where the items of each list came from: its interests and groups, with their names and weights.

A listed item's *owner* numbers its source within its query: the interests come first, and then the groups. A *slot* is
one position in a list. `Behind` has the items of the history that are in each interest.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from retrieval.answer import Interest
from retrieval.kernels.basics import Array, inner, kernel
from retrieval.model.labels import Name
from retrieval.pipeline.batch import GROUPS, Batch, Results
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.cluster import SUBTOPIC, USER
from retrieval.pipeline.names import branch_name, named_by_example, names_of

GROUP_NAMES = {"popular": "Popular items", "trending": "Trending", "repeat": "Again"}


class Order(NamedTuple):
    """The *sources* of a batch's lists, which are their interests and groups.

    Query `q` has the sources `offsets[q]:offsets[q + 1]`, heaviest first. A group that supplied no item is left out.
    """

    offsets: np.ndarray
    numbers: np.ndarray
    """Which source each is. An interest has its number in the batch, from 0 up.

    A group has `-1 - place`, by its place in `GROUPS`. The fallback counts as one more group, after those.
    """
    weights: np.ndarray
    """A group weighs its share of the slots, and the interests share the rest by their own weights."""
    budgets: np.ndarray
    """How many items each source has supplied."""
    places: np.ndarray
    """For each listed item, the place of its source among those of its query."""


class Sources(NamedTuple):
    """The sources of a batch, in their `Order`."""

    offsets: list[int]
    """Query `q` has `interests[offsets[q]:offsets[q + 1]]`."""
    interests: list[Interest]
    """Every source, as an answer shows it. The groups are among these too."""
    places: np.ndarray
    """For each listed item, the place of its source among those of its query."""
    has_groups: list[bool]
    """For each query, whether a group has supplied any of its items."""


class Branch(NamedTuple):
    """An interest's kind, and for HieRec its place in the tree."""

    kind: str
    topic: str | None = None
    subtopic: str | None = None


# The branch of any interest of a model that has no tree.
_FLAT = Branch("interest")


def order_of(results: Results) -> Order:
    """Put the interests and groups of each of a batch's lists in order, heaviest first."""
    interests = results.batch.interests
    offsets, numbers, weights, budgets, places = _in_order(
        interests.offsets, interests.weights, results.rows.offsets, results.owners, len(GROUPS)
    )
    return Order(offsets, numbers, weights, budgets, places)


def sources_of(results: Results, behind: Behind) -> Sources:
    """Name and order the interests and groups of a batch's lists. `behind` has the interests' items."""
    batch = results.batch
    branches = branches_of(batch)
    if branches is None:
        names = names_of(results, behind)
    else:
        names = [_name_in_tree(batch, behind, interest, branch) for interest, branch in enumerate(branches)]

    order = order_of(results)
    numbers = order.numbers.tolist()
    interests = []
    for number, weight, budget in zip(numbers, order.weights.tolist(), order.budgets.tolist(), strict=True):
        if number < 0:
            group_place = -1 - number
            group = (*GROUPS, fallback_kind(batch))[group_place]
            interests.append(Interest(group, weight, budget, [], [], name=GROUP_NAMES.get(group, group.capitalize())))
            continue
        kind, topic, subtopic = _FLAT if branches is None else branches[number]
        items = slice(behind.offsets[number], behind.offsets[number + 1])
        name = names[number]
        interests.append(
            Interest(
                kind, weight, budget, behind.ids[items], behind.titles[items], topic, subtopic, name.text, name.parts
            )
        )
    offsets = order.offsets.tolist()
    has_groups = [min(numbers[start:end]) < 0 for start, end in pairwise(offsets)]  # Only a group's is below 0.
    return Sources(offsets, interests, order.places, has_groups)


def fallback_kind(batch: Batch) -> str:
    """The group that supplies a user without a history."""
    return "trending" if batch.snapshot.bundle.plan.trending else "popular"


def branches_of(batch: Batch) -> list[Branch] | None:
    """The branch of HieRec's tree for each interest of the `batch`, or None if the model has no tree."""
    tree = batch.interests.tree
    taxonomy = batch.snapshot.bundle.catalogue.taxonomy
    if tree is None or taxonomy is None:
        return None
    topics = taxonomy.topic_names.take(tree.topics)
    subtopics = taxonomy.subtopic_names.take(tree.subtopics)
    return list(map(_branch, tree.levels.tolist(), topics, subtopics))


def _branch(level: int, topic: str | None, subtopic: str | None) -> Branch:
    if level == USER:
        return Branch("user")
    if level == SUBTOPIC:
        return Branch("subtopic", topic, subtopic)
    return Branch("topic", topic)


def _name_in_tree(batch: Batch, behind: Behind, interest: int, branch: Branch) -> Name:
    if branch.kind == "user":
        return Name("Other topics")
    name = branch_name(batch.snapshot.bundle.catalogue, branch.topic, branch.subtopic)
    return name or named_by_example(behind, interest)


@kernel
def _in_order(
    interest_offsets: Array, interest_weights: Array, list_offsets: Array, owners: Array, group_count: int
) -> tuple[Array, Array, Array, Array, Array]:
    """The fields of `Order`.

    Query `q` has the interests `interest_offsets[q]:interest_offsets[q + 1]`, and the listed items
    `list_offsets[q]:list_offsets[q + 1]`, which have these `owners`.
    """
    query_count = len(list_offsets) - 1
    room = len(interest_weights) + query_count * (group_count + 1)
    offsets = np.zeros(query_count + 1, np.int64)
    numbers = np.empty(room, np.int64)
    weights = np.empty(room)
    budgets = np.empty(room, np.int64)
    places = np.zeros(len(owners), np.int64)
    for query in range(query_count):
        start = offsets[query]
        first = interest_offsets[query]
        own_weights = interest_weights[first : interest_offsets[query + 1]]
        own_owners = owners[list_offsets[query] : list_offsets[query + 1]]
        if not len(own_weights):
            fallback_number = -1 - group_count  # A query without interests has the fallback as its one source.
            numbers[start] = fallback_number
            weights[start] = 1
            budgets[start] = len(own_owners)
            offsets[query + 1] = start + 1
            continue

        slots, shares = _slots_and_shares(own_weights, own_owners, group_count)
        offsets[query + 1] = start
        # A group without a slot has the share 0, and ranks after all that are kept. So leaving it out makes no gap.
        ranks = np.empty(len(shares), np.int64)
        for owner in range(len(shares)):
            ranks[owner] = _rank_of(shares, owner)
            is_interest = owner < len(own_weights)
            if is_interest or slots[owner]:
                group_place = owner - len(own_weights)
                numbers[start + ranks[owner]] = first + owner if is_interest else -1 - group_place
                weights[start + ranks[owner]] = shares[owner]
                budgets[start + ranks[owner]] = slots[owner]
                offsets[query + 1] += 1
        for slot, owner in enumerate(own_owners):
            places[list_offsets[query] + slot] = ranks[owner]
    end = offsets[-1]
    return offsets, numbers[:end], weights[:end], budgets[:end], places


@kernel
def _slots_and_shares(weights: Array, owners: Array, group_count: int) -> tuple[Array, Array]:
    """For each source of one list, how many slots it has filled and its weight in the answer.

    The interests, which have these `weights`, come first in both arrays, and then the groups.
    """
    slots = np.zeros(len(weights) + group_count, np.int64)
    for owner in owners:
        slots[owner] += 1
    length = max(len(owners), 1)
    shares = slots / length
    left_to_interests = 1 - slots[len(weights) :].sum() / length
    for interest, weight in enumerate(weights):
        shares[interest] = weight * left_to_interests
    return slots, shares


@inner
def _rank_of(shares: Array, owner: int) -> int:
    """The rank of `shares[owner]`, from 0 for the largest share. Of two that tie, the earlier goes first."""
    rank = 0
    for other in range(len(shares)):
        rank += shares[other] > shares[owner] or (shares[other] == shares[owner] and other < owner)
    return rank
