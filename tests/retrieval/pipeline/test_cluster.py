import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from retrieval import Recommender
from retrieval.kernels.ward import NO_BLEND, NO_CODES, Stops, cluster_windows, squared_distances, ward
from tests.planted import genre_of


@given(seed=st.integers(0, 10**6), size=st.integers(2, 60), count=st.integers(1, 10), dim=st.integers(2, 64))
def test_ward_agrees_with_scikit_learn(seed, size, count, dim):
    points = np.random.default_rng(seed).normal(size=(size, dim)).astype(np.float32)
    expected = AgglomerativeClustering(min(count, size)).fit_predict(points)
    assert adjusted_rand_score(expected, ward(squared_distances(points), count, 0.0)) == 1


def test_padding_is_in_no_cluster_and_copies_are_in_one():
    points = np.array([[[9, 1], [0, 1], [5, 5], [0, 1]]] * 2, np.float32)
    valid = np.array([[False, True, True, True], [False] * 4])
    labels = cluster_windows(points, 2, valid, np.array([3, 3]), Stops(8, 0.0, 0.0, 0.0), NO_CODES, NO_BLEND)
    assert labels.tolist() == [[-1, 0, 1, 0], [-1] * 4]


def test_points_that_are_not_numbers_get_labels_all_the_same():
    points = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    points[::3] = [np.nan, -np.nan, np.inf, 0]
    assert set(ward(squared_distances(points), 2, 0.0)) <= set(range(20))


@pytest.mark.parametrize("clustering", ["ward", "kmeans", "spectral", "birch", "dbscan"])
@pytest.mark.parametrize("kind", ["default", "paper-vectors"])
def test_every_clustering_separates_genres(made, kind, clustering):
    history = [f"{genre}-{number}" for number in range(6) for genre in ("jazz", "baking")]
    answer = Recommender.load(made(kind).bundle).recommend(history=history, interests=2, clustering=clustering)
    genres = [frozenset(map(genre_of, interest.history)) for interest in answer.interests]
    assert set(genres) == {frozenset(["jazz"]), frozenset(["baking"])}
    assert len(genres) == 2 or clustering == "dbscan"  # It finds its own count.


@pytest.mark.parametrize("count", [1, 3, 12])
def test_the_number_of_interests_changes_at_query_time(recommender, count):
    assert len(recommender.recommend(user="7", interests=count).interests) == count
