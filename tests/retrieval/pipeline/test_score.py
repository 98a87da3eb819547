from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from scipy import special

from retrieval.kernels import MIXTURE, NO_TIME, combine, distinct
from retrieval.model.catalogue import Lists
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.signals import Neighbours

FOLLOWERS = Neighbours(np.array([[2, 3], [3, -1]], np.int32), np.array([[0.5, 0.2], [0.4, 0]], np.float32))


def followers_of(items, times, candidates):
    return FOLLOWERS.signals(Lists.of([items], np.int32), np.array(times), Lists.of([candidates]), timed=True)


@pytest.mark.parametrize(
    ("times", "recency"), [([1, 2], [2 / 3, 1]), ([NO_TIME, NO_TIME], [2 / 3, 1]), ([5, 5], [1, 1])]
)
def test_signals_by_hand(times, recency):
    first, second = recency / np.linalg.norm(recency)
    both = [0.2 * first + 0.4 * second, 0.6 / np.sqrt(2)]
    expected = np.sqrt([both, [0, 0], [0.5 * first, 0.5 / np.sqrt(2)], both, [0, 0]])
    # -1 is an unknown candidate.
    signals = followers_of([0, 1], times, [3, 1027, 2, 3, -1])
    np.testing.assert_allclose(signals, expected, rtol=1e-6)


def test_an_item_added_after_fitting_points_at_nothing():
    assert not followers_of([9], [1], range(10)).any()


@given(st.lists(st.integers(0, 40).map(lambda row: row * 256)))
def test_distinct_keeps_first_appearances(rows):
    assert distinct(np.array(rows, np.int64)).tolist() == list(dict.fromkeys(rows))


def test_the_compiled_mixture_agrees_with_scipy():
    random = np.random.default_rng(0)
    interests, offsets, vectors, lifts = (
        random.standard_normal(shape, np.float32) * 4 for shape in [(3, 9), 3, (40, 9), 40]
    )
    weights = np.array([0.7, 0.3, 1e-30])
    own = interests @ vectors.T + offsets[:, None] + lifts
    owners, affinities = np.zeros(40, int), np.zeros((40, 3), np.float32)
    given = np.array([0, 3]), interests, offsets, weights, np.array([0, 40]), vectors, lifts
    overall = combine(MIXTURE, *given, 0.8, owners, affinities)
    np.testing.assert_allclose(overall, special.logsumexp(own, axis=0, b=weights[:, None]), atol=1e-3)
    assert owners.tolist() == (own + np.log(weights)[:, None]).argmax(axis=0).tolist()
    np.testing.assert_allclose(affinities.T, np.minimum(own, 0.8 * overall + 0.2 * own), atol=1e-3)


@pytest.mark.parametrize("order", ["budget", "score"])
def test_a_follower_rises_to_the_top(bundle, order):
    engine, query = open_engine(bundle), Query(history=["jazz-1"], order=order)
    last, ids = engine.answer(query).items[-1].item, engine.bundle.catalogue.ids
    rows = np.full((len(ids), 1), -1, np.int32)
    rows[ids.find(["jazz-1"])] = ids.find([last])
    neighbours = Neighbours(rows, np.ones(rows.shape, np.float32))
    plan = structs.replace(engine.bundle.plan, neighbour_gains={"recent": 10, "lasting": 10})
    lifted = replace(
        engine, bundle=replace(engine.bundle, plan=plan, signals=replace(engine.bundle.signals, neighbours=neighbours))
    )
    assert lifted.answer(query).items[0].item == last
