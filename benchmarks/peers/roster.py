"""The peers, their settings, and the tuning of the classic ones."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.environment import in_peers
from training.data.splits import Split, latest_events, split_at
from training.evaluation.metrics import hits_of

Settings = dict[str, Any]
_VALIDATION_USERS = 5000


@dataclass(frozen=True)
class Peer:
    """`maker` is a function beside this file. Each of the `sweeps` is tried in turn, on the best so far."""

    maker: str
    settings: Settings = field(default_factory=dict)
    sweeps: tuple[list[Settings], ...] = ()


# The quick start in RecTools' README, whose single negative is raised to the 128 of its HSTU tutorial.
_TRANSFORMER = {"n_factors": 64, "loss": "sampled_softmax", "n_negatives": 128}
_CONFIDENCES = [(10, 1), (10, 4), (30, 4), (30, 16), (100, 16), (100, 40), (200, 80)]

PEERS = {
    "item-kNN": Peer("of_implicit.item_knn", {}, ([{"K": count} for count in (20, 50, 100, 200, 400)],)),
    "iALS": Peer(
        "of_implicit.ials",
        {"factors": 128},
        (
            [{"regularization": strength, "alpha": alpha} for strength, alpha in _CONFIDENCES],
            [{"factors": count} for count in (32, 64, 256, 512)],
        ),
    ),
    "EASE": Peer("of_rectools.ease", {}, ([{"regularization": strength} for strength in (100, 300, 1000)],)),
    "SASRec": Peer("of_rectools.sasrec", _TRANSFORMER),
}


def tuned(peer: Peer, split: Split, seconds: float) -> Settings:
    """The settings with the best recall on the latest events of the split's past."""
    held = split_at(split.past, latest_events(split.past)).sample(_VALIDATION_USERS)
    best, figure = peer.settings, -1.0
    for sweep in peer.sweeps:
        for settings in [best | change for change in sweep]:
            recall = hits_of(np.array(fit_peer(peer, settings, held, seconds)["lists"]), held.wanted).recall.mean()
            if recall > figure:
                best, figure = settings, recall
    return best


def fit_peer(peer: Peer, settings: Settings, split: Split, seconds: float, model: Path | None = None) -> dict[str, Any]:
    """Fit on the past.

    The reply has the `lists` of the split's users, the `listing_seconds` that those took, and the fit's `seconds` and
    `epochs`.
    """
    past = split.past
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, users=past.owners(), items=past.items, times=past.times, asked=split.users)
        return in_peers("fit", maker=peer.maker, settings=settings, seconds=seconds, events=file.name, model=model)
