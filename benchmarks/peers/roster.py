"""The peers, their settings, and the tuning of the classic ones."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from benchmarks.peers.environment import run_job
from training.data.splits import Split, latest_events, split_at
from training.evaluation.metrics import hits_of

Settings: TypeAlias = dict[str, Any]

TRAINING_SECONDS = 300
"""The usual limit on a neural peer's training."""
_VALIDATION_USERS = 5000


@dataclass(frozen=True)
class Peer:
    """Another package's recommender, and how to tune it."""

    maker: str
    """The function that fits it, as `module.function` in this package."""
    settings: Settings = field(default_factory=dict)
    """Its settings before any tuning."""
    sweeps: tuple[list[Settings], ...] = ()
    """Lists of changes to try. Each list starts from the best settings so far."""


# The quick start in RecTools' README, whose single negative is raised to the 128 of its HSTU tutorial.
_TRANSFORMER = {"n_factors": 64, "loss": "sampled_softmax", "n_negatives": 128}
_IALS_PAIRS = [(10, 1), (10, 4), (30, 4), (30, 16), (100, 16), (100, 40), (200, 80)]

_KNN_NEIGHBOURS = [{"K": count} for count in (20, 50, 100, 200, 400)]
_IALS_CONFIDENCES = [{"regularization": strength, "alpha": alpha} for strength, alpha in _IALS_PAIRS]
_IALS_FACTORS = [{"factors": count} for count in (32, 64, 256, 512)]
_EASE_STRENGTHS = [{"regularization": strength} for strength in (100, 300, 1000)]

PEERS = {
    "item-kNN": Peer("of_implicit.item_knn", sweeps=(_KNN_NEIGHBOURS,)),
    "iALS": Peer("of_implicit.ials", settings={"factors": 128}, sweeps=(_IALS_CONFIDENCES, _IALS_FACTORS)),
    "EASE": Peer("of_rectools.ease", sweeps=(_EASE_STRENGTHS,)),
    "SASRec": Peer("of_rectools.sasrec", settings=_TRANSFORMER),
}


def tune(peer: Peer, split: Split, seconds: float) -> Settings:
    """Return the `peer`'s settings with the best recall on the latest events of the `split`'s past."""
    validation = split_at(split.past, latest_events(split.past)).sample(_VALIDATION_USERS)
    best_settings = peer.settings
    best_recall = -1.0
    for sweep in peer.sweeps:
        candidates = [best_settings | change for change in sweep]
        for settings in candidates:
            lists = np.array(fit_peer(peer, settings, validation, seconds)["lists"])
            recall = hits_of(lists, validation.wanted).recall.mean()
            if recall > best_recall:
                best_settings = settings
                best_recall = recall
    return best_settings


def fit_peer(peer: Peer, settings: Settings, split: Split, seconds: float, model: Path | None = None) -> dict[str, Any]:
    """Fit a peer in the peers' environment, and make its lists.

    Args:
        peer: The recommender to fit.
        settings: The keywords for its model.
        split: The past to fit on, and the users to make lists for.
        seconds: The limit on its training, where its package has one.
        model: A file to keep the fitted model in.

    Returns:
        The users' `lists`, the `listing_seconds` that those took, and the fit's `seconds` and `epochs`.
    """
    past = split.past
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, users=past.owners(), items=past.items, times=past.times, asked=split.users)
        return run_job("fit", maker=peer.maker, settings=settings, seconds=seconds, events=file.name, model=model)
