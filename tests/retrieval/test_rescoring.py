from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from retrieval.choosing.mixture import mix
from retrieval.query import Query
from retrieval.recommender import open_pipeline
from retrieval.search.selection import distinct
from retrieval.signals.learned import Signals
from retrieval.signals.neighbours import Neighbours
from retrieval.storage.histories import NO_TIME

FOLLOWERS = Neighbours(np.array([[2, 3], [3, -1]], np.int32), np.array([[0.5, 0.2], [0.4, 0]], np.float32), np.ones(2))


@pytest.mark.parametrize(
    ("times", "recency"), [([1, 2], [2 / 3, 1]), ([NO_TIME, NO_TIME], [2 / 3, 1]), ([5, 5], [1, 1])]
)
def test_signals_by_hand(times, recency):
    first, second = recency / np.linalg.norm(recency)
    both = [0.2 * first + 0.4 * second, 0.6 / np.sqrt(2)]
    expected = np.sqrt([both, [0, 0], [0.5 * first, 0.5 / np.sqrt(2)], both, [0, 0]])
    # 1027 shares a slot with 3, and -1 is an unknown candidate.
    signals = FOLLOWERS.signals(np.array([0, 1]), np.array(times), np.array([3, 1027, 2, 3, -1]))
    np.testing.assert_allclose(signals, expected, rtol=1e-6)


def test_an_item_added_after_fitting_points_at_nothing():
    assert not FOLLOWERS.signals(np.array([9]), np.array([1]), np.arange(10)).any()


@given(st.lists(st.integers(0, 40).map(lambda row: row * 256)))
def test_distinct_keeps_first_appearances(rows):
    assert distinct(np.array(rows, np.int64)).tolist() == list(dict.fromkeys(rows))


def test_the_compiled_mixture_agrees_with_scipy():
    random = np.random.default_rng(0)
    interests, offsets, vectors, lifts = (random.normal(size=shape) * 4 for shape in [(3, 9), 3, (40, 9), 40])
    weights = np.array([0.7, 0.3, 1e-30])
    own = interests @ vectors.T + offsets[:, None] + lifts
    overall, owners, affinities = mix(interests, offsets, weights, vectors, lifts)
    np.testing.assert_allclose(overall, special.logsumexp(own, axis=0, b=weights[:, None]), atol=1e-3)
    assert owners.tolist() == (own + np.log(weights)[:, None]).argmax(axis=0).tolist()
    np.testing.assert_allclose(affinities, np.minimum(own, 0.8 * overall + 0.2 * own), atol=1e-3)


@pytest.mark.parametrize("order", ["budget", "score"])
def test_a_follower_rises_to_the_top(bundle, order):
    pipeline, query = open_pipeline(bundle), Query(history=["jazz-1"], order=order)
    last, ids = pipeline.answer(query).items[-1].item, pipeline.bundle.catalogue.ids
    rows = np.full((len(ids), 1), -1, np.int32)
    rows[ids.find(["jazz-1"])] = ids.find([last])
    neighbours = Neighbours(rows, np.ones(rows.shape, np.float32), np.float32([10, 10]))
    lifted = replace(pipeline, bundle=replace(pipeline.bundle, signals=Signals(neighbours)))
    assert lifted.answer(query).items[0].item == last


@pytest.mark.parametrize(("events", "count"), [(1, 1), (4, 3), (9, 5), (24, 8)])
def test_the_number_of_interests_follows_the_history(recommender, events, count):
    history = [f"jazz-{number}" for number in range(events)]
    assert len(recommender.recommend(history=history).interests) == count
