from dataclasses import replace

import numpy as np
import pytest

from retrieval import Recommender
from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Histories, Ids
from tests import planted
from tests.commands import run
from training.signals.momentum import momentum
from training.signals.neighbours import count_neighbours


@pytest.mark.parametrize("timed", [True, False])
def test_strengths_agree_with_a_dense_count(timed):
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
                    pairs[item, other] += (0.3 if other_time < time else 1) / abs(a - b) ** 0.5
    given, taken = (sums + np.median(sums) for sums in (pairs.sum(axis=1), pairs.sum(axis=0)))
    cosines = pairs / given[:, None] ** 0.5 / taken**0.35 / taken.mean() ** 0.15

    found = count_neighbours(Histories.of(Ids.of("abcdef"), owners, items, times), 72, 5)
    np.testing.assert_allclose(found.strengths, -np.sort(-cosines)[:, :5], rtol=1e-5)
    np.testing.assert_allclose(np.take_along_axis(cosines, found.rows, 1), found.strengths, rtol=1e-5)
    assert (found.rows[70:] == -1).all()


def test_momentum_by_hand():
    # Item 0 has the first half of the events, and item 1 the second. The half-life is 15 of the 100 events.
    items = np.arange(100) // 50
    histories = Histories.of(Ids.of(map(str, range(100))), np.arange(100), items, np.arange(100))
    late = sum(2 ** (-age / 15) for age in range(50))
    gap = np.log((1 + late) / (1 + late * 2 ** (-50 / 15)))
    assert momentum(histories, 2) == pytest.approx([-gap / 2, gap / 2], abs=1e-5)
    assert not momentum(replace(histories, times=np.full(100, NO_TIME)), 2).any()


def test_a_fit_keeps_neighbours_that_find_what_the_network_misses(tmp_path):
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
