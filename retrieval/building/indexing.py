"""Building hnswlib's graph, and measuring how widely to search it and whether it pays."""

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
# `ef` is chosen on a sample of users, so it aims higher than the target that must hold for all of them.
_AIM = 0.96
_WIDTHS = (100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200)
# The links of an item, and the width of the search for them. The first builds three times as fast, and is kept if a
# narrow search of it does.
_BUILDS, _NARROW = ((16, 80), (24, 200)), 200
_AT_ONCE = 5000
_HISTORIES = 256
# With fewer numbers than this in the item vectors, no graph is as quick as a scan.
_SMALL = 2_000_000


def real_histories(histories: Histories) -> list[History]:
    users = np.random.default_rng(0).permutation(np.flatnonzero(histories.accepted().lengths()))[:_HISTORIES]
    return [History.stored(Query(), histories, user) for user in users]


def linked(
    vectors: np.ndarray,
    advance: Advance,
    graph: Any = None,
    build: tuple[int, int] = _BUILDS[0],
    unit: float | None = None,
) -> Any:
    """A graph that is linked by distance, longest vector first, and searched by inner product. It extends a given one.

    Linked by inner product, every item points at the few with the largest bias, and on a long-tailed catalogue most
    of the rest cannot be reached. Linked in the order of rows, the long vectors, which are the ones that searches
    want, are joined only through the short ones of rare items, and a search stays in the first cluster that it meets.
    Where the last column is a bias, it is divided by `unit`. For the order it is measured from the lowest, or the least
    wanted items would be among the longest.
    """
    import hnswlib

    if graph is None:
        graph = hnswlib.Index("l2", vectors.shape[1])
        graph.init_index(len(vectors), M=build[0], ef_construction=build[1], random_seed=0)
    known = graph.get_current_count()
    new, units = vectors[known:], np.append(np.ones(vectors.shape[1] - 1), unit or 1).astype(np.float32)
    lasts = (new[:, -1] - vectors[:, -1].min() * bool(unit)) / units[-1]
    order = known + np.argsort(-np.einsum("id,id->i", new[:, :-1], new[:, :-1]) - lasts**2, kind="stable")
    for start in range(0, len(order), _AT_ONCE):
        rows = order[start : start + _AT_ONCE]
        graph.add_items(vectors[rows] / units, rows)
        advance(graph.get_current_count(), len(vectors))
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:  # hnswlib takes another metric only on loading.
        save_graph(Path(scratch), graph)
        del graph
        return load_graph(Path(scratch), "ip", vectors.shape[1])


def indexed(
    exact: Engine, method: Method, advance: Advance, graph: Any = None, unit: float | None = None
) -> tuple[Bundle, dict[str, float]]:
    """The bundle with the narrowest search that finds enough of real users' exact answers, and the share found.

    Under `auto`, it stays as it is unless that search is quicker than the exact one. A given `graph` is extended, and
    `unit` is its `bias_unit`.
    """
    bundle, vectors = exact.bundle, exact.bundle.index.vectors
    if method == "exact" or (method == "auto" and vectors.size < _SMALL):
        return bundle, {}
    # The other signals' candidates do not come from the index, and would hide its misses.
    alone = bundle.with_gains(NETWORK_ALONE, repeats=False)
    batches = [next(exact.batches([history])) for history in real_histories(bundle.histories)]
    answers, slowest = _lists(alone, batches)
    unit = (unit or _bias_unit(batches)) if vectors.shape[1] > bundle.spec.dim else None
    for build in _BUILDS if graph is None else _BUILDS[-1:]:
        index = GraphIndex(vectors, linked(vectors, advance, graph, build, unit), Breadth(_WIDTHS[0]))
        for ef in (ef for ef in _WIDTHS if ef <= _NARROW or build == _BUILDS[-1]):
            index.breadth = Breadth(ef, bias_unit=unit or 1)
            lists, seconds = _lists(replace(alone, index=index), batches)
            found = sum(np.isin(*pair).sum() for pair in zip(answers, lists, strict=True))
            if (share := float(found / total) if (total := sum(map(len, answers))) else 1.0) >= _AIM:
                break
        if share >= _AIM:
            break
    if method == "auto" and (share < TARGET or seconds > slowest):
        return bundle, {}
    if share < TARGET:
        raise ArtifactError(
            f"The index finds only {share:.0%} of the exact answers, so no bundle was written. Use --search exact."
        )
    return replace(bundle, index=index), {"index_recall": share}


def _bias_unit(batches: list[Batch]) -> float:
    """Interests are long, so a step in bias moves a score far less than a step in taste.

    Linked as if the two were alike, a graph joins items that are equally popular, and not ones of one audience.
    """
    aims = np.concatenate([batch.interests.vectors for batch in batches])
    ratio = np.linalg.norm(aims[:, :-1], axis=1).mean() / max(np.abs(aims[:, -1]).mean(), 1e-6)
    return float(np.clip(ratio / 3, 1, 100))


def _lists(bundle: Bundle, batches: list[Batch]) -> tuple[list[np.ndarray], float]:
    """Each one's list, and the median time that it took."""
    lists, seconds = [], []
    for batch in batches:
        start = time.thread_time()
        lists.append(select(batch._replace(snapshot=Snapshot.of(bundle))).rows.values)
        seconds.append(time.thread_time() - start)
    return lists, float(np.median(seconds))
