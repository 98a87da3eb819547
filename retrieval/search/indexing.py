"""Building the hnswlib index, and choosing how widely to search it."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import hnswlib
import numpy as np

from retrieval.console import Advance
from retrieval.errors import ArtifactError
from retrieval.pipeline import Pipeline
from retrieval.query import Query
from retrieval.search.index import GRAPH_FILE, ItemIndex
from retrieval.steps.retrieve import retrieve
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle
from retrieval.storage.histories import Histories

TARGET = 0.95
# `ef` is chosen on a sample of users, so it aims higher than the target that must hold for all of them.
_AIM = 0.96
_WIDTHS = (100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200)
_LINKS = 24
_BUILD_WIDTH = 200
_AT_ONCE = 5000
_HISTORIES = 256


def real_subjects(histories: Histories) -> list[Subject]:
    users = np.random.default_rng(0).permutation(np.flatnonzero(histories.accepted().lengths()))[:_HISTORIES]
    return [Subject.stored(Query(), histories, user) for user in users]


def linked(vectors: np.ndarray, advance: Advance, earlier: Path | None = None) -> hnswlib.Index:
    """A graph that is linked by distance, longest vector first, and searched by inner product.

    Linked by inner product, every item points at the few with the largest bias, and on a long-tailed catalogue most
    of the rest cannot be reached. Linked in the order of rows, the long vectors, which are the ones that searches
    want, are joined only through the short ones of rare items, and a search stays in the first cluster that it meets.
    """
    graph = hnswlib.Index("l2", vectors.shape[1])
    if earlier is None:
        graph.init_index(len(vectors), M=_LINKS, ef_construction=_BUILD_WIDTH, random_seed=0)
    else:
        graph.load_index(str(earlier / GRAPH_FILE), max_elements=len(vectors))
    known = graph.get_current_count()
    order = known + np.argsort(-np.linalg.norm(vectors[known:], axis=1), kind="stable")
    for start in range(0, len(order), _AT_ONCE):
        rows = order[start : start + _AT_ONCE]
        graph.add_items(vectors[rows], rows)
        advance(graph.get_current_count(), len(vectors))
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch:  # hnswlib takes another metric only on loading.
        ItemIndex(vectors, graph).save(Path(scratch))
        return ItemIndex.load(Path(scratch), vectors, _WIDTHS[0]).graph


def indexed(exact: Pipeline, advance: Advance, earlier: Path | None = None) -> tuple[Bundle, float]:
    """The bundle with an index, and the share of exact answers that it finds. It extends an `earlier` bundle's."""
    graph = linked(exact.bundle.index.vectors, advance, earlier)
    # Repeats and trends do not come from the index, and would hide its misses.
    alone = replace(exact, bundle=exact.bundle.without_blend())
    index, share = _calibrate(alone, graph, real_subjects(exact.bundle.histories))
    return replace(exact.bundle, index=index), share


def _calibrate(exact: Pipeline, graph: hnswlib.Index, subjects: Sequence[Subject]) -> tuple[ItemIndex, float]:
    """The index at the narrowest search that finds enough of real users' exact answers, and the share found."""
    tensors = exact.interests(subjects)
    answers = [slate.rows for slate in retrieve(exact.bundle, subjects, tensors)]
    for ef in _WIDTHS:
        index = ItemIndex(exact.bundle.index.vectors, graph, ef)
        slates = retrieve(replace(exact.bundle, index=index), subjects, tensors)
        found = sum(np.isin(rows, slate.rows).sum() for rows, slate in zip(answers, slates, strict=True))
        share = float(found / total) if (total := sum(map(len, answers))) else 1.0
        if share >= _AIM:
            break
    if share < TARGET:
        raise ArtifactError(
            f"The index finds only {share:.0%} of the exact answers, so no bundle was written. Use --search exact."
        )
    return index, share
