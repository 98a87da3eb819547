"""Building hnswlib's graph, and measuring how widely to search it and whether it pays.

The graph is an approximate index of the items' vectors (HNSW). A wider search in it is slower, and finds more of the
items that an exact scan would. Here `ef` is that width as a percentage: at 400, a search asks the graph for four times
as many results as it needs. It is not hnswlib's own `ef`. A `Breadth` holds the `ef` that a bundle is served with.

The last column of an item's vector may be its *bias*, which adds to its score for every user. The graph holds that
column divided by a *unit*, which `_bias_unit` chooses. That changes which items the graph links, and no score, since a
search multiplies the last column of its own vector by the same unit.
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from retrieval.engine import Engine
from retrieval.errors import ArtifactError
from retrieval.index import Breadth, GraphIndex
from retrieval.live.snapshot import Snapshot
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Histories
from retrieval.model.formats import load_graph, save_graph
from retrieval.model.plan import NETWORK_ALONE
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.history import History
from retrieval.pipeline.select import select
from retrieval.query import Query
from retrieval.support.progress import Advance

Method = Literal["auto", "hnsw", "exact"]

TARGET = 0.95
"""The share of the exact answers that a graph must find."""
# `ef` is chosen on a sample of users, so it aims higher than the target that must hold for all of them.
_AIM = 0.96
# The values of `ef` that are tried, in order.
_WIDTHS = (100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200)
# Two ways to build a graph, each as hnswlib's `M` and `ef_construction`. The first is three times as fast, and its
# graph is kept if a search with an `ef` of `_NARROW` at most finds enough.
_BUILDS = ((16, 80), (24, 200))
_NARROW = 200
# How many items are linked between two reports of progress.
_AT_ONCE = 5000
# How many users' histories the checks and measurements take.
_HISTORIES = 256
# With fewer numbers than this in the item vectors, no graph is as quick as a scan.
_SMALL = 2_000_000


def real_histories(histories: Histories) -> list[History]:
    """Return a fixed random sample of the `histories` that have any accepted event, for checks and measurements."""
    active_users = np.flatnonzero(histories.accepted().lengths())
    users = np.random.default_rng(0).permutation(active_users)[:_HISTORIES]
    return [History.stored(Query(), histories, user) for user in users]


def build_graph(
    vectors: np.ndarray,
    advance: Advance,
    graph: Any = None,
    build: tuple[int, int] = _BUILDS[0],
    unit: float | None = None,
) -> Any:
    """Build an hnswlib graph that is linked by distance, longest vector first, and searched by inner product.

    Linked by inner product, every item points at the few with the largest bias, and on a long-tailed catalogue most
    of the rest cannot be reached. Linked in the order of rows, the long vectors, which are the ones that searches
    want, are joined only through the short ones of rare items, and a search stays in the first cluster that it meets.

    Args:
        vectors: The items' vectors, `[items, width]`.
        advance: It is called as the items are linked.
        graph: A graph of the first items, opened by distance. If there is one, it is extended with the rest.
        build: How many links an item has in a new graph, and how wide the search for them is.
        unit: What the last column is divided by if it is a bias, or None if it is not.
    """
    import hnswlib

    item_count, width = vectors.shape
    if graph is None:
        links, build_width = build
        graph = hnswlib.Index("l2", width)
        graph.init_index(item_count, M=links, ef_construction=build_width, random_seed=0)
    units = np.ones(width, np.float32)
    units[-1] = unit or 1  # The last column is the bias, if there is one.
    order = _longest_first(vectors, first_row=graph.get_current_count(), unit=unit)
    for start in range(0, len(order), _AT_ONCE):
        rows = order[start : start + _AT_ONCE]
        graph.add_items(vectors[rows] / units, rows)
        advance(graph.get_current_count(), item_count)
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:  # hnswlib takes another metric only on loading.
        save_graph(Path(scratch), graph)
        del graph
        return load_graph(Path(scratch), "ip", width)


def _longest_first(vectors: np.ndarray, first_row: int, unit: float | None) -> np.ndarray:
    """Return the rows from `first_row` on, by falling length of their `vectors`.

    `unit` is what the last column is divided by if it is a bias, or None if it is not.
    """
    other_columns = vectors[first_row:, :-1]
    last_column = vectors[first_row:, -1]
    if unit:
        # A bias is measured from the lowest, or the least wanted items would be among the longest.
        last_column = (last_column - vectors[:, -1].min()) / np.float32(unit)
    squared_lengths = np.einsum("id,id->i", other_columns, other_columns) + last_column**2
    return first_row + np.argsort(-squared_lengths, kind="stable")


def with_index(
    exact: Engine, method: Method, advance: Advance, graph: Any = None, unit: float | None = None
) -> tuple[Bundle, dict[str, float]]:
    """Give a bundle a graph, with the narrowest search that finds enough of real users' exact answers.

    Args:
        exact: An engine on the bundle, which searches exactly.
        method: Under `exact` the bundle stays as it is. Under `auto` it does so unless the graph is quicker.
        advance: It is called as the items are linked.
        graph: A graph of the bundle's first items, to extend in place of building a new one.
        unit: What that graph's column of biases was divided by.

    Returns:
        The bundle, and the checks for its manifest. With a graph, `index_recall` is the share of the answers found.
    """
    bundle = exact.bundle
    vectors = bundle.index.vectors
    if method == "exact" or (method == "auto" and vectors.size < _SMALL):
        return bundle, {}
    # Recall is measured with the network's signal alone. The other signals' candidates do not come from the index, and
    # would hide its misses.
    network_alone = bundle.with_gains(NETWORK_ALONE, repeats=False)
    # Each history is a batch of one, whose interests are found once. Only the steps after that are timed.
    batches = [next(exact.batches([history])) for history in real_histories(bundle.histories)]
    exact_lists, exact_seconds = _timed_lists(network_alone, batches)
    has_bias = vectors.shape[1] > bundle.spec.dim
    if not has_bias:
        unit = None
    elif not unit:
        unit = _bias_unit(batches)

    # A graph that is extended keeps the settings that it was built with, so it gets one try, at every width.
    builds = _BUILDS if graph is None else _BUILDS[-1:]
    for build in builds:
        widths = _WIDTHS if build == builds[-1] else [ef for ef in _WIDTHS if ef <= _NARROW]
        breadths = [Breadth(ef, bias_unit=unit or 1) for ef in widths]
        index = GraphIndex(vectors, build_graph(vectors, advance, graph, build, unit), breadths[0])
        recall, seconds = _widen_until_enough(index, breadths, network_alone, batches, exact_lists)
        if recall >= _AIM:
            break

    if method == "auto" and (recall < TARGET or seconds > exact_seconds):
        return bundle, {}
    if recall < TARGET:
        raise ArtifactError(
            f"The index finds only {recall:.0%} of the exact answers, so no bundle was written. Use --search exact."
        )
    return replace(bundle, index=index), {"index_recall": recall}


def _widen_until_enough(
    index: GraphIndex, breadths: list[Breadth], bundle: Bundle, batches: list[Batch], exact_lists: list[np.ndarray]
) -> tuple[float, float]:
    """Leave the `index` at the first of these `breadths` that finds enough of the `exact_lists`, or else the last.

    Returns the share that it finds there, and the median seconds of a query.
    """
    for breadth in breadths:
        index.breadth = breadth
        lists, seconds = _timed_lists(replace(bundle, index=index), batches)
        recall = _recall(exact_lists, lists)
        if recall >= _AIM:
            break
    return recall, seconds


def _recall(exact_lists: list[np.ndarray], lists: list[np.ndarray]) -> float:
    """Return the share of the items in the `exact_lists` that the same queries' `lists` have too."""
    total = sum(map(len, exact_lists))
    if not total:
        return 1.0
    hits = sum(np.isin(exact, approximate).sum() for exact, approximate in zip(exact_lists, lists, strict=True))
    return float(hits / total)


