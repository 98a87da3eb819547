from dataclasses import replace

import numpy as np
import pytest

from retrieval.console import unwatched
from retrieval.errors import ArtifactError
from retrieval.query import Query
from retrieval.recommender import open_pipeline
from retrieval.search import indexing
from retrieval.search.index import ItemIndex
from retrieval.storage.arrays import Ids, Texts
from retrieval.storage.catalogue import Catalogue

COUNT = 30_000


class Counting:
    def __init__(self, graph):
        self.graph, self.calls = graph, 0

    def knn_query(self, *arguments, **options):
        self.calls += 1
        return self.graph.knn_query(*arguments, **options)


@pytest.fixture(scope="module")
def exact(bundle):
    """The planted model, with a long tail of items near its own, whose biases are very uneven."""
    pipeline, random = open_pipeline(bundle), np.random.default_rng(0)
    known = pipeline.bundle.index.vectors
    parents = random.integers(len(known), size=(2, COUNT))
    tail = random.uniform(0, 1, (COUNT, 1)) * known[parents[0]] + random.uniform(0, 0.3, (COUNT, 1)) * known[parents[1]]
    tail[:, -1] = random.exponential(0.7, COUNT) - 2
    catalogue = pipeline.bundle.catalogue.followed_by(
        Catalogue(Ids.of(map(str, range(COUNT))), Texts.of([None] * COUNT))
    )
    index = ItemIndex(np.vstack([known, tail]).astype(np.float32))
    return replace(pipeline, bundle=replace(pipeline.bundle, catalogue=catalogue, index=index))


@pytest.fixture(scope="module")
def indexed(exact):
    return indexing.indexed(exact, unwatched)[0]


def test_the_graph_finds_95_percent_of_the_exact_answers(exact, indexed):
    graph = Counting(indexed.index.graph)
    served = replace(exact, bundle=replace(indexed, index=ItemIndex(indexed.index.vectors, graph, indexed.index.ef)))
    queries = [Query(user=str(user), history=["jazz-1"]) for user in range(100)]
    found = [
        len({i.item for i in ours.items} & {i.item for i in true.items}) / 50
        for ours, true in zip(map(served.answer, queries), map(exact.answer, queries), strict=True)
    ]
    assert np.mean(found) >= 0.95
    assert graph.calls >= 100


def test_a_search_crosses_between_clusters_when_most_vectors_are_short():
    random = np.random.default_rng(0)
    centres = random.normal(size=(300, 32))
    vectors = (centres[random.integers(300, size=12_000)] + 0.3 * random.normal(size=(12_000, 32))).astype(np.float32)
    vectors *= random.uniform(size=(12_000, 1)) ** 3
    found = indexing.linked(vectors, unwatched).knn_query(centres, 50)[0]
    best = np.argsort(-centres @ vectors.T, axis=1)[:, :3]
    assert np.mean([np.isin(true, own) for true, own in zip(best, found, strict=True)]) > 0.95


@pytest.mark.parametrize("share", [1, 0.9, 0.1, 0.001, 0])
def test_a_search_gives_min_k_eligible_rows_with_their_true_scores(indexed, share):
    random, vectors = np.random.default_rng(0), indexed.index.vectors
    eligible = random.random(len(vectors)) < share
    eligible[(vectors @ vectors[0]).argsort()[-300:]] = False  # All that lies nearest to the first query.
    rows, scores = indexed.index.search(vectors[:3], 50, eligible)
    assert rows.shape == (3, min(50, eligible.sum()))
    assert eligible[rows].all()
    assert all(len(set(own)) == len(own) for own in rows.tolist())
    np.testing.assert_allclose(scores, np.einsum("qkd,qd->qk", vectors[rows], vectors[:3]), atol=1e-4)


def test_an_index_that_finds_too_little_is_refused(exact, monkeypatch):
    # Poorly linked, but still in one piece: a graph that reaches too few items gives way to exact search.
    monkeypatch.setattr(indexing, "_LINKS", 4)
    monkeypatch.setattr(indexing, "_BUILD_WIDTH", 4)
    monkeypatch.setattr(indexing, "_WIDTHS", (100,))
    with pytest.raises(ArtifactError, match="--search exact"):
        indexing.indexed(exact, unwatched)


@pytest.mark.parametrize("share", [1, 0.9, 0.1, 0.001, 0])
def test_a_pool_holds_each_querys_best_eligible_rows(exact, indexed, share):
    vectors, depths = indexed.index.vectors, np.array([100, 30, 10])
    eligible = np.random.default_rng(0).random(len(vectors)) < share
    ranked = [[row for row in np.argsort(-(vectors @ query)) if eligible[row]] for query in vectors[:3]]
    expected = {row for own, depth in zip(ranked, depths, strict=True) for row in own[:depth]}
    assert sorted(exact.bundle.index.pool(vectors[:3], depths, 50, eligible)) == sorted(expected)
    rows = indexed.index.pool(vectors[:3], depths, 50, eligible)
    assert eligible[rows].all()
    assert len(set(rows)) == len(rows) >= min(50, eligible.sum())
