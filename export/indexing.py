"""Building the hnswlib index, and choosing how widely to search it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import hnswlib
import numpy as np

from retrieval.errors import ArtifactError
from retrieval.index import ItemIndex
from retrieval.pipeline import Pipeline
from retrieval.steps.lookup import Subject
from retrieval.steps.retrieve import retrieve

TARGET = 0.95
# `ef` is chosen on a sample of users, so it aims higher than the target that must hold for all of them.
_AIM = 0.96
_WIDTHS = (100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200)
_LINKS = 24
_BUILD_WIDTH = 200
_AT_ONCE = 5000

Advance = Callable[[int, int], None]
"""Hears how many items are done, of how many."""


def build_graph(vectors: np.ndarray, advance: Advance) -> hnswlib.Index:
    graph = hnswlib.Index("ip", vectors.shape[1])
    graph.init_index(len(vectors), M=_LINKS, ef_construction=_BUILD_WIDTH, random_seed=0)
    for start in range(0, len(vectors), _AT_ONCE):
        rows = np.arange(start, min(start + _AT_ONCE, len(vectors)))
        graph.add_items(vectors[rows], rows)
        advance(rows[-1] + 1, len(vectors))
    return graph


def calibrate(exact: Pipeline, graph: hnswlib.Index, subjects: Sequence[Subject]) -> tuple[ItemIndex, float]:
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
