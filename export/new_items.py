"""What a bundle needs in order to take in items that training never met.

Such an item has no events, so it would score below the popular ones and never be listed. Its *lift* is the number that
is added to its bias so that it is listed as often as the average item.

The *item tower* is the part of the model that gives an item its vector. Its *features* are what it can read of a new
item: its traits, its text, or a vector that the user gave. The *bias* is the last column of an item's vector, which
adds to the item's score for every user.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from export.checks import check_output
from export.graphs import write_graph
from retrieval.engine import Engine
from retrieval.model.formats import network_file, save_text_encoder
from retrieval.model.item_network import Describer, with_borrowed
from retrieval.model.spec import FeatureKind, Intake
from retrieval.pipeline.history import History
from training.models.towers import Tower
from training.run import Run

# The item network is checked, and the lift of new items is measured, on this many items.
_SAMPLE = 2000


class _Describer(nn.Module):
    """The part of the item tower that reads features, as a module that can be exported by itself."""

    def __init__(self, tower: Tower) -> None:
        super().__init__()
        self.tower = tower

    def forward(self, features: Tensor) -> Tensor:
        return self.tower.describe(features)


def write_intake(run: Run, engine: Engine, histories: Sequence[History], folder: Path) -> Intake | None:
    """Write the item tower as a graph, checked against PyTorch, and the text encoder that feeds it.

    Args:
        run: The fitted model, with its data.
        engine: An engine on the bundle that is being written.
        histories: Real users' histories, on which the lift of new items is measured.
        folder: The bundle's folder.

    Returns:
        How the bundle takes in new items, or None if the model knows items only by their ids.
    """
    features = run.data.features  # [items, width]
    kind = run.data.feature_kind
    if features is None or kind is None:
        return None
    item_count, width = features.shape
    rows = np.random.default_rng(0).permutation(item_count)[:_SAMPLE]
    vectors = _write_item_network(run.model.items, features[rows], kind, folder)
    save_text_encoder(folder, run.data.text)

    # These items stand in for new ones, whose vectors come from their features alone. Under HieRec, a new item also
    # borrows the learned part of its vector from similar items, so these do too.
    vectors = with_borrowed(engine.bundle, rows, vectors, trained=item_count, width=width)
    has_bias = vectors.shape[1] > engine.bundle.spec.dim
    lift = 0.0
    if has_bias:
        # One lift, for items with these vectors, at which they are listed 1 times as often as the average item.
        (lift,) = engine.fair_lifts(rows, tables=[vectors], rates=[1], histories=histories)
    return Intake(features=kind, width=width, trained=item_count, lift=lift)


def _write_item_network(tower: Tower, features: np.ndarray, kind: FeatureKind, folder: Path) -> np.ndarray:
    """Write the `tower` as a graph, and check it on these `features`. Returns the vectors that it gives them."""
    example = {"features": features[:2]}
    write_graph(_Describer(tower), example, outputs=["vectors"], path=network_file(folder, "items"))
    vectors = Describer(folder, kind, threads=0).vectors(features)
    with torch.no_grad():
        expected = tower.describe(torch.tensor(features)).numpy()
    check_output("The item network", "vectors", vectors, expected)
    return vectors
