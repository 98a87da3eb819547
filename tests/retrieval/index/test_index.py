from dataclasses import replace
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval import kernels
from retrieval.building import indexing
from retrieval.errors import ArtifactError
from retrieval.index import Breadth, ExactIndex, GraphIndex, Search
from retrieval.model.catalogue import Catalogue, Ids, ItemSet, Lists, Texts
from retrieval.pipeline.eligibility import Filter
from retrieval.query import Query
from retrieval.recommender import open_engine
from retrieval.support.progress import unwatched
from tests.planted import GENRES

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
    engine, random = open_engine(bundle), np.random.default_rng(0)
    known = engine.bundle.index.vectors
    parents = random.integers(len(known), size=(2, COUNT))
    tail = random.uniform(0, 1, (COUNT, 1)) * known[parents[0]] + random.uniform(0, 0.3, (COUNT, 1)) * known[parents[1]]
    tail[:, -1] = random.exponential(0.7, COUNT) - 2
    catalogue = engine.bundle.catalogue.followed_by(Catalogue(Ids.of(map(str, range(COUNT))), Texts.of([None] * COUNT)))
    index = ExactIndex(np.vstack([known, tail]).astype(np.float32))
    popularity = np.pad(engine.bundle.popularity, (0, COUNT))
    return replace(engine, bundle=replace(engine.bundle, catalogue=catalogue, popularity=popularity, index=index))


def graph_preferred():
    """At this size a scan is quicker, and would be used instead."""
    return patch.object(indexing, "Breadth", partial(Breadth, items_per_result=2))


@pytest.fixture(scope="module")
def indexed(exact):
    with graph_preferred():
        return indexing.with_index(exact, "hnsw", unwatched)[0]


def test_the_graph_finds_95_percent_of_the_exact_answers(exact, indexed):
    graph = Counting(indexed.index.graph)
    served = replace(
        exact, bundle=replace(indexed, index=GraphIndex(indexed.index.vectors, graph, indexed.index.breadth))
    )
    queries = [Query(user=str(user), history=["jazz-1"]) for user in range(100)]
    found = [
        len({i.item for i in ours.items} & {i.item for i in true.items}) / 50
        for ours, true in zip(map(served.answer, queries), map(exact.answer, queries), strict=True)
    ]
    assert np.mean(found) >= 0.95
    assert graph.calls >= 100


def test_the_graph_follows_taste_where_biases_vary_far_more():
    random = np.random.default_rng(0)
    centres = random.normal(size=(40, 64)) / 8
    tastes = 0.2 * centres[random.integers(40, size=8000)] + 0.005 * random.normal(size=(8000, 64))
    vectors = np.column_stack([tastes, random.normal(size=8000)]).astype(np.float32)
    aims = np.column_stack([25 * centres, np.ones(40)])
    best = np.argsort(-aims @ vectors.T, axis=1)[:, :50]

    def share(unit):
        found = indexing.build_graph(vectors, unwatched, unit=unit).knn_query(aims * ([1] * 64 + [unit]), 100)[0]
        return np.mean([np.isin(true, own) for true, own in zip(best, found, strict=True)])

    assert share(8) > 0.97 > share(1)


def test_a_search_crosses_between_clusters_when_most_vectors_are_short():
    random = np.random.default_rng(0)
    centres = random.normal(size=(300, 32))
    vectors = (centres[random.integers(300, size=12_000)] + 0.3 * random.normal(size=(12_000, 32))).astype(np.float32)
    vectors *= random.uniform(size=(12_000, 1)) ** 3
    found = indexing.build_graph(vectors, unwatched).knn_query(centres, 50)[0]
    best = np.argsort(-centres @ vectors.T, axis=1)[:, :3]
    assert np.mean([np.isin(true, own) for true, own in zip(best, found, strict=True)]) > 0.95


def search(index, aims, eligible, excluded, depth):
    """Each aim is a query of its own."""
    count = len(aims)
    allowed = Filter.excluding([ItemSet.of_mask(eligible)], Lists.of([excluded] * count))
    depths = np.full(count, depth)
    found = kernels.Found(*kernels.heaps_for(np.arange(count + 1), np.ones(count), depths, 0.0, 1.0, 1.0))
    index.search(Search(aims.copy(), found, allowed.sets[0], allowed.gate(0), depths), np.arange(count))
    return list(Lists.of_pairs(kernels.pooled(found), count))


@given(st.integers(0, 10**6), st.integers(1, 700), st.integers(1, 70), st.sampled_from([1, 0.5, 0.05, 0]))
def test_exact_search_is_brute_force(seed, size, dim, share):
    random = np.random.default_rng(seed)
    # Rows and columns of very different sizes, which is what rounding to bytes could get wrong.
    scales = np.exp(random.normal(size=(size, 1)) + 2 * random.normal(size=dim))
    vectors, aims = (random.normal(size=(size, dim)) * scales).astype(np.float32), random.standard_normal((5, dim), "f")
    eligible, excluded = random.random(size) < share, random.integers(size, size=9)
    allowed = np.setdiff1d(np.flatnonzero(eligible), excluded)
    for aim, rows in zip(aims, search(ExactIndex(vectors), aims, eligible, excluded, 20), strict=True):
        assert set(rows) <= set(allowed)
        assert np.sort(vectors[rows] @ aim) == pytest.approx(np.sort(vectors[allowed] @ aim)[-20:], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("share", [1, 0.9, 0.1, 0.001, 0])
def test_the_graph_gives_min_k_eligible_rows(indexed, share):
    random, vectors = np.random.default_rng(0), indexed.index.vectors
    eligible = random.random(len(vectors)) < share
    eligible[(vectors @ vectors[0]).argsort()[-300:]] = False  # All that lies nearest to the first query.
    for rows in search(indexed.index, vectors[:3], eligible, np.empty(0, int), 50):
        assert len(rows) == min(50, eligible.sum())
        assert eligible[rows].all()


@pytest.mark.parametrize("removed", [150, 600, 3000])
def test_a_filter_that_removes_the_heaviest_interests_region_loses_nothing(exact, indexed, removed):
    shares = []
    for heavy, light in pairwise(GENRES):
        query = Query(history=[*(f"{heavy}-{n}" for n in range(7)), *(f"{light}-{n}" for n in range(3))], interests=2)
        heaviest = exact.run([query]).batch.interests.vectors[0]
        near = indexed.catalogue.ids.take((indexed.index.vectors @ heaviest).argsort()[-removed:])
        query = Query(history=query.history, interests=2, exclude=near)
        true, found = (engine.run([query]).rows.values for engine in (exact, replace(exact, bundle=indexed)))
        shares.append(np.isin(true, found).mean())
    assert np.mean(shares) >= 0.95


def test_a_small_catalogue_gets_no_graph_unless_it_is_asked_for(made):
    assert [(made(kind).bundle / "items.hnsw").exists() for kind in ("paper", "default")] == [False, True]


def test_an_index_that_finds_too_little_is_refused(exact, monkeypatch):
    # Poorly linked, but still in one piece: a graph that reaches too few items gives way to exact search.
    monkeypatch.setattr(indexing, "_BUILDS", ((4, 4),))
    monkeypatch.setattr(indexing, "_WIDTHS", (100,))
    with pytest.raises(ArtifactError, match="--search exact"), graph_preferred():
        indexing.with_index(exact, "hnsw", unwatched)