def _bias_unit(batches: list[Batch]) -> float:
    """Return what to divide the items' bias by, from the interests in these `batches`.

    The last column of an item's vector is its bias, and the others are its taste. Interests' vectors are long, so a
    step in bias moves a score far less than a step in taste. Linked as if the two were alike, a graph joins items that
    are equally popular, and not ones that the same users like.
    """
    aims = np.concatenate([batch.interests.vectors for batch in batches])
    taste_length = np.linalg.norm(aims[:, :-1], axis=1).mean()
    bias_weight = np.abs(aims[:, -1]).mean()
    ratio = taste_length / max(bias_weight, 1e-6)
    # With that ratio as the unit, a step in bias and a step in taste would count alike. The third is a chosen constant,
    # which lets the bias count for more. The unit never stretches the bias, and shrinks it a hundredfold at most.
    return float(np.clip(ratio / 3, 1, 100))


def _timed_lists(bundle: Bundle, batches: list[Batch]) -> tuple[list[np.ndarray], float]:
    """Return the rows that the `bundle` lists for each batch, and the median seconds that a batch took."""
    lists = []
    seconds = []
    for batch in batches:
        start = time.thread_time()
        results = select(batch._replace(snapshot=Snapshot.of(bundle)))
        seconds.append(time.thread_time() - start)
        lists.append(results.rows.values)
    return lists, float(np.median(seconds))
