"""What a bundle needs in order to take in items that training never met."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from export.checks import difference
from export.graphs import write_graph
from retrieval.engine import Engine
from retrieval.model.formats import network_file, save_text_encoder
from retrieval.model.item_network import Describer, with_borrowed
from retrieval.model.spec import Intake
from retrieval.pipeline.history import History
from training.models.towers import Tower
from training.run import Run

_SAMPLE = 2000


class _Describer(nn.Module):
    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, features: Tensor) -> Tensor:
        return self.tower.describe(features)


def write_intake(run: Run, engine: Engine, histories: Sequence[History], folder: Path) -> Intake | None:
    """Write the item tower as a graph, checked against PyTorch, and the text encoder that feeds it."""
    features, kind, text = run.data.features, run.data.feature_kind, run.data.text
    if features is None or kind is None:
        return None
    rows = np.random.default_rng(0).permutation(len(features))[:_SAMPLE]
    write_graph(
        _Describer(run.model.items), {"features": features[rows[:2]]}, ["vectors"], network_file(folder, "items")
    )
    vectors = Describer(folder, kind, threads=0).vectors(features[rows])
    with torch.no_grad():
        difference(
            "The item network", "vectors", vectors, run.model.items.describe(torch.tensor(features[rows])).numpy()
        )
    save_text_encoder(folder, text)
    vectors = with_borrowed(engine.bundle, rows, vectors, *features.shape)
    (lift,) = (
        engine.fair_lifts(rows, [vectors], [1], histories=histories)
        if vectors.shape[1] > engine.bundle.spec.dim
        else (0.0,)
    )
    return Intake(kind, features.shape[1], len(features), lift)
