import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.kernels.budget import allocate
from tests.planted import START


def filled(lists, weights, k):
    """Each interest likes the items of its list in that order, and may take no other if a list ends at -1."""
    items, shared = sorted({item for own in lists for item in own} - {-1}), -1 not in np.ravel(lists)
    liking = np.array(
        [[-list(own).index(item) if item in own else -999 for own in lists] for item in items], np.float32
    )
    leanings = liking - liking.max(axis=1, keepdims=True)
    given = np.array([0, len(items)]), liking.max(axis=1), liking.argmax(axis=1), leanings[:, : 2 * shared].copy()
    _, places, *_ = allocate(
        *given, np.array([0, 2]), np.array(weights), np.array([k]), np.array([True]), np.array([50]), 1.25
    )
    return [items[place] for place in places]


def test_slots_go_by_weight_over_slots_plus_a_half():
    # Claims: 1.4, 0.47, 0.28, 0.2 for the first, and 0.6, 0.2 for the second.
    assert filled([[0, 1, 2, 3], [10, 11, 12, 13]], [0.7, 0.3], 4) == [0, 10, 1, 2]


def test_an_item_is_listed_once_and_costs_the_second_interest_nothing():
    assert filled([[0, 1, 2], [0, 5, 6]], [0.6, 0.4], 4) == [0, 5, 1, 6]


def test_a_list_that_ends_leaves_its_share_to_the_others():
    assert filled([[0, -1, -1], [5, 6, 7]], [0.9, 0.1], 4) == [0, 5, 6, 7]


def test_a_group_keeps_the_slots_that_its_scores_earn_and_the_interests_split_the_rest():
    # The second candidate is a group's. The light interest leans towards the last, which scores least.
    scores, owners = np.array([5, 4, 3, 2, 1], np.float32), np.array([0, 2, 0, 0, 1])
    leanings = np.array([[0, -9], [0, 0], [0, -9], [0, -9], [-9, 0]], np.float32)
    sizes = np.array([4]), np.array([True]), np.array([50]), 1.25
    _, places, takers, _ = allocate(
        np.array([0, 5]), scores, owners, leanings, np.array([0, 2]), np.array([0.6, 0.4]), *sizes
    )
    assert (places.tolist(), takers.tolist()) == ([0, 1, 4, 2], [0, 2, 1, 0])


@given(st.floats(0.01, 0.99))
def test_every_prefix_is_proportional(weight):
    items = np.array(filled(np.arange(200).reshape(2, 100), [weight, 1 - weight], 100))
    assert np.abs((items < 100).cumsum() - weight * np.arange(1, 101)).max() <= 0.5 + 1e-9


def test_equal_and_decayed_weights(recommender):
    history = [("jazz-1", START), ("jazz-2", START), ("baking-1", START + 100 * 86_400)]

    def weights(how):
        answer = recommender.recommend(history=history, interests=2, weights=how)
        return {interest.history[0]: interest.weight for interest in answer.interests}

    old = 2 * math.exp(-0.01 * 100)
    assert weights("equal") == {"jazz-2": 0.5, "baking-1": 0.5}
    assert weights("decay") == pytest.approx({"jazz-2": old / (1 + old), "baking-1": 1 / (1 + old)})
