from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from retrieval import Recommender
from retrieval.kernels import DAY, NO_TIME
from retrieval.model.catalogue import Histories, Ids, Lists
from retrieval.model.formats import load_bundle
from retrieval.model.plan import NETWORK, Counting, Forecast, Gains
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.signals.followers import Followers
from tests import planted
from tests.commands import run

FOLLOWERS = Followers(np.array([[2, 3], [3, -1]], np.int32), np.array([[0.5, 0.2], [0.4, 0]], np.float32))


def followers_of(items, times, candidates):
    return FOLLOWERS.pointed_at(Lists.of([candidates]), Lists.of([items], np.int32), np.array(times), timed=True)


@pytest.mark.parametrize(
    ("times", "recency"), [([1, 2], [2 / 3, 1]), ([NO_TIME, NO_TIME], [2 / 3, 1]), ([5, 5], [1, 1])]
)
def test_values_by_hand(times, recency):
    first, second = recency / np.linalg.norm(recency)
    both = [0.2 * first + 0.4 * second, 0.6 / np.sqrt(2)]
    expected = np.sqrt([both, [0, 0], [0.5 * first, 0.5 / np.sqrt(2)], both, [0, 0]])
    # -1 is an unknown candidate.
    np.testing.assert_allclose(followers_of([0, 1], times, [3, 1027, 2, 3, -1]), expected, rtol=1e-6)


def test_an_item_added_after_fitting_points_at_nothing():
    assert not followers_of([9], [1], range(10)).any()


@pytest.mark.parametrize("order", ["budget", "score"])
def test_a_follower_that_the_network_would_never_find_rises_to_the_top(bundle, order):
    engine = open_engine(bundle)
    ids = engine.bundle.catalogue.ids
    last = engine.answer(Query(history=["jazz-1"], order="score", k=len(ids))).items[-1].item
    rows = np.full((len(ids), 1), -1, np.int32)
    rows[ids.find(["jazz-1"])] = ids.find([last])
    lifted = replace(engine.bundle, stored={"followers": Followers(rows, np.ones(rows.shape, np.float32))})
    lifted = lifted.with_gains(Gains(usual={NETWORK: 1, "followers.recent": 100}, no_history={}))
    assert replace(engine, bundle=lifted).answer(Query(history=["jazz-1"], order=order)).items[0].item == last


@pytest.mark.parametrize("timed", [True, False])
def test_strengths_agree_with_a_dense_count(bundle, timed):
    random = np.random.default_rng(0)
    owners, items = np.sort(random.integers(6, size=400)), random.integers(70, size=400)
    times = np.arange(400) // 3 if timed else np.full(400, NO_TIME)
    pairs = np.zeros((72, 72))
    for user in range(6):
        first = {}
        for event in np.flatnonzero(owners == user):
            first.setdefault(items[event], times[event] if timed else event)
        for a, (item, time) in enumerate(first.items()):
            for b, (other, other_time) in enumerate(first.items()):
                if 0 < abs(a - b) <= 30:
                    pairs[item, other] += (0.6 if other_time < time else 1) / abs(a - b) ** 0.5
    given, taken = (sums + np.median(sums) for sums in (pairs.sum(axis=1), pairs.sum(axis=0)))
    cosines = pairs / given[:, None] ** 0.75 / given.mean() ** 0.25 / (taken / taken.mean()) ** 0.35
    direct = np.where(cosines >= np.sort(cosines)[:, [-5]], cosines, 0)
    cosines = direct + direct @ (direct / direct.sum(axis=1, keepdims=True).clip(1e-9))
    np.fill_diagonal(cosines, 0)

    loaded = load_bundle(bundle)
    plan = structs.replace(loaded.plan, counting=Counting(followers=5))
    histories = Histories.of(Ids.of("abcdef"), owners, items, times)
    found = Followers.count(replace(loaded, plan=plan, histories=histories, popularity=np.zeros(72)))
    np.testing.assert_allclose(found.strengths, -np.sort(-cosines)[:, :5], rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(cosines, found.rows, 1), found.strengths, rtol=1e-5)
    assert (found.rows[70:] == -1).all()


def test_with_trends_an_old_pair_fades(bundle):
    # Item 1 followed item 0 three times, 32 days before item 2 did once.
    days = np.array([0, 0, 0, 32]).repeat(2) * DAY + np.arange(8)
    histories = Histories.of(Ids.of("abcd"), np.arange(8) // 2, np.array([0, 1, 0, 1, 0, 1, 0, 2]), days)
    loaded = load_bundle(bundle)
    counting = Counting(followers=1, forecast=Forecast(DAY / 2, {}))
    firsts = []
    for trending in (False, True):
        plan = structs.replace(loaded.plan, counting=counting, trending=trending)
        firsts.append(
            Followers.count(replace(loaded, plan=plan, histories=histories, popularity=np.zeros(3))).rows[0, 0]
        )
    assert firsts == [1, 2]


def test_a_fit_keeps_followers_that_find_what_the_network_misses(tmp_path):
    # Everyone reads a stretch of one series. A network that does not learn has only popularity to go by.
    starts = np.random.default_rng(0).integers(40, size=300)
    rows = [(user, f"part{(start + n) % 40}", n + 1) for user, start in enumerate(starts) for n in range(5)]
    log = planted.write_log(tmp_path / "log.csv", rows)
    run("retrieval-train", "fit", log, "--set=steps=1", "--set=learning_rate=0", "--out", tmp_path / "run")
    run("retrieval-export", "--run", tmp_path / "run", "--out", tmp_path / "bundle")
    recommender = Recommender.load(tmp_path / "bundle")
    found = [
        recommender.recommend(history=[f"part{n}" for n in range(start, start + 4)], k=3).items for start in range(30)
    ]
    assert np.mean([f"part{start + 4}" in [i.item for i in own] for start, own in enumerate(found)]) > 0.5  # Of 0.08.
