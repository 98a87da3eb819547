"""What a bundle needs in order to take in items that training never met."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from export.checks import difference
from export.graphs import write_graph
from retrieval.new_items.borrowing import with_borrowed
from retrieval.new_items.intake import item_vectors
from retrieval.pipeline import Pipeline
from retrieval.query import Query
from retrieval.search.index import ItemIndex
from retrieval.signals.learned import NO_SIGNALS
from retrieval.steps.retrieve import retrieve, score_candidates
from retrieval.steps.subject import Subject
from retrieval.storage.bundle import ITEM_GRAPH, Intake
from training.data.splits import usual_k
from training.models.towers import Tower
from training.run import Run

_SAMPLE = 2000


class _Describer(nn.Module):
    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, features: Tensor) -> Tensor:
        return self.tower.describe(features)


def write_intake(run: Run, pipeline: Pipeline, subjects: Sequence[Subject], folder: Path) -> Intake | None:
    """Write the item tower as a graph, checked against PyTorch, and the text encoder that feeds it."""
    features, kind, text = run.data.features, run.data.feature_kind, run.data.text
    if features is None or kind is None:
        return None
    rows = np.random.default_rng(0).permutation(len(features))[:_SAMPLE]
    write_graph(_Describer(run.model.items), {"features": features[rows[:2]]}, ["vectors"], folder / ITEM_GRAPH)
    vectors = item_vectors(folder, features[rows])
    with torch.no_grad():
        difference(ITEM_GRAPH, "vectors", vectors, run.model.items.describe(torch.tensor(features[rows])).numpy())
    if text is not None:
        text.save(folder)
    vectors = with_borrowed(pipeline.bundle, rows, vectors, *features.shape)
    lift = _lift(pipeline, subjects, rows, vectors) if vectors.shape[1] > pipeline.bundle.spec.dim else 0.0
    return Intake(kind, features.shape[1], len(features), lift)


def _lift(pipeline: Pipeline, subjects: Sequence[Subject], rows: np.ndarray, as_new: np.ndarray) -> float:
    """The bias with which these rows, had they been new, would reach real users' answers at the average rate.

    A learned id lets a popular item stand far out, so without it no new item would ever be retrieved.
    """
    bundle = pipeline.bundle.without_blend()
    k = usual_k(len(bundle.catalogue))
    asked = [replace(subject, query=Query(k=k, order="score")) for subject in subjects]
    vectors = bundle.index.vectors.copy()
    vectors[rows] = as_new
    renewed, tensors = replace(bundle, index=ItemIndex(vectors), signals=NO_SIGNALS), pipeline.interests(asked)
    margins = []
    for row, (subject, slate) in enumerate(zip(asked, retrieve(bundle, asked, tensors), strict=True)):
        if len(slate.rows):
            bar = score_candidates(bundle, subject, tensors, row, slate.rows).min()
            unseen = np.setdiff1d(rows, subject.items)
            margins.append(score_candidates(renewed, subject, tensors, row, unseen) - bar)
    return -float(np.quantile(np.concatenate(margins), 1 - k / len(vectors))) if margins else 0.0
